"""The layouts that a program gets from the DTensors among its arguments."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from suffuse.calling.structure import Node, Slot, find_slots
from suffuse.distributed.dtensors import Split, cut_in_turn, follow_split
from suffuse.placement.layouts import Cuts, Layout


def _as_layout(split: Split, ndim: int, mesh: Mapping[str, int]) -> Layout:
    pairs = list(zip(mesh, split, strict=True))
    return tuple(tuple(axis for axis, x in pairs if x == dim) for dim in range(ndim))


def _cut_as_dtensor(layout: Layout, shape: Sequence[int], mesh: Mapping[str, int]) -> Layout:
    def cut(axes: tuple[str, ...], extent: int) -> tuple[str, ...]:
        shards = cut_in_turn(extent, [mesh[axis] for axis in axes])
        return Cuts.of(axes, [(x,) if x else () for x in shards], extent)

    return tuple(map(cut, layout, shape))


def _pin(
    slots: Iterable[Slot],
    splits: Mapping[Any, Split | None],
    given: Mapping[Any, Layout],
    mesh: Mapping[str, int],
) -> dict[Any, Layout]:
    pinned = {}
    for slot in slots:
        shape, split = slot.type.shape, splits.get(slot.port)
        layout = given.get(slot.port, _as_layout(split, len(shape), mesh) if split else None)
        if layout is not None:
            pinned[slot.port] = _cut_as_dtensor(layout, shape, mesh)
    return pinned


def _list_slots(arguments: Mapping[str, Node]) -> list[Slot]:
    return [slot for node in arguments.values() for slot in find_slots(node)]


def pin_inputs(
    arguments: Mapping[str, Node],
    splits: Mapping[Any, Split],
    given: dict[Any, Layout],
    mesh: Mapping[str, int],
) -> dict[Any, Layout]:
    """`splits` are those of the DTensors, by port. The user's layouts, `given`, go first."""
    return _pin(_list_slots(arguments), splits, given, mesh) if splits else given


def pin_results(
    arguments: Mapping[str, Node],
    splits: Mapping[Any, Split],
    result: Node,
    given: dict[Any, Layout],
    mesh: Mapping[str, int],
) -> dict[Any, Layout]:
    """A result lies as the DTensor that is most like it. The compiler's cuts might fit none."""
    if not splits:
        return given
    known = [(x.type.shape, splits[x.port]) for x in _list_slots(arguments) if x.port in splits]
    slots = list(find_slots(result))
    return _pin(slots, {x.port: follow_split(x.type.shape, known) for x in slots}, given, mesh)
