"""The sampling loop and guidance, for use inside a compiled module."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from suffuse.checks import MAX_STEPS, check_integer, check_name, check_steps
from suffuse.constraining import constrain
from suffuse.emitting import HANDLE, Words, emit, separate, spell_types, trace_body
from suffuse.errors import Error, blaming
from suffuse.nesting import check_alike, flatten, unflatten
from suffuse.sampling.attributes import spell
from suffuse.sampling.running import check_tensor, require_tracing
from suffuse.sampling.schedulers import DiffusersScheduler, Schedule, Scheduler, as_scheduler
from suffuse.sampling.solvers import FLOW_STEPS, Denoiser, OwnStep, Solver, as_solver
from suffuse.tensors import TensorType, describe


class Rollout(NamedTuple):
    """It also serves as the scheduler of `sde_step_with_logprob`."""

    # [batch, steps + 1, ...]: before the first step, and after each.
    latents: Tensor
    # [batch, steps]
    log_probs: Tensor
    timesteps: Tensor
    sigmas: Tensor


def _unwrap(output: object, like: Tensor | None = None) -> Tensor:
    """A model's prediction, which diffusers' models put first in a tuple or a record."""
    prediction = getattr(output, "sample", output)
    if isinstance(prediction, tuple | list) and prediction:
        prediction = prediction[0]
    if not isinstance(prediction, Tensor) or (like is not None and prediction.shape != like.shape):
        wanted = "a tensor" if like is None else f"a tensor of shape {tuple(like.shape)}"
        raise Error(f"the model: expected it to return {wanted}, given {describe(prediction)}")
    return prediction if like is None else prediction.to(like.dtype)


def _emit_times(
    scheduler: Schedule,
    steps: int | None,
    time_steps: Tensor | None,
    sigmas: Tensor | None,
) -> tuple[Tensor, int]:
    if sum(each is not None for each in (steps, time_steps, sigmas)) > 1:
        raise Error("expected only one of steps, time_steps and sigmas")
    if time_steps is not None:
        words: Words = ["sampler.given_times ", time_steps, f" : {spell_types(time_steps)}"]
        return emit(words, [HANDLE])[0], max(1, check_tensor("time_steps", time_steps).numel() - 1)
    count = check_steps(steps) if sigmas is None else check_tensor("sigmas", sigmas).numel()
    return scheduler.emit_times(count, sigmas), count


def _read_schedule(scheduler: Schedule, times: Tensor, room: int) -> tuple[Tensor, Tensor]:
    return (
        scheduler.emit_part("timesteps", times, room, dtype=torch.float32),
        scheduler.emit_part("sigmas", times, room + 1, dtype=torch.float32),
    )


def complete_rollout(
    latents: Tensor,
    log_probs: Tensor,
    scheduler: Schedule,
    steps: int | None,
    time_steps: Tensor | None,
    sigmas: Tensor | None,
) -> Rollout:
    """Adds the schedule outside a map, which would stack a copy for each example."""
    times, _ = _emit_times(scheduler, steps, time_steps, sigmas)
    return Rollout(latents, log_probs, *_read_schedule(scheduler, times, log_probs.shape[1]))


def _check_floats(dtype: object) -> None:
    if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
        raise Error(f"the latents: expected a type of float, given {dtype}")


def _check_time_eval(time_eval: object, steps: int) -> list[int]:
    if not isinstance(time_eval, list | tuple | range | set) or not time_eval:
        raise Error(f"time_eval: expected a list of steps, given {describe(time_eval)}")
    return sorted({check_integer("time_eval", step, 0, steps - 1) for step in time_eval})


def _draw_latents(
    scheduler: Scheduler | DiffusersScheduler,
    times: Tensor,
    latents: TensorType,
    device: torch.device | None,
) -> Tensor:
    _check_floats(latents.dtype)
    wide = torch.promote_types(latents.dtype, torch.float32)
    if isinstance(scheduler, Scheduler):
        start = TensorType(wide, latents.shape[:1])
        words: Words = ["sampler.first_time ", times, f" : {spell_types(start)}"]
        return scheduler.emit_latents(latents, emit(words, [start], device=device)[0])
    deviation = scheduler.emit_part("init_noise_sigma", times, dtype=wide)
    return (torch.randn(latents.shape, dtype=wide, device=device) * deviation).to(latents.dtype)


def check_shape(shape: object) -> tuple[int, ...]:
    if not isinstance(shape, tuple | list) or not shape:
        raise Error(f"shape: expected the batch size and then more, given {describe(shape)}")
    with blaming(f"shape {tuple(shape)}"):
        batch = check_integer("the batch size", shape[0], 1, 2**32)
        return batch, *(check_integer("an extent", extent, 1, 2**40) for extent in shape[1:])


def sample(
    model: Callable[[Tensor, Tensor], Any],
    latents: Tensor | Sequence[int],
    scheduler: object,
    steps: int | None = None,
    solver: str | Solver | OwnStep | None = None,
    *,
    solver_options: Mapping[str, Any] | None = None,
    predicts: str | None = None,
    denoising_type: str = "ode",
    time_steps: Tensor | None = None,
    sigmas: Tensor | None = None,
    start_step: Tensor | int | None = None,
    noise: Tensor | None = None,
    time_eval: Sequence[int] | None = None,
    max_steps: int | None = None,
    layout: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.float32,
    device: torch.device | None = None,
) -> Tensor | Rollout:
    """Takes `latents`, or noise of that shape and of `dtype`, through the steps of `scheduler`.

    `model(x, t)` predicts "x0", "epsilon" or "score", or what a config of diffusers says. With
    `time_eval` the result is [batch, len(time_eval), ...]. A flow step as the solver gives a
    `Rollout`, with room for `max_steps`. docs/sampling.md describes the rest.
    """
    require_tracing("sample")
    scheduler = as_scheduler(scheduler)
    times, steps = _emit_times(scheduler, steps, time_steps, sigmas)
    if not isinstance(latents, Tensor):
        latents = _draw_latents(scheduler, times, TensorType(dtype, check_shape(latents)), device)

    def place(x: Tensor) -> Tensor:
        x = scheduler.place(x) if isinstance(scheduler, Scheduler) else x
        return x if layout is None else constrain(x, layout)

    x = place(check_tensor("latents", latents))
    _check_floats(x.dtype)
    check_name("denoising_type", denoising_type, ("ode", "sde"))

    def predict(x: Tensor, t: Tensor) -> Tensor:
        return place(_unwrap(model(place(x), t), x))

    if isinstance(scheduler, Scheduler):
        predicts, solver = predicts or "x0", solver or "heun"
    if predicts:
        check_name("predicts", predicts, ("x0", "epsilon", "score"))
    chosen = as_solver(solver, solver_options) if solver or solver_options else None
    time = TensorType(torch.promote_types(x.dtype, torch.float32), tuple(x.shape[:1]))
    words: Words = ["sampler.loop ", *scheduler.spell()]
    meaning = f" predicts {predicts}" if predicts else ""
    meaning += f" as {denoising_type}"
    if chosen is None or isinstance(chosen, Solver):
        words += [", ", *chosen.spell()] if chosen else []
        body = trace_body(lambda x, t: [predict(x, t)], [x, time])
    else:
        if not isinstance(scheduler, Scheduler):
            raise Error("solver: a scheduler of diffusers is its own solver")
        denoiser: Denoiser = scheduler.get_denoiser(
            denoising_type=denoising_type, **{f"{predicts}_predictor": predict}
        )
        own, meaning = chosen, ""
        words.append(", #sampler.own_step")
        body = trace_body(lambda x, t, end: [_unwrap(own(denoiser, x, t, end), x)], [x, time, time])

    words += [" over ", times, " from ", x]
    if start_step is not None:
        if not isinstance(start_step, Tensor):
            start_step = torch.tensor(check_integer("start_step", start_step, 0, MAX_STEPS))
        words += [" start ", start_step, f" : {spell_types(start_step)}"]
    if noise is not None:
        words += [" noise ", noise, f" : {spell_types(noise)}"]
    words.append(meaning)

    batch, *rest = x.shape
    kept: list[TensorType] = []
    is_rollout = isinstance(chosen, Solver) and chosen.name in FLOW_STEPS and time_eval is None
    if max_steps is not None and not is_rollout:
        raise Error("max_steps: only a rollout has a limit on its steps")
    room = steps if max_steps is None else check_integer("max_steps", max_steps, steps, MAX_STEPS)
    if time_eval is not None:
        wanted = _check_time_eval(time_eval, steps)
        words.append(f" time_eval {wanted}")
        kept = [TensorType(x.dtype, (batch, len(wanted), *rest))]
    elif is_rollout:
        kept = [
            TensorType(x.dtype, (batch, room + 1, *rest)),
            TensorType(torch.float32, (batch, room)),
        ]
    words.append(f" : {spell_types(x)}" + (f" -> {spell_types(*kept)}" if kept else ""))
    results = emit(words, [x, *kept], body)
    if not is_rollout:
        return results[-1]
    return Rollout(results[1], results[2], *_read_schedule(scheduler, times, room))


def as_factor(name: str, value: object) -> Tensor:
    if isinstance(value, bool) or not isinstance(value, Tensor | numbers.Real):
        raise Error(f"{name}: expected a number or a tensor, given {describe(value)}")
    return torch.as_tensor(value, dtype=torch.float32)


def guide(
    model: Callable[[Any], Any],
    cond: object,
    uncond: object,
    scale: Tensor | float,
    *,
    rescale: Tensor | float | None = None,
    axis: str | None = None,
) -> Tensor:
    """Classifier-free guidance: u + scale * (c - u), for c = model(cond) and u = model(uncond).

    The two run as one batch, or one on each rank of the mesh axis `axis`. What they share, such as
    the latents, `model` takes from its closure. `cond` and `uncond` may nest alike.
    """
    require_tracing("guide")
    if not isinstance(axis, str | None):
        raise Error(f"the axis of guidance: expected a mesh axis, given {describe(axis)}")
    node, leaves = flatten(cond, "cond")
    tensors = list(leaves.values())
    other, others = flatten(uncond, "uncond")
    check_alike(node, other, ("uncond",))
    opposites = [others["uncond", *place[1:]] for place in leaves]
    if not tensors:
        raise Error("cond: expected a tensor that differs between the branches, given none")
    body = trace_body(lambda *parts: [_unwrap(model(unflatten(node, parts)))], tensors)

    factors = [as_factor("scale", scale)]
    words = ["sampler.guidance (", *separate(opposites), "), (", *separate(tensors), ") scale "]
    words.append(factors[0])
    if rescale is not None:
        factors.append(as_factor("rescale", rescale))
        words += [" rescale ", factors[1]]
    types = spell_types(*tensors)
    words += [
        "" if axis is None else f" over {spell(axis)}",
        f" : ({types}), ({types}), {spell_types(*factors)} -> {spell_types(*body.yields)}",
    ]
    return emit(words, body.yields, body)[0]
