"""The values of ops that have a body or several results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from suffuse.importer.ir.value import Value
from suffuse.support.syntax import spell_attributes


class Body(NamedTuple):
    arguments: Sequence[Value]
    yields: Sequence[Value]


@dataclass(eq=False)
class Compound(Value):
    """The op itself. Its operands are all that it needs: `inputs`, functions, and its bodies."""

    inputs: Sequence[Value] = ()
    results: Sequence[Value] = ()
    bodies: Sequence[Body] = ()


@dataclass(eq=False)
class Result(Value):
    """One result of its only operand."""

    index: int = 0


@dataclass(eq=False)
class Times(Result):
    """The times of a loop, which are no tensor."""

    @property
    def type(self) -> str:
        return "!sampler.times"


@dataclass(eq=False)
class Argument(Value):
    """What is made after it, up to the op that it belongs to, is in that op's body."""


@dataclass(eq=False)
class Opening(Argument):
    """Stands for the arguments of a body that has none."""


@dataclass(eq=False)
class Function(Compound):
    """It stands outside the entry function, so its body is not among its operands."""


def emit_compound(
    name: str,
    inputs: Sequence[Value],
    like: Sequence[Value],
    *bodies: Body,
) -> Sequence[Value]:
    """Gives the results, which have the types of `like`."""
    inside = (value for body in bodies for values in body for value in values)
    op = Compound((), torch.int32, name, (*inputs, *inside), spell_attributes({}, inputs))
    op.inputs, op.bodies = inputs, bodies
    op.results = [Result(x.shape, x.dtype, operands=(op,), index=i) for i, x in enumerate(like)]
    return op.results
