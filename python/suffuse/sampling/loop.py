"""The sampling loop, for use inside a compiled module."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from suffuse.calling.controls import check_noise_level, check_window
from suffuse.errors import Error, blaming
from suffuse.placement.constraining import constrain
from suffuse.placement.options import check_switch
from suffuse.sampling.diffusers_schedulers import DiffusersScheduler, Tabulated
from suffuse.sampling.domain_parallel import as_scheduler
from suffuse.sampling.rollout import Rollout
from suffuse.sampling.running import check_function, check_tensor, require_tracing
from suffuse.sampling.schedulers import Schedule, Scheduler
from suffuse.sampling.solvers import FLOW_STEPS, Denoiser, Solver, SolverObject, as_solver
from suffuse.sampling.steps import Step, current_step
from suffuse.support.checks import MAX_STEPS, check_integer, check_name, check_steps
from suffuse.support.syntax import Attribute, Segments, Syntax, enum
from suffuse.support.tensors import TensorType, describe
from suffuse.tracing.emitting import HANDLE, emit
from suffuse.tracing.phases import trace_steps


def unwrap_prediction(
    output: object, like: Tensor | None = None, name: str = "the model"
) -> Tensor:
    """A model's prediction, which diffusers' models put first in a tuple or a record."""
    prediction = getattr(output, "sample", output)
    if isinstance(prediction, tuple | list) and prediction:
        prediction = prediction[0]
    if not isinstance(prediction, Tensor) or (like is not None and prediction.shape != like.shape):
        wanted = "a tensor" if like is None else f"a tensor of shape {tuple(like.shape)}"
        raise Error(f"{name}: expected it to return {wanted}, given {describe(prediction)}")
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
        count = max(1, check_tensor("time_steps", time_steps).numel() - 1)
        return emit("sampler.given_times", [time_steps], [HANDLE])[0], count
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


def draw_normal(result: TensorType, device: torch.device | None, seeds: Tensor | None) -> Tensor:
    operands, normal = [] if seeds is None else [seeds], enum("graph.distribution", "normal")
    return emit("sampler.noise", operands, [result], None, device, distribution=normal)[0]


def as_operands(
    noise_level: Tensor | float | None, window: Tensor | tuple[int, int] | None
) -> tuple[Tensor | None, Tensor | None]:
    """Of a loop or a flow step."""
    level = None if noise_level is None else torch.as_tensor(noise_level, dtype=torch.float64)
    return level, None if window is None else torch.as_tensor(window)


def as_step(name: str, step: Tensor | int | None) -> Tensor | None:
    is_ready = step is None or isinstance(step, Tensor)
    return step if is_ready else torch.tensor(check_integer(name, step, 0, MAX_STEPS))  # type: ignore[return-value]


def _draw_latents(
    scheduler: Schedule,
    times: Tensor,
    latents: TensorType,
    device: torch.device | None,
    seeds: Tensor | None,
) -> Tensor:
    _check_floats(latents.dtype)
    wide = torch.promote_types(latents.dtype, torch.float32)
    if isinstance(scheduler, Scheduler):
        start = TensorType(wide, latents.shape[:1])
        (first,) = emit("sampler.first_time", [times], [start], None, device)
        return scheduler.emit_latents(latents, first, seeds)
    deviation = scheduler.emit_part("init_noise_sigma", times, dtype=wide)
    return (draw_normal(TensorType(wide, latents.shape), device, seeds) * deviation).to(
        latents.dtype
    )


def check_shape(shape: object) -> tuple[int, ...]:
    if not isinstance(shape, tuple | list) or not shape:
        raise Error(f"shape: expected the batch size and then more, given {describe(shape)}")
    with blaming(f"shape {tuple(shape)}"):
        batch = check_integer("the batch size", shape[0], 1, 2**32)
        return batch, *(check_integer("an extent", extent, 1, 2**40) for extent in shape[1:])


def _fit(
    scheduler: Schedule,
    steps: int | None,
    start_step: Tensor | int | None,
    latents: Tensor | Sequence[int],
    given_run: Tensor | None,
) -> Schedule:
    """A tabulated scheduler has coefficients only for some steps."""
    if isinstance(scheduler, Tabulated):
        return Tabulated(scheduler.table, given_run)
    if not isinstance(scheduler, DiffusersScheduler) or not scheduler.is_tabulated:
        return scheduler
    shape = check_shape(latents.shape if isinstance(latents, Tensor) else latents)
    if isinstance(start_step, Tensor):
        return scheduler.fit(steps, None, shape, takes_runs=False)
    start = check_integer("start_step", start_step or 0, 0, MAX_STEPS)
    return scheduler.fit(steps, start, shape, takes_runs=False)


def sample(
    model: Callable[[Tensor, Tensor], Any],
    latents: Tensor | Sequence[int],
    scheduler: object,
    steps: int | None = None,
    solver: object = None,
    *,
    solver_options: Mapping[str, Any] | None = None,
    predicts: str | None = None,
    denoising_type: str = "ode",
    time_steps: Tensor | None = None,
    sigmas: Tensor | None = None,
    start_step: Tensor | int | None = None,
    stop_step: Tensor | int | None = None,
    after_step: Callable[[Tensor, Step], Tensor] | None = None,
    previews: bool = False,
    noise: Tensor | None = None,
    seeds: Tensor | None = None,
    latents_seeds: Tensor | None = None,
    given_run: Tensor | None = None,
    noise_level: Tensor | float | None = None,
    window: Tensor | Sequence[int] | None = None,
    time_eval: Sequence[int] | None = None,
    max_steps: int | None = None,
    layout: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.float32,
    device: torch.device | None = None,
) -> Tensor | Rollout:
    """Takes `latents`, or noise of that shape and of `dtype`, through the steps of `scheduler`.

    `model(x, t)` predicts "x0", "epsilon", "score" or "flow", or what diffusers' config says. With
    `time_eval` the result is [batch, len(time_eval), ...]. A flow step as the solver gives a
    `Rollout`, with room for `max_steps`, and takes a `noise_level` and a `window`. `seeds`,
    `latents_seeds` and `given_run` are as in IR. docs/sampling.md describes the rest.
    """
    require_tracing("sample")
    scheduler = _fit(as_scheduler(scheduler), steps, start_step, latents, given_run)
    times, steps = _emit_times(scheduler, steps, time_steps, sigmas)
    if not isinstance(latents, Tensor):
        own = seeds if latents_seeds is None else latents_seeds
        wanted_type = TensorType(dtype, check_shape(latents))
        latents = _draw_latents(scheduler, times, wanted_type, device, own)

    def place(x: Tensor) -> Tensor:
        x = scheduler.place(x) if isinstance(scheduler, Scheduler) else x
        return x if layout is None else constrain(x, layout)

    x = place(check_tensor("latents", latents))
    _check_floats(x.dtype)
    check_name("denoising_type", denoising_type, ("ode", "sde"))
    if not isinstance(noise_level, Tensor | None):
        noise_level = check_noise_level(noise_level)
    span = window if isinstance(window, Tensor | None) else check_window(window)
    # What is traced after the body would count as part of it.
    exploration = as_operands(noise_level, span)

    def predict(x: Tensor, t: Tensor) -> Tensor:
        return place(unwrap_prediction(model(place(x), t), x))

    def adjust(x: Tensor) -> list[Tensor]:
        assert after_step
        return [place(unwrap_prediction(after_step(x, current_step()), x, "after_step"))]

    hook = None if check_function("after_step", after_step) is None else adjust
    if isinstance(scheduler, Scheduler):
        predicts, solver = predicts or "x0", solver or "heun"
    if predicts:
        check_name("predicts", predicts, ("x0", "epsilon", "score", "flow"))
    chosen = as_solver(solver, solver_options) if solver or solver_options else None
    time = TensorType(torch.promote_types(x.dtype, torch.float32), tuple(x.shape[:1]))
    attributes: dict[str, Attribute] = {"scheduler": scheduler.spell()}
    if chosen is None or isinstance(chosen, Solver):
        attributes |= {
            "solver": chosen.spell() if chosen else None,
            "prediction": enum("sampler.prediction", predicts) if predicts else None,
            "denoising_type": enum("sampler.denoising_type", denoising_type),
        }
        bodies = trace_steps(lambda x, t: [predict(x, t)], [x, time], hook)
    else:
        if not isinstance(scheduler, Scheduler):
            raise Error("solver: a scheduler of diffusers is its own solver")
        denoiser: Denoiser = scheduler.get_denoiser(
            denoising_type=denoising_type, **{f"{predicts}_predictor": predict}
        )
        step = (
            chosen.bind(denoiser) if isinstance(chosen, SolverObject) else partial(chosen, denoiser)
        )
        attributes["solver"] = Syntax("#sampler.own_step")
        bodies = trace_steps(
            lambda x, t, end: [unwrap_prediction(step(x, t, end), x)], [x, time, time], hook
        )

    start_step, stop_step = as_step("start_step", start_step), as_step("stop_step", stop_step)

    batch, *rest = x.shape
    kept: list[TensorType] = []
    is_flow = isinstance(chosen, Solver) and chosen.name in FLOW_STEPS
    flow = chosen if isinstance(chosen, Solver) and is_flow and time_eval is None else None
    if max_steps is not None and not flow:
        raise Error("max_steps: only a rollout has a limit on its steps")
    room = steps if max_steps is None else check_integer("max_steps", max_steps, steps, MAX_STEPS)
    if time_eval is not None:
        wanted = attributes["time_eval"] = _check_time_eval(time_eval, steps)
        kept = [TensorType(x.dtype, (batch, len(wanted), *rest))]
    elif flow:
        kept = [
            TensorType(x.dtype, (batch, room + 1, *rest)),
            TensorType(torch.float32, (batch, room)),
        ]
    operands = Segments(times, x, start_step, noise, seeds, *exploration, stop_step)
    results = emit(
        "sampler.loop",
        operands,
        [x, *kept],
        bodies,
        previews=check_switch("previews", previews),
        **attributes,
    )
    if not flow:
        return results[-1]
    rollout = Rollout(results[1], results[2], *_read_schedule(scheduler, times, room))
    return rollout.made_by(flow, noise_level, span)
