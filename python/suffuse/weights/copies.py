"""The copies of weights that programs hold, and how the runtime borrows them."""

import itertools
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from suffuse._runtime import StoredTensor
from suffuse.support.tensors import WEIGHT_DTYPE_NAMES, find_address, have_same_bits
from suffuse.weights.quantized import Scaled, name_scales

Value: TypeAlias = Tensor | StoredTensor | Scaled

_identities: Any = WeakIdKeyDictionary()
_numbers = itertools.count()


def copy_on_write(tensor: Tensor) -> Tensor:
    """A copy that shares the tensor's memory until either of them is written."""
    try:
        return torch._lazy_clone(tensor)
    except RuntimeError:
        # The memory is not from PyTorch's allocator.
        return tensor.clone()


class Copies:
    """The latest copy of each weight of a module, while some program holds it."""

    def __init__(self) -> None:
        self._latest: weakref.WeakValueDictionary[str, Tensor] = weakref.WeakValueDictionary()

    def find(self, name: str, tensor: Tensor) -> Tensor | None:
        """The copy that has the same bits, if there is one."""
        earlier = self._latest.get(name)
        return earlier if earlier is not None and have_same_bits(earlier, tensor) else None

    def share(self, name: str, value: Value) -> Value:
        """That copy, or else `value`, which becomes the latest."""
        if isinstance(value, Scaled):
            # Another program may hold the weight in floats.
            values = self._share_part(f"{name}.values", value.values)
            return Scaled(values, self._share_part(name_scales(name), value.scales))
        return self._share_part(name, value)

    def _share_part(self, name: str, value: Tensor | StoredTensor) -> Tensor | StoredTensor:
        if isinstance(value, Tensor):
            earlier = self.find(name, value)
            value = self._latest[name] = value if earlier is None else earlier
        return value


def name_parts(name: str, value: Value) -> dict[str, Tensor | StoredTensor]:
    """By their keys in a file, and for the runtime."""
    if isinstance(value, Scaled):
        return {name: value.values, name_scales(name): value.scales}
    return {name: value}


def _lend_memory(tensor: Tensor) -> Any:
    if tensor.device.type != "cpu":
        torch.cuda.synchronize(tensor.device)
    # Asking PyTorch for a pointer would copy. Nothing ever asks this owner, which so stays put.
    is_shared = tensor.device.type != "cpu" or torch._C._is_cow_tensor(tensor)
    owner = copy_on_write(tensor) if is_shared else tensor
    return find_address(owner), owner.nbytes, owner.device.index, owner


def lend(values: Mapping[str, Value]) -> Iterator[tuple[tuple[str, str, list[int]], str, Any]]:
    """As `_runtime.Program.update_weights` takes them."""
    for name, value in values.items():
        parts = name_parts(name, value)
        identity = " ".join(_identities.setdefault(x, str(next(_numbers))) for x in parts.values())
        for key, part in parts.items():
            if isinstance(part, Tensor):
                port = key, WEIGHT_DTYPE_NAMES[part.dtype], list(part.shape)
                yield port, identity, _lend_memory(part)
            else:
                yield (key, part.dtype, part.shape), identity, part
