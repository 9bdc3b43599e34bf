"""Tells when a tensor has been written to, by any means, and lends its value until then.

A write through `.data`, which is how peft merges an adapter, moves no version counter. But each
tensor here shares its memory with a copy on write, so any write moves the tensor to new memory.
"""

import weakref
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from suffuse import job
from suffuse.distributed.launchers import has_group
from suffuse.support.deferred import Deferred
from suffuse.support.digests import digest
from suffuse.support.meta import has_values
from suffuse.support.tensors import (
    as_stored,
    find_address,
    have_same_bits,
    list_addresses,
)
from suffuse.weights.copies import Value, copy_on_write
from suffuse.weights.quantized import Quantization

# Below this, comparing a table that came from NumPy is cheap enough to do in each call.
_MOST_COMPARED_BYTES = 1 << 16

# Those that only PyTorch could reach when they were first seen.
_known_storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def _describe(tensor: Tensor) -> object:
    place = tensor.origin if isinstance(tensor, Deferred) else find_address(tensor)
    return place, tensor.dtype, tensor.shape, tensor.stride(), tensor.device


def _have_same_values(a: Tensor, b: Tensor) -> bool:
    if isinstance(a, Deferred) or isinstance(b, Deferred):
        return _describe(a) == _describe(b)
    return have_same_bits(a, b)


def _is_exposed(tensor: Tensor) -> bool:
    """Whether NumPy or another process may write to it without PyTorch."""
    storage = tensor.untyped_storage()
    if tensor.device.type == "cpu" and storage.is_shared():
        return True
    is_table = type(tensor) is not nn.Parameter and tensor.nbytes <= _MOST_COMPARED_BYTES
    return not storage.resizable() and (storage in _known_storages or is_table)


def _take_over(tensors: Iterable[Tensor]) -> None:
    """Moves them out of memory that cannot be copied on write, such as a mapped checkpoint."""
    moved: dict[torch.UntypedStorage, torch.UntypedStorage] = {}
    for tensor in tensors:
        storage = tensor.untyped_storage()
        if not storage.resizable() and not _is_exposed(tensor):
            if storage not in moved:
                moved[storage] = storage.clone()  # type: ignore[no-untyped-call]
            place = tensor.storage_offset(), tensor.shape, tensor.stride()
            with torch.inference_mode(tensor.is_inference()):
                tensor.data = tensor.new_empty(0).set_(moved[storage], *place)
        if (storage := tensor.untyped_storage()).resizable():
            _known_storages.add(storage)


@dataclass
class _Entry:
    tensor: Tensor
    description: object
    copy: Tensor
    # Whether the copy shares no memory with it, so that only comparing shows a write.
    is_compared: bool
    # By the target, and by how it is quantized.
    lent: dict[object, Value] = field(default_factory=dict)

    def is_current(self) -> bool:
        is_in_place = _describe(self.tensor) == self.description
        return is_in_place and (not self.is_compared or have_same_bits(self.tensor, self.copy))


def _make_entry(tensor: Tensor, earlier: _Entry | None, is_launched: bool) -> _Entry:
    if earlier and earlier.is_current():
        return earlier
    copy, is_compared = tensor.detach(), False
    if tensor.numel() and has_values(tensor):
        copy = copy.clone() if _is_exposed(tensor) else copy_on_write(copy)
        is_compared = find_address(copy) != find_address(tensor)
    # Saving a tensor moves it too. That may happen in one process, and all must update together.
    is_kept = earlier and is_launched and _have_same_values(earlier.copy, copy)
    lent = earlier.lent if earlier and is_kept else {}
    return _Entry(tensor, _describe(tensor), copy, is_compared, lent)


class Witness:
    def __init__(
        self,
        tensors: Iterable[Tensor],
        earlier: "Witness | None" = None,
        unwatched: Collection[int] = (),
    ) -> None:
        """What `earlier` has lent is lent again, if it is still the tensor's value.

        Of the `unwatched`, by `id`, it keeps no values, and follows only `requires_grad`.
        """
        self._tensors, known = list(tensors), earlier._entries if earlier else {}
        self._watched = [x for x in self._tensors if id(x) not in unwatched]
        _take_over(x for x in self._watched if x.numel() and has_values(x))
        is_launched = job.size() > 1 or has_group()
        self._entries: dict[int, _Entry] = {
            id(x): _make_entry(x, known.get(id(x)), is_launched) for x in self._watched
        }
        # Those whose addresses do not show a change.
        self._compared = [
            x for x in self._entries.values() if x.is_compared or isinstance(x.tensor, Deferred)
        ]
        self._watched = [x for x in self._watched if not isinstance(x, Deferred)]
        self._note_places()

    def _note_places(self) -> None:
        self._addresses = list_addresses(self._watched)
        guards: Any = torch._C._dynamo.guards.TensorGuards
        self._types = guards(*self._tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        self.trained = [tensor for tensor in self._tensors if tensor.requires_grad]
        # Which those are, as a short key.
        self.trained_places = (
            digest([x.requires_grad for x in self._tensors]) if self.trained else ""
        )

    def is_current(self) -> bool:
        if list_addresses(self._watched) != self._addresses:
            return False
        if self._types.check(*self._tensors):
            return all(entry.is_current() for entry in self._compared)
        # That check also fails in another mode of PyTorch, or if `requires_grad` has changed.
        if is_current := all(entry.is_current() for entry in self._entries.values()):
            self._note_places()
        return is_current

    def _find_written(self) -> Iterator[_Entry]:
        for entry in () if self.is_current() else self._entries.values():
            if not entry.is_current() and not _have_same_values(entry.tensor, entry.copy):
                yield entry

    def has_other_values(self) -> bool:
        return any(self._find_written())

    def restore(self) -> None:
        for entry in list(self._find_written()):
            if entry.tensor.shape == entry.copy.shape:
                entry.tensor.data.copy_(entry.copy)
            else:
                entry.tensor.data = entry.copy.clone()

    def has(self, tensor: object) -> bool:
        return id(tensor) in self._entries

    def lend(self, tensor: Tensor, target: str, quantization: Quantization | None) -> Value:
        """As a program takes it. That needs no memory, unless it has to be converted."""
        entry, key = self._entries[id(tensor)], (target, quantization)
        if key not in entry.lent:
            entry.lent[key] = as_value(entry.copy, target, quantization)
        return entry.lent[key]


def as_value(weight: Tensor, target: str, quantization: Quantization | None) -> Value:
    if isinstance(weight, Deferred):
        if weight.origin.stored is not None:
            stored: Value = weight.origin.stored
            return stored
        weight = weight.origin.read()
    weight = as_stored(weight, target)
    # From the host, each rank quantizes only its own part.
    return quantization.apply(weight) if quantization and not weight.is_cpu else weight
