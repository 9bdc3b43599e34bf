"""The values of ops that have a body or several results."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from suffuse.importer.ir.value import Value
from suffuse.support.syntax import Segments, spell_attributes


@dataclass(eq=False)
class Compound(Value):
    """The op itself. Its operands are all that it needs: `inputs`, functions, and its body."""

    inputs: Sequence[Value] = ()
    results: Sequence[Value] = ()
    arguments: Sequence[Value] = ()
    yields: Sequence[Value] = ()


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
class Function(Compound):
    """It stands outside the entry function, so its body is not among its operands."""


def emit_compound(
    name: str,
    inputs: Segments,
    like: Sequence[Value],
    arguments: Sequence[Value] = (),
    yields: Sequence[Value] = (),
) -> Sequence[Value]:
    """Gives the results, which have the types of `like`."""
    op = Compound(
        (), torch.int32, name, (*inputs, *arguments, *yields), spell_attributes({}, inputs)
    )
    op.inputs, op.arguments, op.yields = inputs, arguments, yields
    op.results = [Result(x.shape, x.dtype, operands=(op,), index=i) for i, x in enumerate(like)]
    return op.results
