"""The table of ops that the importer knows. The modules of `ops` fill it.

A lowering takes the expected result and then the op's arguments, with defaults filled in and
without those that only concern storage. Its result is cast to the expected type.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from suffuse.importer.ir.value import Shape


@dataclass(frozen=True)
class Expected:
    """What PyTorch gives for an op's first result."""

    shape: Shape
    dtype: torch.dtype


@dataclass(frozen=True)
class Entry:
    lower: Callable[..., Any]
    # Whether a complex result comes from lowering the real and the imaginary parts separately.
    by_parts: bool
    # Whether it accepts a value with no dimensions, from `.item()`, for a Python number.
    takes_items: bool
    # What it refuses, for the list of ops.
    limits: str


# By the name of an overload, such as "aten.add.Tensor".
TABLE: dict[str, Entry] = {}
# For calls with a complex argument or result.
COMPLEX_TABLE: dict[str, Entry] = {}

Lowering = TypeVar("Lowering", bound=Callable[..., Any])


def lowers(
    names: str,
    *,
    by_parts: bool = False,
    takes_items: bool = False,
    limits: str = "",
    table: dict[str, Entry] = TABLE,
) -> Callable[[Lowering], Lowering]:
    """Enters a lowering. In `names`, "abs add.Tensor,Scalar prims::iota" means four overloads."""

    def enter(lower: Lowering) -> Lowering:
        for name in names.split():
            namespace, _, rest = name.rpartition("::")
            op, _, overloads = rest.partition(".")
            for overload in (overloads or "default").split(","):
                key = f"{namespace or 'aten'}.{op}.{overload}"
                assert key not in table, f"{key} is entered twice"
                table[key] = Entry(lower, by_parts, takes_items, limits)
        return lower

    return enter
