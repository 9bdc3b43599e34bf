"""Holds our version of a scheduler to the object that the user gave.

A config does not show all that an object does: its tables and methods may have been changed, and so
may diffusers. So both take a few steps from the same latents, with the same model and noise.
"""

import copy
import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from suffuse.emitting import HANDLE, Words, emit, spell_types, trace_body
from suffuse.errors import Error
from suffuse.sampling.configs import find_class, read_live_config, spell_config
from suffuse.sampling.running import prepare
from suffuse.tensors import TensorType

# A prime, so that no timestep lies halfway between two integers.
_STEPS = 7
_SHAPE = (1, 1, 2, 8)
# diffusers keeps its tables in f32.
_TOLERANCE = 5e-4
_TABLES = ("alphas_cumprod", "final_alpha_cumprod", "init_noise_sigma")
# Any shift shows whether the two apply it alike.
_MU = 0.8


def _predict(x: Tensor) -> Tensor:
    return 0.5 * x.tanh() + 0.1


def _draw(seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(_SHAPE, generator=generator, dtype=torch.float32, device="cpu")


def _run_ours(config: Mapping[str, Any]) -> tuple[Tensor, Tensor] | None:
    """None if it cannot take this number of steps. The user's own number is checked in its turn."""
    if config.get("num_train_timesteps", math.inf) <= _STEPS:
        return None
    attribute = spell_config(config, [])

    def loop(x: Tensor, *recorded: Tensor) -> tuple[Tensor, Tensor]:
        (times,) = emit([f"sampler.timesteps {attribute} steps {_STEPS}"], [HANDLE])
        body = trace_body(lambda x, _: [_predict(x)], [x, TensorType(x.dtype, _SHAPE[:1])])
        path = TensorType(x.dtype, (1, _STEPS, *_SHAPE[1:]))
        words: Words = [f"sampler.loop {attribute} over ", times, " from ", x]
        for noise in recorded:
            words += [" noise ", noise, f" : {spell_types(noise)}"]
        words.append(f" time_eval {[*range(_STEPS)]} : {spell_types(x)} -> {spell_types(path)}")
        timesteps = TensorType(x.dtype, (_STEPS,))
        read: Words = [f"sampler.schedule timesteps {attribute}, ", times]
        read.append(f" : {spell_types(timesteps)}")
        return emit(words, [x, path], body)[1][0], emit(read, [timesteps])[0]

    inputs = [_draw(_STEPS)]
    if (program := prepare(attribute, loop, inputs)).draws_noise:
        inputs.append(torch.stack([_draw(step) for step in range(_STEPS)]))
        program = prepare(attribute, loop, inputs)
    try:
        path, timesteps = program(*inputs)
    except Error:
        return None
    return path, timesteps


def _call(method: Callable[..., Any], *args: object, **offered: object) -> Any:
    taken = inspect.signature(method).parameters
    return method(*args, **{k: v for k, v in offered.items() if k in taken and v is not None})


def _run_theirs(scheduler: Any, config: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    sigmas = np.linspace(1, 1 / _STEPS, _STEPS) if config.get("even_sigmas") else None
    _call(scheduler.set_timesteps, _STEPS, mu=config.get("mu"), sigmas=sigmas)
    if hasattr(scheduler, "set_begin_index"):
        scheduler.set_begin_index(0)
    scale = getattr(scheduler, "scale_model_input", lambda x, _: x)
    x, path = _draw(_STEPS), []
    for step, t in enumerate(scheduler.timesteps):
        noise = {"generator": torch.Generator().manual_seed(step), "eta": config.get("eta")}
        x = _call(scheduler.step, _predict(scale(x, t)), t, x, **noise).prev_sample
        path.append(x)
    return torch.cat(path).cpu(), scheduler.timesteps.cpu()


def _check_tables(scheduler: Any) -> None:
    """A few steps read only a few of their entries."""
    fresh = _call(type(scheduler), **read_live_config(scheduler))
    for name in (name for name in _TABLES if name in vars(scheduler)):
        own, usual = (torch.as_tensor(getattr(x, name)).cpu().float() for x in (scheduler, fresh))
        if own.shape != usual.shape or not torch.allclose(own, usual, rtol=1e-5, atol=0):
            raise Error(f"its {name} is not what its config gives; make it from another config")


def _compare(ours: tuple[Tensor, Tensor], theirs: tuple[Tensor, Tensor]) -> None:
    advice = "it has been changed in a way that its config does not show, or diffusers has"
    # One may round down what the other has found just above an integer.
    if ours[1].shape != theirs[1].shape or (ours[1] - theirs[1]).abs().max() > 1:
        raise Error(
            f"for {_STEPS} steps its timesteps are {theirs[1].tolist()}, and ours "
            f"{ours[1].tolist()}: {advice}"
        )
    for step, (own, other) in enumerate(zip(ours[0], theirs[0], strict=True)):
        if not other.isfinite().all():
            return
        error = float((own - other).abs().max() / other.abs().max())
        if not error <= _TOLERANCE:
            raise Error(f"its step {step} of {_STEPS} differs from ours by {error:.2%}: {advice}")


def check_conformity(scheduler: Any, config: Mapping[str, Any], is_rebuilt: bool) -> None:
    """`config` is what we run. If `is_rebuilt`, options have replaced some of the object's keys."""
    if config.get("image_seq_len") is not None:
        config = {**config, "image_seq_len": None, "mu": _MU}
    name = config["_class_name"]
    ours = _run_ours(config)
    try:
        with warnings.catch_warnings(action="ignore"), torch.device("cpu"):
            _check_tables(scheduler)
            cls = find_class(name) or type(scheduler)
            reference = _call(cls, **config) if is_rebuilt else copy.deepcopy(scheduler)
            if ours:
                _compare(ours, _run_theirs(reference, config))
    except Error as error:
        raise Error(f"cannot follow this {name}: {error}") from None
    except Exception as error:
        raise Error(f"cannot follow this {name}: it fails in diffusers with {error!r}") from None
