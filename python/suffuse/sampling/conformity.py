"""Holds our version of a scheduler to the object that the user gave.

A config does not show all that an object does: its tables and methods may have been changed, and so
may diffusers. So both take a few steps from the same latents, with the same model and noise.
"""

import copy
import functools
import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from suffuse.errors import Error
from suffuse.sampling.configs import find_class, read_live_config, spell_config
from suffuse.sampling.running import prepare
from suffuse.support.syntax import Segments, Syntax, enum
from suffuse.support.tensors import TensorType
from suffuse.tracing.emitting import HANDLE, emit, trace_body

# A prime, so that no timestep lies halfway between two integers.
_STEPS = 7
_SHAPE = (1, 1, 2, 8)
# diffusers keeps its tables in f32.
_TOLERANCE = 5e-4
_TABLES = ("alphas_cumprod", "final_alpha_cumprod")
# Any shift shows whether the two apply it alike.
_MU = 0.8


class _Run(NamedTuple):
    path: Tensor
    timesteps: Tensor
    init_noise_sigma: float


def _predict(x: Tensor) -> Tensor:
    return 0.5 * x.tanh() + 0.1


def _draw(seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(_SHAPE, generator=generator, dtype=torch.float32, device="cpu")


def _run_ours(config: Mapping[str, Any]) -> _Run | None:
    """None if it cannot take this number of steps. The user's own number is checked in its turn."""
    if config.get("num_train_timesteps", math.inf) <= _STEPS:
        return None
    attribute = spell_config(config, [])
    write = functools.partial(emit, scheduler=Syntax(attribute))

    def loop(x: Tensor, *recorded: Tensor) -> list[Tensor]:
        (times,) = write("sampler.timesteps", [], [HANDLE], steps=_STEPS)
        body = trace_body(lambda x, _: [_predict(x)], [x, TensorType(x.dtype, _SHAPE[:1])])
        path = TensorType(x.dtype, (1, _STEPS, *_SHAPE[1:]))
        operands = Segments(times, x, None, list(recorded), None, None, None, None)
        results = [write("sampler.loop", operands, [x, path], body, time_eval=range(_STEPS))[1][0]]
        for part, shape in (("timesteps", (_STEPS,)), ("init_noise_sigma", ())):
            type_, which = TensorType(x.dtype, shape), enum("sampler.schedule_part", part)
            results += write("sampler.schedule", [times], [type_], part=which)
        return results

    inputs = [_draw(_STEPS)]
    if (program := prepare(attribute, loop, inputs)).draws_noise:
        inputs.append(torch.stack([_draw(step) for step in range(_STEPS)]))
        program = prepare(attribute, loop, inputs)
    try:
        path, timesteps, sigma = program(*inputs)
    except Error:
        return None
    return _Run(path, timesteps, float(sigma))


def _call(method: Callable[..., Any], *args: object, **offered: object) -> Any:
    taken = inspect.signature(method).parameters
    return method(*args, **{k: v for k, v in offered.items() if k in taken and v is not None})


def _build(cls: type, config: Mapping[str, Any]) -> Any:
    taken = inspect.signature(cls).parameters
    return cls(**{key: value for key, value in config.items() if key in taken})


def _copy(scheduler: Any) -> Any:
    """Its history may have outputs of a model, with gradients that cannot be copied."""
    held = (x for x in tree_leaves(vars(scheduler)) if isinstance(x, Tensor))
    return copy.deepcopy(scheduler, {id(x): x.detach().clone() for x in held})


def _rebuild(scheduler: Any, config: Mapping[str, Any]) -> Any:
    """With another config, but as long as its class stays, with the methods that it has."""
    name = config["_class_name"]
    if name != type(scheduler).__name__:
        return _build(find_class(name) or type(scheduler), config)
    if replaced := [key for key, value in vars(scheduler).items() if callable(value)]:
        raise Error(f"its {replaced[0]} has been replaced")
    return _build(type(scheduler), config)


def _run_theirs(scheduler: Any, config: Mapping[str, Any]) -> _Run:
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
    sigma = float(getattr(scheduler, "init_noise_sigma", 1))
    return _Run(torch.cat(path).cpu(), scheduler.timesteps.cpu(), sigma)


def _check_tables(scheduler: Any) -> None:
    """A few steps read only a few of their entries."""
    fresh = _build(type(scheduler), read_live_config(scheduler))
    for name in (name for name in _TABLES if name in vars(scheduler)):
        own, usual = (torch.as_tensor(getattr(x, name)).cpu().float() for x in (scheduler, fresh))
        if own.shape != usual.shape or not torch.allclose(own, usual, rtol=1e-5, atol=0):
            raise Error(f"its {name} is not what its config gives; make it from another config")


def _compare(ours: _Run, theirs: _Run) -> None:
    advice = "it has been changed in a way that its config does not show, or diffusers has"
    times, others = ours.timesteps, theirs.timesteps
    # One may round down what the other has found just above an integer.
    if times.shape != others.shape or (times - others).abs().max() > 1:
        raise Error(
            f"for {_STEPS} steps its timesteps are {others.tolist()}, and ours "
            f"{times.tolist()}: {advice}"
        )
    sigma, other_sigma = ours.init_noise_sigma, theirs.init_noise_sigma
    if not math.isclose(sigma, other_sigma, rel_tol=_TOLERANCE):
        raise Error(f"its init_noise_sigma is {other_sigma:g}, and ours {sigma:g}: {advice}")
    for step, (own, other) in enumerate(zip(ours.path, theirs.path, strict=True)):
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
            reference = _rebuild(scheduler, config) if is_rebuilt else _copy(scheduler)
            if ours:
                _compare(ours, _run_theirs(reference, config))
    except Error as error:
        raise Error(f"cannot follow this {name}: {error}") from None
    except Exception as error:
        raise Error(f"cannot follow this {name}: it fails in diffusers with {error!r}") from None
