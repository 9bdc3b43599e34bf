"""Checks `mesh` and `layouts`, and finds each input's layout."""

import math
import re
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from suffuse.checks import check_integer
from suffuse.errors import Error
from suffuse.structure import Constant, Node, Place, Slot, describe_node, name_place

# For each dimension, the axes that split it.
Layout: TypeAlias = tuple[tuple[str, ...], ...]

MAX_RANKS = 1 << 16


def check_mesh(mesh: object) -> dict[str, int]:
    if mesh is None:
        return {}
    if not isinstance(mesh, Mapping):
        raise Error(f"mesh: expected a dict such as {{'h': 4}}, given {reprlib.repr(mesh)}")
    for axis in mesh:
        if not isinstance(axis, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", axis):
            raise Error(f"mesh: expected an axis name such as 'h', given {reprlib.repr(axis)}")
    sizes = {a: check_integer(f"mesh axis '{a}'", n, 1, MAX_RANKS) for a, n in mesh.items()}
    if (ranks := math.prod(sizes.values())) > MAX_RANKS:
        raise Error(f"mesh: expected at most {MAX_RANKS} ranks, given {ranks}")
    return sizes


def _check_layout(subject: str, slot: Slot, entry: object, mesh: Mapping[str, int]) -> Layout:
    shape = slot.type.shape
    if not isinstance(entry, tuple | list) or len(entry) != len(shape):
        count = f"{len(entry)}: " if isinstance(entry, tuple | list) else ""
        raise Error(
            f"{subject}: expected {len(shape)} items, one for each dimension of {shape}, "
            f"given {count}{reprlib.repr(entry)}"
        )
    layout = tuple(
        () if item is None else tuple(item) if isinstance(item, tuple | list) else (item,)
        for item in entry
    )
    axes = [axis for item in layout for axis in item]
    for axis in axes:
        if not isinstance(axis, str) or axis not in mesh:
            known = f"one of the mesh's axes {list(mesh)}" if mesh else "None, as there is no mesh"
            raise Error(f"{subject}: expected {known}, given {reprlib.repr(axis)}")
    for axis in axes:
        if axes.count(axis) > 1:
            raise Error(f"{subject}: expected axis '{axis}' at most once, given {entry}")
    return layout


def _spread(
    node: Node, entry: object, place: Place, mesh: Mapping[str, int]
) -> Iterator[tuple[Any, Layout]]:
    if entry is None:
        return
    subject = f"the layout of '{name_place(place)}'"
    if isinstance(node, Slot):
        yield node.port, _check_layout(subject, node, entry, mesh)
        return
    given = reprlib.repr(entry)
    if isinstance(node, Constant):
        raise Error(f"{subject}: expected None, as it is not a tensor, given {given}")
    if isinstance(entry, tuple | list) and len(entry) == len(node.items):
        entry = dict(zip(node.items, entry, strict=True))
    if not isinstance(entry, Mapping) or not entry.keys() <= node.items.keys():
        raise Error(f"{subject}: expected None or {describe_node(node)}, given {given}")
    for key, item in entry.items():
        yield from _spread(node.items[key], item, (*place, key), mesh)


def find_layouts(
    layouts: object, arguments: Mapping[str, Node], positional: int, mesh: Mapping[str, int]
) -> dict[Any, Layout]:
    """By input name. `arguments` are in the caller's order, with `positional` of them unnamed."""
    if layouts is None:
        return {}
    names = ", ".join(arguments)
    if isinstance(layouts, tuple | list):
        if len(layouts) not in (positional, len(arguments)):
            raise Error(
                f"layouts: expected {len(arguments)} entries, one for each argument ({names}), "
                f"given {len(layouts)}"
            )
        layouts = dict(zip(arguments, layouts, strict=False))
    if not isinstance(layouts, Mapping):
        raise Error(f"layouts: expected a list or a dict, given {reprlib.repr(layouts)}")
    found: dict[Any, Layout] = {}
    for name, entry in layouts.items():
        if name not in arguments:
            raise Error(f"layouts: expected the name of an argument ({names}), given {name!r}")
        found.update(_spread(arguments[name], entry, (name,), mesh))
    return found
