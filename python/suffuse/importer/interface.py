"""What goes into the importer and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch

from suffuse.placement.layouts import Layout
from suffuse.placement.stages import Stages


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
    # False for a mesh that is not the one which the module's constraints speak of.
    heeds_constraints: bool = True
    # By the position among the graph's outputs.
    results: Mapping[int, Layout] = field(default_factory=dict)
    # For a caller that passes shards: a gradient or a cotangent then has its value's layout.
    pins_gradients: bool = False
    # Whether a call goes on from the state that the last has left.
    state_outlives: bool = False


@dataclass(frozen=True)
class Wanted:
    """The inputs and the weights, by name, for which a backward pass is to give gradients."""

    inputs: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()


@dataclass(frozen=True)
class Backward:
    """The ports of a backward pass.

    It takes a cotangent for each of `results`, and if those are several a flag for each that says
    whether it is used. It gives the gradients of `wanted`, those of the inputs first.
    """

    results: tuple[int, ...]
    wanted: Wanted
    # For each gradient, the positions in `results` that it comes from.
    sources: tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Imported:
    """A module as IR. Complex inputs, results and weights are real there, as by `view_as_real`."""

    text: str
    # The module's own tensor for each `graph.weight`, by name. It may be complex, or meta.
    weights: dict[str, torch.Tensor]
    # For each tensor that the module returns, its result's index, or None if it has no elements.
    outputs: list[int | None]
    # For each result, the names of the inputs that it would pass gradients to.
    sources: list[list[str]]
    backward: Backward | None
