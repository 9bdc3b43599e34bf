"""What goes into the importer and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch

from suffuse.layouts import Layout
from suffuse.stages import Stages


@dataclass(frozen=True)
class InputSpec:
    """One tensor among the module's inputs."""

    name: str
    # None lets the compiler choose.
    layout: Layout | None = None


@dataclass(frozen=True)
class Placement:
    """The mesh, the weights that are pinned on it, and the stages that lie along it."""

    mesh: Mapping[str, int] = field(default_factory=dict)
    # In the mesh's row-major order. Empty means 0, 1, 2, ...
    ranks: Sequence[int] = ()
    weights: Mapping[str, Layout] = field(default_factory=dict)
    stages: Stages | None = None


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
    # The module's own tensor for each `graph.weight`, by name. It may be complex, or meta.
    weights: dict[str, torch.Tensor]
    # One entry for each leaf of the module's output.
    outputs: list[ResultOutput | ConstantOutput]
