"""Tells whether our version of a scheduler equals the object that the user gave.

A config does not show all that an object does: its tables and methods may have been changed, and so
may diffusers. So both take a few steps from the same latents, with the same model and noise.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from suffuse import _runtime, toolchain
from suffuse.calling.shards import HOLDINGS
from suffuse.distributed.jobs import check_timeout
from suffuse.errors import CompileError, Error
from suffuse.placement.options import Options
from suffuse.sampling.configs import PIPELINE_OPTIONS, find_changed_table, spell_config
from suffuse.sampling.driving import Drawing, Driver
from suffuse.support.tensors import as_bytes

# A prime, so that no timestep lies halfway between two integers.
_STEPS = 7
_SHAPE = (1, 1, 2, 8)
# diffusers keeps its tables in f32.
_TOLERANCE = 5e-4
# Any shift shows whether the two apply it alike.
_MU = 0.8

# It is text, since the question may come up while a module is being traced.
_PROGRAM = """
!x = tensor<1x1x2x8xf32>
!noise = tensor<7x1x1x2x8xf32>
!path = tensor<1x7x1x2x8xf32>
#scheduler = {scheduler}
func.func @main(%start: !x, %noise: !noise) -> (!path, tensor<7xf32>, tensor<f32>) {{
  %times = sampler.timesteps #scheduler steps 7
  %end, %path = sampler.loop #scheduler over %times from %start {noise}
      time_eval [0, 1, 2, 3, 4, 5, 6] : !x -> !path {{
  ^bb0(%x: !x, %t: tensor<1xf32>):
    %gain = arith.constant dense<0.5> : !x
    %bias = arith.constant dense<0.1> : !x
    %bent = math.tanh %x : !x
    %output = math.fma %gain, %bent, %bias : !x
    sampler.yield %output : !x
  }}
  %timesteps = sampler.schedule timesteps #scheduler, %times : tensor<7xf32>
  %sigma = sampler.schedule init_noise_sigma #scheduler, %times : tensor<f32>
  return %path, %timesteps, %sigma : !path, tensor<7xf32>, tensor<f32>
}}
"""


class _Path(NamedTuple):
    latents: Tensor
    timesteps: Tensor
    init_noise_sigma: float


def _draw(seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(_SHAPE, generator=generator, dtype=torch.float32, device="cpu")


def _compile(scheduler: str, noise: str) -> bytes:
    text = _PROGRAM.format(scheduler=scheduler, noise=noise)
    return toolchain.compile(text, Options("cpu", False, False, None, []))[0]


@functools.lru_cache(maxsize=32)
def _run_ours(scheduler: str) -> _Path | None:
    """None if it cannot take this number of steps. The user's own number is checked in its turn."""
    try:
        bundle = _compile(scheduler, "noise %noise : !noise")
    except CompileError:
        # Only a scheduler that draws takes recorded noise.
        bundle = _compile(scheduler, "")
    program = _runtime.Program(_runtime.Session(1, [], None), bundle)
    inputs = [_draw(_STEPS), torch.stack([_draw(step) for step in range(_STEPS)])]
    outputs = [torch.empty(shape, dtype=torch.float32) for _, _, shape in program.outputs]
    given, wanted = (
        [(as_bytes(x).__dlpack__(), HOLDINGS.index("whole")) for x in each]
        for each in (inputs, outputs)
    )
    try:
        program.run(given, wanted, 0, 0, None, check_timeout(None), False, False, False, None)
    except Error:
        return None
    return _Path(outputs[0][0], outputs[1], float(outputs[2]))


def _run_theirs(driver: Driver) -> _Path:
    x, path = _draw(_STEPS), []
    for call in driver.list_calls():
        output, noise = 0.5 * driver.scale(call, x).tanh() + 0.1, _draw(call)
        with Drawing(_SHAPE, noise.clone):
            after = driver.step(call, output, x)
        path.append(x := x if after is None else after)
    return _Path(torch.cat(path), driver.timesteps, driver.init_noise_sigma)


def _are_equal(ours: _Path, theirs: _Path) -> bool:
    times, others = ours.timesteps, theirs.timesteps
    # One may round down what the other has found just above an integer.
    if times.shape != others.shape or (times - others).abs().max() > 1:
        return False
    if not math.isclose(ours.init_noise_sigma, theirs.init_noise_sigma, rel_tol=_TOLERANCE):
        return False
    for own, other in zip(ours.latents, theirs.latents, strict=True):
        if not other.isfinite().all():
            break
        if not (own - other).abs().max() <= _TOLERANCE * other.abs().max():
            return False
    return True


def conforms(scheduler: Any, config: Mapping[str, Any]) -> bool:
    """`config` is what we would run. Assumes `following`."""
    if find_changed_table(scheduler):
        return False
    if config.get("num_train_timesteps", math.inf) <= _STEPS:
        return True
    if config.get("image_seq_len") is not None:
        config = {**config, "image_seq_len": None, "mu": _MU}
    options = {key: config[key] for key in PIPELINE_OPTIONS if config.get(key) is not None}
    ours = _run_ours(spell_config(config, []))
    return not ours or _are_equal(ours, _run_theirs(Driver(scheduler, options, _STEPS, 0)))
