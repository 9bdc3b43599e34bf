"""A module as it is at one time: its Python state, and the values of its tensors."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from suffuse.distributed.wrappers import list_gathered
from suffuse.support.collector import pausing_collector
from suffuse.support.digests import digest
from suffuse.tracing.fingerprints import Fingerprint
from suffuse.tracing.state import State
from suffuse.weights.witness import Witness


class Snapshot:
    def __init__(
        self, state: State, earlier: "Snapshot | None", notes_changes: bool = True
    ) -> None:
        self.state = state
        with pausing_collector():
            self.fingerprint = Fingerprint(self.state)
            self.tensors = self.fingerprint.tensors
            held: Iterator[Any] = (slot.value for slot in state.slots.values())
            # By `id`. A copy of these would keep in memory what FSDP is there to free.
            self.gathered = list_gathered(x for x in held if issubclass(type(x), nn.Module))
            self.witness: Witness = Witness(
                self.tensors.values(), earlier.witness if earlier else None, self.gathered
            )
        self._changed: set[str] = set(earlier._changed if earlier else ())
        if earlier and notes_changes:
            self._changed.update(self._find_changed(earlier))
        # Stands for it, without keeping its tensors alive.
        self.token = object()
        values = self.fingerprint.values
        # The paths of the numbers and tensors that programs take as inputs.
        self.inputs = [path for path in values if path in self._changed]
        fixed = [value for path, value in values.items() if path not in self._changed]
        # Equal for two that the same programs serve.
        self.key = digest(self.fingerprint.structure, fixed, self.inputs)
        weights = [x for x in self.tensors.values() if id(x) in self.state.weights and x.numel()]
        self.devices: list[torch.device] = list(dict.fromkeys(x.device for x in weights))

    def _find_changed(self, earlier: "Snapshot") -> Iterator[str]:
        old, new = earlier.fingerprint, self.fingerprint
        for path, value in new.values.items():
            before = old.values.get(path, value)
            # An integer that changes with the rest is most likely a size.
            is_size = type(value) is int and old.structure != new.structure
            if type(before) is type(value) and repr(before) != repr(value) and not is_size:
                yield path

    def is_current(self) -> bool:
        return self.state.is_current() and self.witness.is_current()

    def is_written(self) -> bool:
        return self.state.is_written() or self.witness.has_other_values()

    def restore(self) -> None:
        self.state.restore()
        self.witness.restore()
