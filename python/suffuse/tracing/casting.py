"""Traces modules that widen their weights for the length of a call, as layerwise casting does."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from torch import Tensor, nn

from suffuse.errors import Error

_APPLY: Any = nn.Module._apply


def _is_widened(old: Tensor, new: Tensor) -> bool:
    is_alike = old.is_floating_point() and (old.device, old.shape) == (new.device, new.shape)
    return is_alike and new.itemsize > old.itemsize


@contextmanager
def widening_weights() -> Iterator[None]:
    """`module.to(wider)` puts values of the graph in the weights' places, until it is undone."""
    thread = threading.get_ident()
    # By the `id` of a widened weight: that, and the weight.
    widened: dict[int, tuple[Tensor, Tensor]] = {}

    def convert(old: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        new = function(old)
        if new is old:
            return old
        if id(old) in widened and (new.dtype, new.device) == (
            widened[id(old)][1].dtype,
            old.device,
        ):
            return widened.pop(id(old))[1]
        if id(old) in widened or not _is_widened(old, new):
            raise Error("the call moves or converts its weights")
        widened[id(new)] = new, old
        return new

    def apply(module: nn.Module, function: Any, recurse: bool = True) -> Any:
        if threading.get_ident() != thread:
            return _APPLY(module, function, recurse)
        for each in module.modules() if recurse else [module]:
            tables: list[Any] = [each._parameters, each._buffers]
            for table in tables:
                table.update({k: convert(x, function) for k, x in table.items() if x is not None})
        return module

    with mock.patch.object(nn.Module, "_apply", apply):
        yield
    if widened:
        raise Error("the call moves or converts its weights")
