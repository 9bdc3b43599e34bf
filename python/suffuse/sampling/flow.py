"""The flow step with its log-probability, on PyTorch's autograd."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from suffuse.calling.controls import ALL_STEPS, check_noise_level, check_window
from suffuse.calling.seeds import check_generator, draw_seed, tabulate_seeds
from suffuse.errors import Error
from suffuse.sampling.attributes import as_numbers, spell, verify
from suffuse.sampling.loop import as_operands, draw_normal
from suffuse.sampling.rollout import DEFAULT_NOISE_LEVEL, Rollout
from suffuse.sampling.running import check_tensor, run
from suffuse.sampling.schedulers import Schedule
from suffuse.sampling.solvers import FLOW_STEPS
from suffuse.support.checks import check_name
from suffuse.support.syntax import Segments, Syntax
from suffuse.support.tensors import TensorType, describe
from suffuse.tracing.emitting import emit, is_exporting

_DEFAULT_SETTINGS = {
    "sde_type": "flow_sde",
    "noise_level": DEFAULT_NOISE_LEVEL,
    "window": ALL_STEPS,
    "diffusion_clip": False,
    "diffusion_clip_value": 0.45,
}


class _Step(NamedTuple):
    """The results of `sampler.flow_step`."""

    prev_sample: Tensor
    log_prob: Tensor
    mean: Tensor
    std_dev_t: Tensor
    sqrt_neg_dt: Tensor
    sigma: Tensor
    sigma_max: Tensor
    grad_model_output: Tensor
    grad_mean: Tensor
    mean_of_sample: Tensor
    mean_of_velocity: Tensor


def _emit_step(attribute: str, given: Mapping[str, Tensor]) -> _Step:
    x, noise = given["sample"], None
    field, each = tuple(x.shape), (len(x), *[1] * (x.ndim - 1))
    shapes = [field, field[:1], field, each, each, each, (), field, field, each, each]
    if "seeds" in given:
        noise = draw_normal(TensorType(torch.float32, field), x.device, given["seeds"])
    operands = Segments(
        *(given[name] for name in ("sigmas", "timesteps", "timestep", "sample", "model_output")),
        noise,
        *map(given.get, ("prev_sample", "noise_level", "window")),
    )
    results = [TensorType(torch.float32, shape) for shape in shapes]
    return _Step(*emit("sampler.flow_step", operands, results, sde_type=Syntax(attribute)))


class _Differentiable(torch.autograd.Function):
    """Joins the results of a step to its sample and velocity, by the factors that it gave."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, v: Tensor, step: list[_Step], origin: str) -> Any:
        (results,) = step
        ctx.origin = origin
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(
            results.grad_mean, results.mean_of_sample, results.mean_of_velocity, results.sqrt_neg_dt
        )
        if origin == "given":
            ctx.mark_non_differentiable(results.prev_sample)
        return results.prev_sample, results.log_prob, results.mean

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, of_next: Any, of_log_prob: Any, of_mean: Any) -> Any:
        slope, of_sample, of_velocity, sqrt_neg_dt = ctx.saved_tensors
        total = torch.zeros_like(slope) if of_mean is None else of_mean
        if of_log_prob is not None:
            total = total + of_log_prob.view_as(of_sample) * slope
        if of_next is not None and ctx.origin == "drawn":
            total = total + of_next
        of_x, of_v = total * of_sample, total * of_velocity
        if of_next is not None and ctx.origin == "deterministic":
            of_x, of_v = of_x + of_next, of_v - of_next * sqrt_neg_dt.square()
        return of_x, of_v, None, None


def _check_inputs(scheduler: object, timestep: object, fields: dict[str, Any]) -> dict[str, Tensor]:
    if isinstance(scheduler, Schedule):
        raise Error(
            "scheduler: expected one whose steps are set, such as a Rollout or diffusers' own, "
            f"given {describe(scheduler)}"
        )
    schedule = {name: getattr(scheduler, name, None) for name in ("sigmas", "timesteps")}
    sigmas, timesteps = (check_tensor(f"scheduler.{n}", value) for n, value in schedule.items())
    x, *others = (check_tensor(name, value) for name, value in fields.items())
    for name, field in zip(list(fields)[1:], others, strict=True):
        if field.shape != x.shape:
            raise Error(f"{name}: expected the shape {tuple(x.shape)}, given {describe(field)}")
    if x.ndim < 2:
        raise Error(f"sample: expected a batch of at least two dimensions, given {describe(x)}")
    if not isinstance(timestep, Tensor):
        dtype = timesteps.dtype if timesteps.is_floating_point() else torch.float64
        timestep = as_numbers("timestep", timestep, dtype)
    if timestep.numel() not in (1, len(x)):
        raise Error(f"timestep: expected one, or one for each sample, given {describe(timestep)}")
    at = timestep.reshape(() if timestep.numel() == 1 else -1)
    return {"sigmas": sigmas, "timesteps": timesteps, "timestep": at, **fields}


def _check_exploration(level: Any, window: Any, batch: int) -> dict[str, Any]:
    """They are inputs, so that no value of theirs compiles."""
    if isinstance(level, list | tuple):
        level = as_numbers("noise_level", level, torch.float64)
    if not isinstance(level, Tensor):
        level = check_noise_level(level)
    elif level.numel() in (1, batch):
        level = level.detach().reshape(() if level.numel() == 1 else -1)
    else:
        raise Error(f"noise_level: expected one, or one for each sample, given {describe(level)}")
    if not isinstance(window, Tensor) or not is_exporting():
        window = check_window(window)
    return dict(zip(("noise_level", "window"), as_operands(level, window), strict=True))


