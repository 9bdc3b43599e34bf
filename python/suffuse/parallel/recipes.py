"""All that a call has to do, as plain data that another process can use."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from suffuse.calling.convention import Convention
from suffuse.importer.parts import EagerPart, ProgramPart, Read
from suffuse.parallel.eager_calls import EagerCall
from suffuse.parallel.guards import Guard
from suffuse.parallel.registers import NUMBERS
from suffuse.parallel.writes import Write
from suffuse.tracing.autograd import Tracked
from suffuse.tracing.trees import Leaf, Tree, list_nodes
from suffuse.weights.locating import list_paths


@dataclass(frozen=True)
class Outcome:
    """A leaf's name is a pair: "output", "container", "register" or "view", and which one."""

    result: Tree
    # By their indices in `Arguments`: the new contents of containers, and those of tensors.
    refills: dict[int, Tree]
    overwrites: dict[int, Tree]

    def list_leaves(self) -> list[Leaf]:
        trees = [self.result, *self.refills.values(), *self.overwrites.values()]
        return [node for tree in trees for node in list_nodes(tree) if isinstance(node, Leaf)]


@dataclass(frozen=True)
class Recipe:
    # By the name of each input, the register that it is taken from.
    inputs: dict[str, Any]
    numbers: list[Any]
    guards: list[Guard]
    # Their weights are given by their locations.
    parts: list[ProgramPart | EagerPart]
    eager_calls: list[EagerCall]
    outputs: list[Read | Tensor]
    outcome: Outcome
    writes: list[Write]
    # Whether it also serves the state that those leave.
    is_settled: bool
    # For a lone program that can be called as the module is.
    convention: Convention | None = None
    # Why its eager calls are not compiled.
    reason: str = ""
    # By register, what has changed before and could not be made an input, as `repr` gives it.
    fixed: dict[Any, str] = field(default_factory=dict)
    # As in `Arguments`. None if it does not matter which arguments are one tensor.
    aliases: dict[int, int] | None = None
    is_portable: bool = True
    # None unless tracing has followed autograd.
    tracked: Tracked | None = None
    # By the paths of buffers, where their new values are.
    updates: dict[str, Read] = field(default_factory=dict)

    def writes_numbers(self) -> bool:
        return any(at in self.numbers for write in self.writes for at in write.list_reads())

    def count_eager_parts(self) -> int:
        return sum(isinstance(part, EagerPart) for part in self.parts)

    def list_paths(self) -> list[str]:
        """Of all in the state that it names."""
        programs = [part for part in self.parts if isinstance(part, ProgramPart)]
        registers = [
            *(path for part in programs for path in list_paths(part.weights)),
            *(register for guard in self.guards for register in guard.formula.list_reads()),
            *(register for write in self.writes for register in write.list_reads()),
            *(x[0] for call in self.eager_calls for x in call.leaves if type(x) is tuple),
            *(leaf.name[1] for leaf in self.outcome.list_leaves()),
            *self.inputs.values(),
            *self.numbers,
            *self.updates,
        ]
        is_own = {*self.inputs, NUMBERS}.__contains__
        return [x for x in registers if isinstance(x, str) and not is_own(x)]
