"""A model, a scheduler and a solver as one compiled program."""

import copy
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from suffuse.calling.controls import ALL_STEPS, KEYWORDS, Controls, check_noise_level, check_window
from suffuse.calling.progress import Previewer, Progress
from suffuse.compiling import compile
from suffuse.distributed.wrappers import as_plain
from suffuse.errors import Error, TraceError
from suffuse.placement.stages import Stages
from suffuse.program import Program
from suffuse.sampling.adapters import Adapters
from suffuse.sampling.attributes import as_numbers
from suffuse.sampling.diffusers_schedulers import DiffusersScheduler, Tabulated
from suffuse.sampling.domain_parallel import DomainParallel, as_scheduler
from suffuse.sampling.guidance import as_factor
from suffuse.sampling.loop import check_shape
from suffuse.sampling.recipe import SCHEDULE_INPUTS, Hooks, MicroBatches, Recipe, overlay
from suffuse.sampling.rollout import DEFAULT_NOISE_LEVEL, Rollout
from suffuse.sampling.running import check_function, check_tensor
from suffuse.sampling.solvers import FLOW_STEPS, Solver, SolverObject, as_solver
from suffuse.sampling.steps import Step
from suffuse.support.checks import MAX_STEPS, check_integer, check_steps
from suffuse.support.tensors import describe
from suffuse.toolchain import COMPILER_TURN
from suffuse.tracing.nesting import Paths
from suffuse.tracing.step_caches import CachedBlocks, StepCache, as_step_cache, as_threshold
from suffuse.tracing.wrapper import Wrapper, find_model


def _as_input(name: str, value: Any) -> Any:
    if name in ("cond", "uncond", "extras"):
        if not isinstance(value, Mapping):
            wanted = "a dict" if name == "extras" else "a dict of the model's keywords"
            raise Error(f"{name}: expected {wanted}, given {describe(value)}")
        return dict(value)
    if name == "step_cache":
        return as_threshold(value)
    if name in ("start_step", "stop_step"):
        return torch.tensor(check_integer(name, value, 0, MAX_STEPS))
    if name in SCHEDULE_INPUTS:
        return check_tensor(name, as_numbers(name, value, torch.float64))
    return check_tensor(name, value) if name in ("latents", "time_mask") else as_factor(name, value)


def _find_main_dtype(weights: Sequence[Tensor]) -> torch.dtype | None:
    """A model in half precision may keep a few weights in f32."""
    counts: Counter[torch.dtype] = Counter()
    for weight in weights:
        counts[weight.dtype] += weight.numel()
    return max(counts, key=counts.__getitem__, default=None)


def _find_controls(solver: object, window: object, batch: int, draws_latents: bool) -> Controls:
    if not isinstance(solver, Solver) or solver.name not in FLOW_STEPS:
        return Controls(batch, draws_latents).choose({"window": window})
    level = check_noise_level(solver.parameters.get("noise_level", DEFAULT_NOISE_LEVEL))
    return Controls(
        batch, draws_latents, level, ALL_STEPS if window is None else check_window(window)
    )


def _compile(
    recipe: Recipe, inputs: Mapping[str, Any], controls: Controls, options: Mapping[str, Any]
) -> Program:
    further, layouts = controls.list_inputs(), options.get("layouts")
    if isinstance(layouts, list | tuple) and len(layouts) == len(inputs):
        options = {**options, "layouts": [*layouts, *[None] * len(further)]}
    module = Wrapper(recipe.trace, recipe.model)
    program = compile(module, (), {**inputs, **further}, **options)
    program._take_controls(controls)
    with COMPILER_TURN, as_plain(find_model(module)):
        recipe.check_examples_apart(inputs)
    return program


