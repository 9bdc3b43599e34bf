"""Marks all but the first of a model's blocks as the body of a step cache."""

import functools
import inspect
import itertools
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from suffuse.errors import Error
from suffuse.support.tensors import TensorType, describe
from suffuse.tracing.calls import intercepting_modules
from suffuse.tracing.emitting import close_body, emit, open_body

# A list beside the largest belongs to the stack if it has this share of that one's weights.
_LEAST_SHARE = 0.1
_HOW = "with suffuse.StepCache(threshold, blocks=[...])"


def check_threshold(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= value < math.inf:  # type: ignore[operator]
        raise Error(
            f"step_cache: expected a threshold from 0 up, or a StepCache, given {describe(value)}"
        )
    return float(value)


@dataclass(frozen=True)
class StepCache:
    """Reuses what the later blocks of a stack have added, while the first one's residual drifts by
    no more than `threshold`.

    `blocks` are the paths of the lists, or of single blocks, that make up the stack, in the order
    that they run. By default those are the model's largest list and the large ones beside it.
    """

    threshold: float
    blocks: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        paths: Any = [self.blocks] if isinstance(self.blocks, str) else self.blocks
        if not isinstance(paths, list | tuple) or not all(isinstance(x, str) for x in paths):
            raise Error(f"step_cache: expected the paths of blocks, given {describe(paths)}")
        object.__setattr__(self, "threshold", check_threshold(self.threshold))
        object.__setattr__(self, "blocks", tuple(paths))


def as_step_cache(option: Any) -> StepCache:
    return option if isinstance(option, StepCache) else StepCache(option)


def _is_list(module: nn.Module) -> bool:
    return isinstance(module, nn.ModuleList | nn.Sequential)


def _count_weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _find_main_lists(model: nn.Module) -> list[nn.Module]:
    lists = {path: each for path, each in model.named_modules() if _is_list(each)}
    # The model itself may be a list around a stem, the stack and a head.
    alike = {k: x for k, x in lists.items() if len({type(each) for each in x.children()}) == 1}
    if not alike:
        return []
    path = max(alike, key=lambda each: _count_weights(alike[each]))
    parent, least = path.rpartition(".")[0], _LEAST_SHARE * _count_weights(alike[path])
    beside = [
        x for k, x in alike.items() if k.rpartition(".")[0] == parent and bool(k) == bool(path)
    ]
    return [each for each in beside if _count_weights(each) >= least]


def find_blocks(model: object, cache: StepCache) -> list[nn.Module]:
    if not isinstance(model, nn.Module):
        raise Error(f"step_cache: expected the model to be a module, given {describe(model)}")
    modules = dict(model.named_modules())
    for path in cache.blocks:
        if path not in modules:
            raise Error(f"step_cache: {type(model).__name__} has no submodule {path!r}")
    named = [modules[path] for path in cache.blocks] or _find_main_lists(model)
    blocks = [block for each in named for block in (each.children() if _is_list(each) else [each])]
    if len(blocks) < 2:
        raise Error(
            f"step_cache: expected a stack of two blocks or more in {type(model).__name__}; name "
            f"them {_HOW}"
        )
    return blocks


def _is_float(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.numel() > 0


def _find_input(block: nn.Module, args: Any, kwargs: Any) -> Tensor:
    """The tensor that the block's `forward` takes first."""
    names = list(inspect.signature(block.forward).parameters)
    given = [*args, *(kwargs[name] for name in names if name in kwargs), *kwargs.values()]
    first: Tensor | None = next(filter(_is_float, tree_leaves(given)), None)
    if first is None:
        raise Error("step_cache: expected the first block to take a tensor of floats")
    return first


def _count_ops_between(source: Tensor, result: Tensor) -> float:
    """On the shortest way, which for a residual stream is along its additions."""
    tracer: Any = getattr(get_proxy_mode(), "tracer", None)
    start, end = (get_proxy_slot(x, tracer).proxy.node for x in (source, result))
    seen, front = {end}, {end}
    for count in itertools.count():
        if start in front or not front:
            return count if front else math.inf
        front = {operand for node in front for operand in node.all_input_nodes} - seen
        seen |= front
    raise AssertionError


class _Run:
    """One pass through the blocks."""

    def __init__(self, residual: Tensor, outputs: list[Any]) -> None:
        self.residual, self.outputs, self.opening = residual, outputs, open_body()
        # What the last block so far has given.
        self.latest = [x.clone() if _is_float(x) else x for x in outputs]

    def finish(self, outputs: list[Any], threshold: Tensor) -> list[Any]:
        """Gives what the last block has, which a skipped step makes from the first block's."""
        places = [index for index, each in enumerate(outputs) if _is_float(each)]
        inputs = [self._match(outputs, index) for index in places]
        body = close_body(self.opening, [outputs[index] for index in places])
        results = emit("sampler.step_cache", [self.residual, threshold, *inputs], inputs, body)
        cached = dict(zip(places, results, strict=True))
        return [cached.get(index, each) for index, each in enumerate(outputs)]

    def _match(self, outputs: list[Any], index: int) -> Tensor:
        alike = {
            place: each
            for place, each in enumerate(self.outputs)
            if _is_float(each) and TensorType.of(each) == TensorType.of(outputs[index])
        }
        if len(alike) > 1 and len(outputs) == len(self.outputs):
            alike = {place: each for place, each in alike.items() if place == index}
        if len(alike) != 1:
            raise Error(
                f"step_cache: the last block gives {describe(outputs[index])}, and the first has "
                f"not one result like that; name a stack that keeps its shapes, {_HOW}"
            )
        match: Tensor = alike.popitem()[1]
        return match


class CachedBlocks:
    def __init__(self, model: object, cache: StepCache, is_chain: bool = False) -> None:
        """If it `is_chain`, each block must take just what the one before has given."""
        # By their attributes, since export may call a stand-in that shares those.
        self._places = {id(vars(x)): index for index, x in enumerate(find_blocks(model, cache))}
        self._is_chain = is_chain
        # Which of the first block's results continues its input. A later call may be only noted.
        self._stream: int | None = None
        self._run: _Run | None = None
        self._finished = 0

    @contextmanager
    def tracing(self, threshold: Tensor) -> Iterator[None]:
        """Around a call of the model."""
        self._run, finished = None, self._finished
        with intercepting_modules(functools.partial(self._call, threshold)):
            yield
        if self._run or self._finished == finished:
            raise Error(
                "step_cache: expected the model to call its first block and then its last, outside "
                f"torch.cond; name them {_HOW}"
            )

    def _call(
        self, threshold: Tensor, module: nn.Module, call: Callable[[], Any], args: Any, kwargs: Any
    ) -> Any:
        place, run = self._places.get(id(vars(module))), self._run
        if place is None or (place == 0) != (run is None):
            return call()
        if run is None:
            given = _find_input(module, args, kwargs)
            # The block may change its input in place.
            before = given.clone()
            outputs, tree = tree_flatten(call())
            self._run = _Run(self._find_stream(given, outputs) - before, outputs)
            return tree_unflatten(self._run.latest, tree)
        taken = set(map(id, tree_leaves((args, kwargs))))
        if self._is_chain and not all(id(x) in taken for x in run.latest if _is_float(x)):
            raise Error("the model computes between the blocks of its step cache")
        run.latest, tree = tree_flatten(call())
        if place < len(self._places) - 1:
            return tree_unflatten(run.latest, tree)
        self._run, self._finished = None, self._finished + 1
        return tree_unflatten(run.finish(run.latest, threshold), tree)

    def _find_stream(self, given: Tensor, outputs: list[Any]) -> Tensor:
        if self._stream is None:
            alike = [i for i, x in enumerate(outputs) if _is_float(x) and x.shape == given.shape]
            if not alike:
                raise Error(
                    f"step_cache: the first block takes {describe(given)}, and gives nothing of "
                    f"that shape; name a residual stack, {_HOW}"
                )
            self._stream = min(alike, key=lambda index: _count_ops_between(given, outputs[index]))
        stream: Tensor = outputs[self._stream]
        return stream


def as_threshold(threshold: object) -> Tensor:
    return torch.tensor(check_threshold(threshold), dtype=torch.float64, device="cpu")
