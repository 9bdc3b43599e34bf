"""Takes the tensors out of nested values, and puts others in their place."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from torch import Tensor

from suffuse.calling import structure
from suffuse.calling.structure import Container, Node, Place, Slot, name_place
from suffuse.errors import Error
from suffuse.support.tensors import TensorType, describe

# Keys from the root, in a tuple or joined by dots.
Paths = Sequence[str | int | tuple[str | int, ...]]


def flatten(value: object, name: str) -> tuple[Node, dict[Place, Tensor]]:
    leaves: dict[Place, Tensor] = {}

    def make_slot(tensor: Tensor, place: Place) -> Slot:
        leaves[place] = tensor
        return Slot(len(leaves) - 1, TensorType.of(tensor))

    return structure.capture(value, (name,), make_slot), leaves


def unflatten(node: Node, leaves: Sequence[Any]) -> Any:
    return structure.build(node, lambda slot: leaves[cast(int, slot.port)])


def are_alike(node: Node, other: Node) -> bool:
    """Whether they differ in no more than the values of their tensors."""
    if isinstance(node, Container) and isinstance(other, Container):
        have_same_keys = node.items.keys() == other.items.keys()
        return have_same_keys and all(are_alike(v, other.items[k]) for k, v in node.items.items())
    return getattr(node, "type", node) == getattr(other, "type", other)


def _has_path(node: Node, keys: Sequence[str]) -> bool:
    if not keys:
        return True
    items = node.items.items() if isinstance(node, Container) else ()
    return any(str(key) == keys[0] and _has_path(item, keys[1:]) for key, item in items)


def find_mapped(node: Node, leaves: Mapping[Place, Tensor], unmapped: Paths) -> list[Place]:
    """The leaves that have dimensions, and lie at or below none of the paths."""
    listed = [unmapped] if isinstance(unmapped, str) else unmapped
    paths = [[str(key) for key in p] if isinstance(p, tuple) else str(p).split(".") for p in listed]
    for path in paths:
        if not _has_path(node, path):
            raise Error(f"unmapped: the path '{'.'.join(path)}' matches nothing")
    return [
        place
        for place, tensor in leaves.items()
        if tensor.ndim > 0
        and not any([str(key) for key in place[1 : len(path) + 1]] == path for path in paths)
    ]


def find_batches(leaves: Mapping[Place, Tensor], count: int) -> dict[Place, Tensor]:
    """Those that have `count` samples, each as a batch of one. A batch of one is left to share."""
    for place, leaf in leaves.items():
        if len(leaf) not in (1, count):
            raise Error(
                f"{name_place(place[1:])}: expected a batch of {count} or of 1, given "
                f"{describe(leaf)}; list it as unmapped to share it"
            )
    return {place: leaf[:, None] for place, leaf in leaves.items() if len(leaf) > 1}
