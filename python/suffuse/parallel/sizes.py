"""Follows which shapes depend on data, while an open module runs in PyTorch.

An expert gets another number of tokens in each call, and compiling it for each would never end.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily
from torch.utils._pytree import tree_leaves

from suffuse.parallel.masks import is_mask, list_indices

_READS = ("item", "tolist", "numpy", "__int__", "__index__")
_COUNTS = ("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount")
# These may be given a number that has been read.
_TAKE_SIZES = (
    *("__getitem__", "narrow", "split", "split_with_sizes", "tensor_split", "topk", "arange"),
    *("tensor", "as_tensor", "from_numpy", "zeros", "ones", "empty", "new_zeros", "new_empty"),
)


def _list_shapes(value: object) -> set[torch.Size]:
    return {each.shape for each in tree_leaves(value) if isinstance(each, Tensor)}


class SizeWatcher(TorchFunctionMode):
    def __init__(self) -> None:
        self._fixed: set[torch.Size] = set()
        self._varying: set[torch.Size] = set()
        self._has_read = False

    def varies(self, value: object) -> bool:
        return bool(self._varying) and not self._varying.isdisjoint(_list_shapes(value))

    def note(self, value: object) -> None:
        self._fixed |= _list_shapes(value) - self._varying

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if name in _READS:
            self._has_read |= name == "__int__" or not args[0].is_floating_point()
        elif name != "__get__":
            is_counted = name in _COUNTS or (name == "where" and len(args) == 1)
            is_counted |= name == "__getitem__" and any(map(is_mask, list_indices(args[1])))
            if (
                is_counted
                or (self._has_read and name in _TAKE_SIZES)
                or self.varies((args, kwargs))
            ):
                self._varying |= _list_shapes(result) - self._fixed
            else:
                self.note(result)
        return result


def find_watcher() -> SizeWatcher | None:
    mode = _get_current_function_mode()  # type: ignore[no-untyped-call]
    return mode if isinstance(mode, SizeWatcher) else None


@contextmanager
def pausing_watcher() -> Iterator[None]:
    with _pop_mode_temporarily() if find_watcher() else nullcontext():
        yield


@contextmanager
def watching_sizes(arguments: object) -> Iterator[None]:
    outer = find_watcher()
    with nullcontext(outer) if outer else SizeWatcher() as watcher:
        with pausing_watcher():
            watcher.note(arguments)
        yield
