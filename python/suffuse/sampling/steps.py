"""Where a loop is, for the functions that it calls."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from suffuse.sampling.running import require_tracing
from suffuse.support.tensors import TensorType
from suffuse.tracing.emitting import emit


@dataclass(frozen=True)
class Step:
    """`index` counts from 0 to before `count`, the number of steps. Both are int64 tensors."""

    index: Tensor
    count: Tensor
    # For the functions of guidance: what the model is given, with a number for each sample.
    time: Tensor | None = None
    # A sampler's `extras`.
    extras: Mapping[str, Any] = field(default_factory=dict)


def current_step() -> Step:
    """For a model or a solver, inside a compiled loop."""
    require_tracing("current_step")
    return Step(*emit("sampler.step", [], [TensorType(torch.int64, ())] * 2))  # type: ignore[arg-type]