def _check_rebuilt(rollout: Rollout, given: Mapping[str, object]) -> None:
    """No default may stand in for what it has forgotten."""
    missing = [name for name in ("noise_level", "window", "sde_type") if given[name] is None]
    # A step outside the window leaves zeros, so without those all steps were inside.
    if missing == ["window"] and not is_exporting() and rollout.log_probs.any(0).all():
        return
    if missing:
        raise Error(
            f"{', '.join(missing)}: this rollout was put together from tensors, or saved by an "
            "earlier release, and does not know its solver; pass its noise_level, window and "
            "sde_type and any clip, or change its tensors with `_replace` or `tree_map`"
        )


def _complete_settings(scheduler: Any, **given: object) -> dict[str, object]:
    own = dict(vars(scheduler)) if isinstance(scheduler, Rollout) else {}
    if isinstance(scheduler, Rollout) and not own:
        _check_rebuilt(scheduler, given)
    if own:
        own["window"] = scheduler.window
    settings = {
        name: own.get(name, _DEFAULT_SETTINGS[name]) if value is None else value
        for name, value in given.items()
    }
    for name in (name for name, value in settings.items() if value is None):
        raise Error(f"{name}: a module chose this rollout's by a tensor; pass that")
    return settings


def sde_step_with_logprob(
    scheduler: Any,
    model_output: Tensor,
    timestep: Tensor | float,
    sample: Tensor,
    noise_level: Tensor | Sequence[float] | float | None = None,
    prev_sample: Tensor | None = None,
    generator: torch.Generator | Sequence[torch.Generator] | None = None,
    sde_type: str | None = None,
    deterministic: bool = False,
    return_sqrt_dt_and_std_dev_t: bool = False,
    diffusion_clip: bool | None = None,
    diffusion_clip_value: float | None = None,
    window: Tensor | Sequence[int] | None = None,
) -> Sequence[Tensor]:
    """One step of a flow from `sample`, or the score of the step to `prev_sample`.

    `scheduler` is anything with `sigmas` and `timesteps`, such as diffusers' or a `Rollout`.
    Gives (prev_sample, log_prob, mean, std_dev_t * sqrt(-dt), sigma, sigma_max) in float32, or with
    `return_sqrt_dt_and_std_dev_t` those two factors apart. The first three have gradients with
    respect to `model_output` and `sample`; in log_prob, prev_sample is a constant.

    Settings that are left out are those of the rollout, or else "flow_sde" at a noise level of 0.7.
    A step outside `window` is Euler's, with a log_prob of 0. `noise_level` and `generator` may have
    one for each sample.
    """
    settings = _complete_settings(
        scheduler,
        sde_type=sde_type,
        noise_level=noise_level,
        diffusion_clip=diffusion_clip,
        diffusion_clip_value=diffusion_clip_value,
        window=window,
    )
    exploration = settings.pop("noise_level"), settings.pop("window")
    sde_type = check_name("sde_type", settings.pop("sde_type"), FLOW_STEPS)
    options = settings | {
        "deterministic": bool(deterministic),
        "diffusion_clip": bool(settings["diffusion_clip"]),
    }
    parameters = ", ".join(f"{key} = {spell(value, key)}" for key, value in options.items())
    attribute = f"#sampler.{sde_type}<{parameters}>"
    verify(sde_type, attribute)
    fields: dict[str, object] = {"sample": sample, "model_output": model_output}
    origin = "deterministic" if deterministic else "drawn" if prev_sample is None else "given"
    if origin == "given":
        fields["prev_sample"] = prev_sample
    inputs = _check_inputs(scheduler, timestep, fields)
    inputs |= _check_exploration(*exploration, len(sample))
    source = check_generator(generator, len(sample))
    if isinstance(source, list):
        if origin == "drawn" and is_exporting():
            raise Error("generator: inside a compiled module, noise comes from the call's seed")
        if origin == "drawn":
            inputs["seeds"] = tabulate_seeds(draw_seed(source), len(sample))
        # No sample uses the call's own seed, so PyTorch's generator is not to move.
        source = torch.Generator()
    names = tuple(inputs)
    has_gradient = torch.is_grad_enabled() and not is_exporting()
    has_gradient &= sample.requires_grad or model_output.requires_grad

    def emit_wanted(*operands: Tensor) -> _Step:
        step = _emit_step(attribute, dict(zip(names, operands, strict=True)))
        # A field that is not returned is not computed.
        unused = dict.fromkeys(["grad_model_output", *["grad_mean"] * (not has_gradient)])
        return step._replace(**unused)  # type: ignore[arg-type]

    with torch.no_grad():
        step = _Step(
            *run((attribute, has_gradient, names), emit_wanted, [*inputs.values()], source)
        )
    main = step.prev_sample, step.log_prob, step.mean
    if has_gradient:
        main = _Differentiable.apply(sample, model_output, [step], origin)
    scales = [step.std_dev_t, step.sqrt_neg_dt]
    if not return_sqrt_dt_and_std_dev_t:
        scales = [step.std_dev_t * step.sqrt_neg_dt]
    return (*main, *scales, step.sigma, step.sigma_max)
