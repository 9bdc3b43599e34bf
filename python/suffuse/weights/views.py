"""Tensors that a module keeps beside its weights, and that share their memory."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from suffuse.support.tensors import find_memory, find_reach


@dataclass(frozen=True)
class View:
    """Such as `weight.T`, or one part of a fused weight."""

    # Of the weight: its key in a state dict, and how it lies in memory.
    key: str
    base_shape: list[int]
    base_strides: list[int]
    strides: list[int]
    offset: int

    @staticmethod
    def decode(data: Mapping[str, Any]) -> "View":
        lists = (list(map(int, data[name])) for name in ("base_shape", "base_strides", "strides"))
        shape, base_strides, strides = lists
        return View(str(data["key"]), shape, base_strides, strides, int(data["offset"]))

    def take(self, base: Tensor, shape: tuple[int, ...]) -> Tensor:
        if list(base.stride()) != self.base_strides:
            base = base.new_empty_strided(base.shape, self.base_strides).copy_(base)
        return base.as_strided(shape, self.strides, base.storage_offset() + self.offset)


def _as_view(tensor: Tensor, key: str, base: Tensor) -> View | None:
    offset = tensor.storage_offset() - base.storage_offset()
    is_within = 0 <= offset <= find_reach(base) - find_reach(tensor)
    has_gaps = find_reach(base) != base.numel()
    if tensor.dtype != base.dtype or tensor.is_complex() or has_gaps or not is_within:
        return None
    return View(key, [*base.shape], [*base.stride()], [*tensor.stride()], int(offset))


def find_views(tensors: Mapping[str, Tensor], state: Mapping[str, object]) -> dict[str, View]:
    """Those of `tensors` that lie within an entry of the state dict."""
    by_memory = defaultdict(list)
    for key, base in state.items():
        if isinstance(base, Tensor) and (memory := find_memory(base)):
            by_memory[memory].append((key, base))
    return {
        name: view
        for name, tensor in tensors.items()
        for key, base in by_memory[find_memory(tensor)]
        if (view := _as_view(tensor, key, base))
    }
