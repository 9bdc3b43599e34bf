"""The arguments of one call."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from suffuse.calling.structure import Place, name_place
from suffuse.errors import Error
from suffuse.support.tensors import is_dense, is_dtensor, is_ordinary
from suffuse.tracing.numbers import Number, can_be_input
from suffuse.tracing.trees import Branch, Leaf, join, open_branch, split


class Arguments:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], names: list[str]) -> None:
        """`names` are those of the positions. Refuses what no program can take, by its name."""
        # The tensors, numbers and generators.
        self.leaves: list[Any] = []
        self.places: list[Place] = []
        self.tensors: dict[int, Tensor] = {}
        self.dtensors: dict[int, Tensor] = {}
        self.numbers: dict[int, int | float] = {}
        # What the call might change.
        self.containers: list[Any] = []
        # For a tensor that is passed again, where it was first.
        self.aliases: dict[int, int] = {}
        self._known: dict[int, int] = {}
        names = names + [f"args[{i}]" for i in range(len(args) - len(names))]
        self.args, self.kwargs, self.names = args, kwargs, names
        by_position = [split(x, (name,), self._take) for x, name in zip(args, names, strict=False)]
        by_name = [split(value, (name,), self._take) for name, value in kwargs.items()]
        # Without the values of its leaves.
        self.tree = Branch(tuple, (len(args), *kwargs), (*by_position, *by_name))

    def _take(self, value: Any, place: Place) -> Leaf | None:
        cls, index = type(value), len(self.leaves)
        if issubclass(cls, Tensor):
            is_plain = is_ordinary(value)
            is_placed = not is_plain and is_dtensor(value)
            if not is_dense(value) or not (is_plain or is_placed or is_fake(value)):
                return None
            # `nn.Buffer` marks its tensor.
            notes = [name for name in vars(value) if name[0] != "_" and name != "persistent"]
            if notes and not is_fake(value):
                raise Error(
                    f"'{name_place(place)}' has the attribute {notes[0]!r}, which a program cannot "
                    "take; pass that as an argument of its own"
                )
            if (first := self._known.setdefault(id(value), index)) != index:
                self.aliases[index] = first
            kind: tuple[Any, ...] = value.dtype, value.shape, value.device
            leaf = Leaf(index, (*kind, str(value.placements)) if is_placed else kind)
            self.dtensors.update({index: value} if is_placed else {})
            self.tensors[index] = value
        elif cls is Number or can_be_input(value):
            leaf, self.numbers[index] = Leaf(index, value.__class__), value
        elif cls is torch.Generator:
            leaf = Leaf(index, value.device)
        else:
            if cls is not tuple and value is not None and open_branch(value) is not None:
                self.containers.append(value)
            return None
        self.leaves.append(value)
        self.places.append(place)
        return leaf

    @staticmethod
    def of_tree(tree: Branch, leaves: list[Any], names: list[str]) -> "Arguments":
        """In new containers."""
        values, (count, *keywords) = join(tree, lambda leaf: leaves[leaf.name]), tree.keys
        return Arguments(values[:count], dict(zip(keywords, values[count:], strict=True)), names)

    def list_tracked(self) -> list[int]:
        return [index for index, tensor in self.tensors.items() if tensor.requires_grad]

    def is_same(self, other: "Arguments") -> bool:
        return self.tree == other.tree and all(map(operator.is_, self.leaves, other.leaves))
