"""What one process of a job holds of a program's inputs and outputs."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

import torch
from torch import Tensor

from suffuse import _runtime
from suffuse.calling import structure
from suffuse.calling.convention import Convention
from suffuse.calling.structure import Slot
from suffuse.errors import Error

# In the order of the runtime's `Holding`.
Holding: TypeAlias = Literal["whole", "root", "shard"]
HOLDINGS: tuple[Holding, ...] = get_args(Holding)


@dataclass(frozen=True)
class Shard:
    """For each dimension, the ranges of the whole tensor that it holds, one after the other."""

    ranges: tuple[tuple[range, ...], ...]
    shape: tuple[int, ...]

    def take(self, whole: Tensor) -> Tensor:
        """Its elements of a whole tensor: a view, if each dimension has one range."""
        if 0 in self.shape:
            return whole.new_empty(self.shape[: max(whole.ndim, 1)])
        for dim, ranges in enumerate(self.ranges[: whole.ndim]):
            pieces = [whole.narrow(dim, r.start, len(r)) for r in ranges]
            whole = pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim)
        return whole


@dataclass(frozen=True)
class Shards:
    """The inputs by their names in the bundle, and the outputs in the order of the result."""

    inputs: dict[str, Shard]
    outputs: list[Shard]


def find_shards(bundle: bytes, ranks: Sequence[int | None]) -> list[tuple[Shards, Shards]]:
    """For each rank, those of the forward and the backward pass. None holds the whole tensors."""

    def make(ranges: list[list[tuple[int, int]]], shape: list[int]) -> Shard:
        return Shard(tuple(tuple(range(*r) for r in dim) for dim in ranges), tuple(shape))

    def make_all(inputs: Any, outputs: Any) -> Shards:
        return Shards(
            {name: make(*part) for name, part in inputs}, [make(*part) for _, part in outputs]
        )

    return [(make_all(*a), make_all(*b)) for a, b in _runtime.find_parts(bundle, ranks)]


def check_holding(name: str, value: object) -> Holding:
    if isinstance(value, str) and value in HOLDINGS:
        return value
    raise Error(f"{name}: expected 'whole', 'root' or 'shard', given {reprlib.repr(value)}")


def find_holdings(convention: Convention, given: object) -> dict[object, Holding]:
    """For each input of the bundle, from one word for all or a dict by the names of arguments."""
    by_name = given if isinstance(given, Mapping) else dict.fromkeys(convention.arguments, given)
    for name in by_name:
        if name not in convention.arguments:
            known = list(convention.arguments)
            raise Error(f"inputs: expected one of the arguments {known}, given {name!r}")
    return {
        slot.port: check_holding("inputs", by_name.get(name, "root"))
        for name, node in convention.arguments.items()
        for slot in structure.find_slots(node)
    }


def expect_shards(convention: Convention, shards: Mapping[str, Shard]) -> Convention:
    """The convention under which these inputs are passed as shards."""

    def resize(slot: Slot) -> Slot:
        if not isinstance(slot.port, str) or slot.port not in shards:
            return slot
        shape = shards[slot.port].shape
        # A complex tensor is real to the runtime, with one more dimension.
        shape = shape[: max(len(shape) - slot.type.dtype.is_complex, 0 in shape)]
        return Slot(slot.port, replace(slot.type, shape=shape))

    arguments = {n: structure.map_slots(node, resize) for n, node in convention.arguments.items()}
    return replace(convention, arguments=arguments)


def as_complex(pairs: Tensor) -> Tensor:
    """A complex result from the runtime's real one, of which a process may hold nothing."""
    if pairs.shape[-1] == 0:
        pairs = pairs.new_empty((*(pairs.shape[:-1] or [0]), 2))
    if pairs.shape[-1] != 2:
        raise Error("the real and imaginary parts of a result are on different ranks")
    return torch.view_as_complex(pairs)