class Sampler:
    """Compiles the whole loop around `model(x, t, **cond)`, for latents of `shape`.

    `steps`, and each of `latents`, `start_step`, `stop_step`, `cond`, `uncond`, `guidance_scale`,
    `guidance_rescale`, `time_steps`, `sigmas`, `time_mask`, `extras` and `step_cache` that is given
    here, is a default that a call may replace without compiling, as it may a rollout's
    `noise_level` and `window`. `guidance_fn`, `guidance_when` and `after_step` are functions of a
    `Step`, which has the `extras`. `layout` splits the latents. With `batch_size` or `batch_axis`
    the samples run in micro-batches. `options` go to `suffuse.compile`, and the rest is as for
    `suffuse.sample`. `program` is the compiled program, with its report and its weights.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        scheduler: object,
        solver: object = None,
        *,
        shape: Sequence[int] | None = None,
        dtype: torch.dtype | None = None,
        latents: Tensor | None = None,
        steps: int | None = None,
        start_step: int | None = None,
        stop_step: int | None = None,
        time_steps: Tensor | Sequence[float] | None = None,
        sigmas: Tensor | Sequence[float] | None = None,
        solver_options: Mapping[str, Any] | None = None,
        predicts: str | None = None,
        denoising_type: str = "ode",
        time_eval: Sequence[int] | None = None,
        max_steps: int | None = None,
        window: Sequence[int] | None = None,
        cond: Mapping[str, Any] | None = None,
        uncond: Mapping[str, Any] | None = None,
        guidance_scale: float | Tensor | None = None,
        guidance_rescale: float | Tensor | None = None,
        guidance_axis: str | None = None,
        guidance_fn: Callable[[Tensor, Tensor, Step], Tensor] | None = None,
        guidance_when: Callable[[Step], Tensor] | None = None,
        after_step: Callable[[Tensor, Step], Tensor] | None = None,
        extras: Mapping[str, Any] | None = None,
        time_mask: Tensor | None = None,
        step_cache: float | StepCache | None = None,
        previews: bool = False,
        layout: Sequence[Any] | None = None,
        batch_size: int | None = None,
        batch_axis: str | Sequence[str] | None = None,
        unmapped: Paths = (),
        **options: Any,
    ) -> None:
        if (shape is None) == (latents is None):
            raise Error("expected either the shape of the latents, or the latents")
        if start_step is not None and latents is None:
            raise Error("start_step: expected the latents to start from, given only a shape")
        if guidance_scale is not None and guidance_fn is not None:
            raise Error("expected either guidance_scale or guidance_fn, given both")
        is_guided, refinements = (
            uncond is not None,
            (guidance_rescale, guidance_axis, guidance_when),
        )
        if is_guided != (guidance_scale is not None or guidance_fn is not None) or (
            not is_guided and any(each is not None for each in refinements)
        ):
            raise Error("guidance needs both uncond and guidance_scale, or guidance_fn")
        hooks = Hooks(guidance_fn, guidance_when, after_step)
        for name, hook in vars(hooks).items():
            check_function(name, hook)
        cache = None if step_cache is None else as_step_cache(step_cache)
        if time_mask is not None and check_tensor("time_mask", time_mask).ndim < 2:
            raise Error(f"time_mask: expected [batch, tokens, ...], given {describe(time_mask)}")
        given = {
            "latents": latents,
            "start_step": start_step,
            "time_steps": time_steps,
            "sigmas": sigmas,
            "cond": cond,
            "uncond": uncond,
            "guidance_scale": guidance_scale,
            "guidance_rescale": guidance_rescale,
            "stop_step": stop_step,
            "time_mask": time_mask,
            "extras": extras,
            "step_cache": cache and cache.threshold,
        }
        self._inputs = {n: _as_input(n, value) for n, value in given.items() if value is not None}
        if unknown := set(uncond or ()) - set(cond or ()):
            raise Error(f"uncond: '{min(unknown)}' is not in cond")
        has_given_times = time_steps is not None or sigmas is not None
        self._steps = steps if has_given_times else check_steps(steps)
        if latents is not None and dtype not in (None, latents.dtype):
            raise Error(f"dtype: expected that of the latents, {latents.dtype}, given {dtype}")
        if options.keys() & {"seed", "generator", "progress"}:
            raise Error("seed, generator and progress belong to each call of the sampler")
        if unknown := set(options) - set(compile.__kwdefaults__ or ()):
            raise Error(f"{min(unknown)}: neither Sampler nor compile has such an option")
        if isinstance(time_eval, Tensor | np.ndarray):
            time_eval = time_eval.tolist()
        self._is_listed = time_eval is not None

        parameters = model.parameters() if isinstance(model, nn.Module) else ()
        weights = [weight for weight in parameters if weight.is_floating_point()]
        like, main_dtype = weights[0] if weights else torch.ones(()), _find_main_dtype(weights)
        dtype = latents.dtype if latents is not None else dtype or main_dtype or like.dtype
        extents = check_shape(shape if latents is None else latents.shape)
        scheduler = as_scheduler(scheduler)
        if isinstance(scheduler, DomainParallel):
            options.setdefault("mesh", scheduler.device_mesh)
        if isinstance(scheduler, DiffusersScheduler):
            scheduler = scheduler.fit(self._steps, start_step or 0, extents, takes_runs=True)
        self._table = scheduler.table if isinstance(scheduler, Tabulated) else None
        settings = {
            "scheduler": scheduler,
            "steps": self._steps,
            "solver": as_solver(solver or "heun", solver_options)
            if solver or solver_options
            else None,
            "predicts": predicts,
            "denoising_type": denoising_type,
            "time_eval": time_eval,
            "max_steps": max_steps,
            "previews": previews,
            "layout": layout,
            "dtype": dtype,
            "device": None if like.is_meta else like.device,
        }
        if cond and isinstance(own := settings["solver"], SolverObject) and own.has_denoiser:
            raise Error("cond: the solver calls a denoiser of its own; give it None, or its class")

        stages, interleaved = options.get("stages"), False
        if isinstance(stages, Stages) and stages.micro_batch is not None:
            if batch_size is not None:
                raise Error("expected either batch_size or the stages' micro_batch, given both")
            batch_size = check_integer("stages: micro_batch", stages.micro_batch, 1, 2**32)
            unmapped = unmapped or stages.unmapped
            interleaved, options["stages"] = True, replace(stages, micro_batch=None, unmapped=())

        is_mapped = batch_size is not None or batch_axis is not None
        if unmapped and not is_mapped:
            raise Error("unmapped: nothing is mapped without batch_size or batch_axis")
        if previews and is_mapped:
            raise Error(
                "previews: micro-batches are at no one step; leave out batch_size and batch_axis"
            )

        batches = MicroBatches(batch_size, batch_axis, unmapped, interleaved) if is_mapped else None
        recipe = Recipe(
            model,
            extents,
            settings,
            guidance_axis,
            batches,
            hooks,
            CachedBlocks(model, cache) if cache else None,
        )
        controls = _find_controls(settings["solver"], window, extents[0], latents is None)
        controls = replace(controls, room_for_run=self._table.room if self._table else 0)
        try:
            self.program = _compile(recipe, self._inputs, controls, options)
        except TraceError:
            if main_dtype in (None, dtype):
                raise
            # A model that does not convert the latents itself gets them in the type of its weights.
            recipe = replace(recipe, model_dtype=main_dtype)
            self.program = _compile(recipe, self._inputs, controls, options)
        self._compile_again = functools.partial(_compile, recipe, self._inputs, controls, options)
        self._settings: dict[str, Any] | None = None
        self._has_previews = previews
        # Those of the last call at which the step cache has skipped its blocks.
        self.skipped_steps: list[int] = []
        self._adapters = Adapters(model, self.program._weights)
        self.program._as_compiled = self._adapters.back_on
        # By the adapters that are off.
        self._without: dict[tuple[int, ...], Program] = {}

    def _find_program(self) -> Program:
        """While adapters are off, another program runs, on the same weights."""
        self._adapters.check()
        if not (off := self._adapters.find_off()):
            return self.program
        if off not in self._without:
            self.program._check_module(self.program._weights)
            self._without[off] = self._compile_again()
        program = self._without[off]
        program._weights = program._weights.adopt(self.program._weights)
        return program

    def release(self, *, weights: bool = False) -> None:
        """`Program.release`, also for the program that runs while adapters are off."""
        for program in (self.program, *self._without.values()):
            program.release(weights=weights)

    def using(self, **settings: Any) -> "Sampler":
        """This sampler, with calls that have the settings of `Program.using`."""
        # A wrong setting is refused now.
        self.program.using(**settings)
        other = copy.copy(self)
        other._settings = settings
        return other

    def __call__(
        self,
        *,
        seed: int | Sequence[int] | None = None,
        generator: torch.Generator | Sequence[torch.Generator] | None = None,
        steps: int | None = None,
        progress: Progress | Callable[[int, int, Tensor], object] = None,
        **inputs: Any,
    ) -> Any:
        """The samples, a list of them for the steps in `time_eval`, or a `Rollout`.

        Without a `seed`, one is drawn from `generator` or from PyTorch's own. Either may be a
        list with one for each sample. `latents_seed` replaces them for the first latents alone.
        `progress` is a bool for a bar, which a terminal gets by default, or a function of the steps
        done and of all steps, which cancels the call by returning False. With `previews`, it is
        called after each step, and gets the latents too.
        """
        chosen = {name: inputs.pop(name) for name in KEYWORDS if name in inputs}
        values = dict(self._inputs)
        for name, value in inputs.items():
            if name not in values:
                raise Error(
                    f"{name}: a call can replace only what the sampler was made with: "
                    + ", ".join(["steps"] * (self._steps is not None) + list(values))
                )
            value = _as_input(name, value)
            values[name] = overlay(values[name], value)
        if steps is not None:
            values["steps"] = steps = check_steps(steps)
        if self._table:
            chosen["given_run"] = self._table.bring(steps, int(values.get("start_step", 0)))
        program = self._find_program()
        call = program if self._settings is None else program.using(**self._settings)
        if self._has_previews and callable(progress):
            progress = Previewer(progress)
        result = call(seed=seed, generator=generator, progress=progress, **chosen, **values)
        self.skipped_steps[:] = program.skipped_steps
        if self._is_listed and result is not None:
            return list(result.unbind(1))
        if not isinstance(result, Rollout):
            return result
        start = int(values.get("start_step", 0))
        end = int(values.get("stop_step", 0)) or steps or self._steps or len(result.timesteps)
        return result.take_steps(start, end)
