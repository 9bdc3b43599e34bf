"""The copies of weights that programs hold, and how the runtime borrows them."""

import itertools
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from suffuse._runtime import StoredTensor
from suffuse.support.tensors import DTYPE_NAMES, find_address, have_same_bits

Value: TypeAlias = Tensor | StoredTensor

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
        if isinstance(value, Tensor):
            earlier = self.find(name, value)
            value = self._latest[name] = value if earlier is None else earlier
        return value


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
        identity = _identities.setdefault(value, str(next(_numbers)))
        if isinstance(value, Tensor):
            yield (name, DTYPE_NAMES[value.dtype], list(value.shape)), identity, _lend_memory(value)
        else:
            yield (name, value.dtype, value.shape), identity, value
