"""Complex tensors, which the IR holds as two real ones."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from suffuse.importer.ir.value import Shape, Value
from suffuse.importer.ir.views import select, stack


@dataclass(frozen=True)
class Pair:
    real: Value
    imag: Value

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.real.dtype.to_complex()

    def map(self, function: Callable[..., Value], *arguments: object) -> "Pair":
        """`function(part, *arguments)` for each part."""
        return Pair(function(self.real, *arguments), function(self.imag, *arguments))


def unpack(x: Value) -> Pair:
    """As `torch.view_as_complex`."""
    return Pair(select(x, x.rank - 1, 0), select(x, x.rank - 1, 1))


def pack(z: Pair) -> Value:
    """As `torch.view_as_real`."""
    return stack([z.real, z.imag], z.real.rank)
