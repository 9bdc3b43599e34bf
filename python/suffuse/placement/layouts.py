"""Checks the mesh and the layouts, and finds those of each input and weight."""

import math
import re
import reprlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from torch import nn

from suffuse.calling.structure import (
    Constant,
    Container,
    Node,
    Place,
    Slot,
    describe_node,
    name_place,
)
from suffuse.distributed.dtensors import cut_evenly
from suffuse.distributed.meshes import find_sizes, is_device_mesh
from suffuse.errors import Error, blaming
from suffuse.support.checks import check_integer
from suffuse.weights.values import name_weights

# For each dimension, the axes that split it.
Layout: TypeAlias = tuple[tuple[str, ...], ...]

MAX_RANKS = 1 << 16


class Cuts(tuple[str, ...]):
    """The axes of a dimension in a layout, with the ranges that each position along them holds."""

    shards: Sequence[Sequence[range]]

    @staticmethod
    def of(axes: Sequence[str], shards: Sequence[Sequence[range]], extent: int) -> tuple[str, ...]:
        """Only the axes, where those alone mean these cuts."""
        even = [(x,) if x else () for x in cut_evenly(range(extent), len(shards))]
        if not axes or list(map(tuple, shards)) == even:
            return tuple(axes)
        cuts = Cuts(axes)
        cuts.shards = shards
        return cuts

    def __repr__(self) -> str:
        return f"Cuts({tuple(self)}, {self.shards})"


def check_mesh(mesh: object) -> dict[str, int]:
    if mesh is None:
        return {}
    if is_device_mesh(mesh):
        mesh = find_sizes(mesh)
    if not isinstance(mesh, Mapping):
        raise Error(
            f"mesh: expected a dict such as {{'h': 4}} or a DeviceMesh, given {reprlib.repr(mesh)}"
        )
    for axis in mesh:
        if not isinstance(axis, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", axis):
            raise Error(f"mesh: expected an axis name such as 'h', given {reprlib.repr(axis)}")
    sizes = {a: check_integer(f"mesh axis '{a}'", n, 1, MAX_RANKS) for a, n in mesh.items()}
    if (ranks := math.prod(sizes.values())) > MAX_RANKS:
        raise Error(f"mesh: expected at most {MAX_RANKS} ranks, given {ranks}")
    return sizes


def check_ranks(ranks: object, mesh: Mapping[str, int], is_placed: bool = False) -> list[int]:
    """`is_placed` says that the mesh is a `DeviceMesh`."""
    if ranks is None:
        return []
    if is_placed:
        raise Error("ranks: expected None, as a DeviceMesh says which process stands where")
    count = math.prod(mesh.values())
    if not isinstance(ranks, list | tuple | range) or len(ranks[: count + 1]) != count:
        raise Error(
            f"ranks: expected a list of {count}, one for each position of the mesh, "
            f"given {reprlib.repr(ranks)}"
        )
    listed = [check_integer("ranks", rank, 0, count - 1) for rank in ranks]
    if missing := set(range(count)) - set(listed):
        ((twice, _),) = Counter(listed).most_common(1)
        raise Error(f"ranks: rank {twice} is listed twice; replace one with rank {min(missing)}")
    return listed


def check_layout(
    subject: str, shape: Sequence[int], entry: object, mesh: Mapping[str, int]
) -> Layout:
    shape = tuple(shape)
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
            fix = "; use one that the mesh has, or add it to mesh=" if isinstance(axis, str) else ""
            raise Error(f"{subject}: expected {known}, given {reprlib.repr(axis)}{fix}")
    for axis in axes:
        if axes.count(axis) > 1:
            raise Error(
                f"{subject}: expected axis '{axis}' at most once, given {entry}; "
                "to split two dimensions, give the mesh an axis for each"
            )
    return layout


def _spread(
    node: Node, entry: object, place: Place, mesh: Mapping[str, int]
) -> Iterator[tuple[Any, Layout]]:
    if entry is None:
        return
    subject = f"the layout of '{name_place(place)}'"
    if isinstance(node, Slot):
        yield node.port, check_layout(subject, node.type.shape, entry, mesh)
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
        raise Error(f"layouts: expected a list, a dict or 'auto', given {reprlib.repr(layouts)}")
    found: dict[Any, Layout] = {}
    for name, entry in layouts.items():
        if name not in arguments:
            raise Error(f"layouts: expected the name of an argument ({names}), given {name!r}")
        found.update(_spread(arguments[name], entry, (name,), mesh))
    return found


def find_out_layouts(layouts: object, result: Node, mesh: Mapping[str, int]) -> dict[Any, Layout]:
    """By the port of each slot. The layout of a lone tensor may come in a list, or bare."""
    if isinstance(result, Slot) and isinstance(layouts, list) and len(layouts) == 1:
        (only,) = layouts
        if only is None or (isinstance(only, tuple | list) and len(only) == len(result.type.shape)):
            layouts = only
    elif isinstance(result, Container) and isinstance(layouts, list):
        # An output class has a field for each thing that it might hold.
        keys = [key for key, item in result.items.items() if item != Constant(None)]
        layouts = dict(zip(keys, layouts, strict=True)) if len(keys) == len(layouts) else layouts
    with blaming("out_layouts"):
        return dict(_spread(result, layouts, ("result",), mesh))


def find_weight_layouts(
    patterns: object, module: nn.Module, mesh: Mapping[str, int]
) -> dict[str, Layout]:
    """By every name of each weight. The first pattern that matches one of its names decides."""
    if patterns is None:
        return {}
    if not isinstance(patterns, Mapping) or not all(isinstance(key, str) for key in patterns):
        raise Error(
            "weight_layouts: expected a dict such as {'*.up.weight': ('h', None)}, "
            f"given {reprlib.repr(patterns)}"
        )
    weights = name_weights(module)
    sharers = defaultdict(list)
    for name, weight in weights.items():
        sharers[id(weight)].append(name)

    found: dict[str, Layout | None] = {}
    for pattern, entry in patterns.items():
        matches = [name for name in weights if fnmatchcase(name, pattern)]
        if not matches:
            near = get_close_matches(pattern, weights, cutoff=0)
            raise Error(
                f"weight_layouts: the pattern {pattern!r} matches no weight; "
                + (f"the nearest names are {near}" if near else "the module has none")
            )
        for name in matches:
            if name not in found:
                subject = f"weight_layouts: the layout that {pattern!r} gives to {name!r}"
                shape = weights[name].shape
                layout = None if entry is None else check_layout(subject, shape, entry, mesh)
                found |= dict.fromkeys(sharers[id(weights[name])], layout)
    return {name: layout for name, layout in found.items() if layout is not None}
