"""The function that a sampler compiles: from its inputs to its samples."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from suffuse.calling.structure import Place
from suffuse.sampling.guidance import guide
from suffuse.sampling.loop import complete_rollout, sample
from suffuse.sampling.rollout import Rollout
from suffuse.sampling.steps import Step, current_step
from suffuse.tracing.batching import emit_map, find_batched_inputs
from suffuse.tracing.exporting import capture_example
from suffuse.tracing.mixing import check_examples_apart
from suffuse.tracing.nesting import Paths, find_batches, find_mapped, flatten, unflatten
from suffuse.tracing.step_caches import CachedBlocks
from suffuse.tracing.wrapper import Wrapper

# All samples of a batch have the same.
SCHEDULE_INPUTS = ("time_steps", "sigmas")
_SHARED_INPUTS = (*SCHEDULE_INPUTS, "window", "given_run")


def overlay(old: Any, new: Any) -> Any:
    """`new`, with whatever keys its dicts leave out as in `old`."""
    if not isinstance(old, Mapping) or not isinstance(new, Mapping):
        return new
    return {**old, **{key: overlay(old.get(key), value) for key, value in new.items()}}


def _repeat_singles(own: object, other: object, batch: int) -> Any:
    """`own`, with each batch of one repeated where `other` has the whole batch."""
    node, leaves = flatten(own, "")
    opposites = flatten(other, "")[1]

    def repeat(place: Place, leaf: Tensor) -> Tensor:
        is_batch = batch > 1 and opposites.get(place, leaf).shape[:1] == (batch,)
        return leaf.expand(batch, *leaf.shape[1:]) if is_batch and leaf.shape[:1] == (1,) else leaf

    return unflatten(node, [repeat(*item) for item in leaves.items()])


@dataclass(frozen=True)
class MicroBatches:
    size: int | None
    axis: str | Sequence[str] | None
    unmapped: Paths
    are_interleaved: bool


@dataclass(frozen=True)
class Hooks:
    """The user's functions of a step."""

    guidance_fn: Callable[[Tensor, Tensor, Step], Tensor] | None = None
    guidance_when: Callable[[Step], Tensor] | None = None
    after_step: Callable[[Tensor, Step], Tensor] | None = None


@dataclass(frozen=True)
class Recipe:
    model: Callable[..., Any]
    shape: tuple[int, ...]
    # For `sample`.
    settings: Mapping[str, Any]
    guidance_axis: str | None
    batches: MicroBatches | None
    hooks: Hooks
    cached_blocks: CachedBlocks | None
    # What the model is given the latents in, if not in their own type.
    model_dtype: torch.dtype | None = None

    def trace(self, **inputs: Any) -> Tensor | Rollout:
        if self.batches is None:
            return self._trace_batch(**inputs)
        return self._trace_micro_batches(self.batches, inputs)

    def _trace_batch(
        self,
        latents: Tensor | None = None,
        cond: Mapping[str, Any] | None = None,
        uncond: Mapping[str, Any] | None = None,
        guidance_scale: Tensor | float = 1,
        guidance_rescale: Tensor | None = None,
        time_mask: Tensor | None = None,
        extras: Mapping[str, Any] | None = None,
        step_cache: Tensor | None = None,
        **schedule: Any,
    ) -> Tensor | Rollout:
        keywords, hooks, blocks = dict(cond or {}), self.hooks, self.cached_blocks

        def call(x: Tensor, t: Tensor, own: Mapping[str, Any]) -> Any:
            if time_mask is not None:
                t = t.reshape(-1, *[1] * (time_mask.ndim - 1)) * time_mask.to(t.dtype)
            with blocks.tracing(step_cache) if blocks and step_cache is not None else nullcontext():
                return self.model(x, t, **keywords | dict(own))

        def predict(x: Tensor, t: Tensor) -> Any:
            x = x.to(self.model_dtype or x.dtype)
            if uncond is None:
                return call(x, t, {})
            positive = {name: keywords[name] for name in uncond}
            negative = overlay(positive, uncond)
            step, combine = replace(current_step(), time=t, extras=extras or {}), hooks.guidance_fn
            return guide(
                lambda own: call(x, t, own),
                _repeat_singles(positive, negative, len(x)),
                _repeat_singles(negative, positive, len(x)),
                (lambda u, c: combine(u, c, step)) if combine else guidance_scale,
                rescale=guidance_rescale,
                when=hooks.guidance_when(step) if hooks.guidance_when else True,
                axis=self.guidance_axis,
            )

        if after := hooks.after_step:
            schedule["after_step"] = lambda x, step: after(x, replace(step, extras=extras or {}))
        return sample(
            predict, self.shape if latents is None else latents, **schedule, **self.settings
        )

    def _trace_micro_batches(self, how: MicroBatches, inputs: dict[str, Any]) -> Tensor | Rollout:
        """The model is traced for a batch of one, which the compiler widens."""
        count, single = self.shape[0], replace(self, shape=(1, *self.shape[1:]))
        node, leaves = flatten(inputs, "inputs")
        mapped = find_mapped(node, leaves, how.unmapped)
        batches = find_batches({p: leaves[p] for p in mapped if p[1] not in _SHARED_INPUTS}, count)

        def trace_one(parts: dict[Place, Tensor]) -> list[Tensor]:
            own = unflatten(node, [parts.get(place, leaf) for place, leaf in leaves.items()])
            result = single._trace_batch(**own)
            return [result] if isinstance(result, Tensor) else [result.latents, result.log_probs]

        stacks = emit_map(trace_one, batches, count, how.size, how.axis, how.are_interleaved)
        results: list[Tensor] = [stack.squeeze(1) for stack in stacks]
        if len(results) == 1:
            return results[0]
        latents, log_probs = results
        schedule = self.settings["scheduler"], self.settings["steps"]
        rollout = complete_rollout(latents, log_probs, *schedule, *map(inputs.get, SCHEDULE_INPUTS))
        return rollout.made_by(self.settings["solver"])

    def check_examples_apart(self, inputs: Mapping[str, Any]) -> None:
        """Micro-batches must give what the whole batch would."""
        if self.batches is None:
            return
        # Each example has a cache of its own, and no one sees this trace's previews.
        settings = {**self.settings, "previews": False}
        whole = replace(self, settings=settings, guidance_axis=None, cached_blocks=None)

        def trace(**inputs: Any) -> Tensor:
            result = whole._trace_batch(**inputs)
            return result if isinstance(result, Tensor) else result.latents

        module = Wrapper(trace, self.model)
        noise = torch.empty(self.shape, dtype=self.settings["dtype"], device="meta")
        example = capture_example(module, (), {"latents": noise, **inputs})
        unmapped = self.batches.unmapped
        paths = [unmapped] if isinstance(unmapped, str) else list(unmapped)
        paths += [name for name in SCHEDULE_INPUTS if name in inputs]
        check_examples_apart(module, example, find_batched_inputs(example, paths))
