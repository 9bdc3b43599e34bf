"""Takes the tensors out of nested values, and puts others in their place."""

from collections.abc import Sequence
from typing import Any, cast

from torch import Tensor

from suffuse import structure
from suffuse.errors import Error
from suffuse.structure import Constant, Container, Node, Place, Slot, describe_node, name_place
from suffuse.tensors import TensorType


def flatten(value: object, name: str) -> tuple[Node, dict[Place, Tensor]]:
    leaves: dict[Place, Tensor] = {}

    def make_slot(tensor: Tensor, place: Place) -> Slot:
        leaves[place] = tensor
        return Slot(len(leaves) - 1, TensorType.of(tensor))

    return structure.capture(value, (name,), make_slot), leaves


def unflatten(node: Node, leaves: Sequence[Any]) -> Any:
    return structure.build(node, lambda slot: leaves[cast(int, slot.port)])


def check_alike(node: Node, other: Node, place: Place) -> None:
    """Refuses `other` if it differs from `node` in more than the values of its tensors."""
    if isinstance(node, Container) and isinstance(other, Container):
        if node.items.keys() == other.items.keys():
            for key, item in node.items.items():
                check_alike(item, other.items[key], (*place, key))
            return
    elif getattr(node, "type", node) == getattr(other, "type", other):
        return
    wanted, given = (
        repr(each.value) if isinstance(each, Constant) else describe_node(each)
        for each in (node, other)
    )
    raise Error(f"{name_place(place)}: expected {wanted}, as in the other branch, given {given}")
