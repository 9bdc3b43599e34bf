"""Gives static sizes to what a mask selects, by making its count a guard."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from suffuse.parallel.guards import Tape
from suffuse.tracing.numbers import pass_numbers


def is_mask(index: Any) -> bool:
    return isinstance(index, Tensor) and index.dtype in (torch.bool, torch.uint8) and index.ndim > 0


def list_indices(index: Any) -> tuple[Any, ...]:
    return index if type(index) is tuple else (index,)


def _is_filler(x: Tensor, indices: tuple[Any, ...], value: Any) -> bool:
    """Whether all places under a lone mask get the same, so that their number does not matter."""
    *before, mask = indices
    if not is_mask(mask) or not all(type(each) is slice for each in before):
        return False
    trailing = x.ndim - len(before) - mask.ndim
    shape = value.shape if issubclass(type(value), Tensor) else ()
    return math.prod(shape[: max(len(shape) - trailing, 0)]) == 1


class MaskMode(TorchFunctionMode):
    """Also hands PyTorch the numbers that are inputs, and keeps generators out of the graph."""

    def __init__(self, tape: Tape, has_numbers: bool) -> None:
        self._tape, self._has_numbers = tape, has_numbers

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        if self._has_numbers:
            args, kwargs = pass_numbers(func, args, kwargs)
        if kwargs.get("generator") is not None:
            raise self._tape.fail("its noise must come from the generator that it is given")
        rewrite: Callable[..., Any] | None = getattr(
            self, f"_on_{getattr(func, '__name__', '')}", None
        )
        try:
            return rewrite(func, *args, **kwargs) if rewrite else func(*args, **kwargs)
        except Exception as error:
            self._tape.fault = self._tape.fault or error
            raise

    def _count(self, counts: Tensor) -> int:
        if (count := self._tape.try_to_read(counts.sum())) is None:
            raise self._tape.fail("a size depends on values that are not known until it runs")
        return int(count)

    def _on_nonzero(self, _: Any, input: Tensor, as_tuple: bool = False) -> Any:
        places = torch.nonzero_static(input, size=self._count(input != 0))
        return places.unbind(1) if as_tuple else places

    _on_argwhere = _on_nonzero

    def _on_where(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) + len(kwargs) > 1:
            return func(*args, **kwargs)
        (condition,) = *args, *kwargs.values()
        return self._on_nonzero(None, condition, as_tuple=True)

    def _on_masked_select(self, _: Any, input: Tensor, mask: Tensor) -> Any:
        input, mask = torch.broadcast_tensors(input, mask)  # type: ignore[no-untyped-call]
        return input[self._on_nonzero(None, mask, as_tuple=True)]

    def _on_repeat_interleave(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        counts = kwargs.get("repeats", args[:2][-1] if args else None)
        if isinstance(counts, Tensor) and counts.numel() > 1 and not kwargs.get("output_size"):
            kwargs["output_size"] = self._count(counts)
        return func(*args, **kwargs)

    def _spell_out(self, x: Tensor, index: Any) -> Any:
        indices = list_indices(index)
        if not any(map(is_mask, indices)):
            return index
        widths = [each.ndim if is_mask(each) else each is not None for each in indices]
        dim = 0
        for each, width in zip(indices, widths, strict=True):
            if is_mask(each) and each.shape != x.shape[dim : dim + width]:
                raise IndexError(f"a mask of {tuple(each.shape)} does not fit {tuple(x.shape)}")
            dim += x.ndim - sum(widths) + 1 if each is ... else width
        return tuple(
            part
            for each in indices
            for part in (self._on_nonzero(None, each, as_tuple=True) if is_mask(each) else [each])
        )

    def _on___getitem__(self, func: Any, x: Tensor, index: Any) -> Any:
        return func(x, self._spell_out(x, index))

    def _on___setitem__(self, func: Any, x: Tensor, index: Any, value: Any) -> Any:
        is_filler = _is_filler(x, list_indices(index) or (None,), value)
        return func(x, index if is_filler else self._spell_out(x, index), value)
