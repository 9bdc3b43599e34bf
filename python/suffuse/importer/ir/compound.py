"""The values of ops that have a body or several results."""

from collections.abc import Sequence
from dataclasses import dataclass

from suffuse.importer.ir.value import Value


@dataclass(eq=False)
class Compound(Value):
    """The op itself. Its operands are all that it needs: `inputs`, functions, and its body."""

    inputs: Sequence[Value] = ()
    result_types: Sequence[str] = ()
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
