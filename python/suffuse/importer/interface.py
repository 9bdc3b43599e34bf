"""What goes into the importer and what comes out."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class InputSpec:
    """One tensor among the module's inputs."""

    name: str
    # For each dimension, the mesh axes that split it. None lets the compiler choose.
    layout: tuple[tuple[str, ...], ...] | None = None


@dataclass(frozen=True)
class ResultOutput:
    """An output that the program computes."""

    index: int
    # A complex result is real in the IR, with a last dimension of 2 as from `view_as_real`.
    dtype: torch.dtype


@dataclass(frozen=True)
class ConstantOutput:
    """An output known without running: None, a number, a string or a tensor with no elements."""

    value: object


@dataclass(frozen=True)
class Imported:
    """A module as IR. Complex inputs and weights are real there, as from `view_as_real`."""

    text: str
    # The tensor of each `graph.weight`, by name. It may be on the meta device.
    weights: dict[str, torch.Tensor]
    # One entry for each leaf of the module's output.
    outputs: list[ResultOutput | ConstantOutput]
