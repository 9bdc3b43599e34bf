"""Stands in the graph for the call of a submodule that runs in PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from suffuse.errors import Error
from suffuse.tracing.blocks import make_tensors


@torch.library.custom_op(
    "suffuse::call_eagerly",
    mutates_args=(),
    schema="(Tensor anchor, Tensor[] operands, int number, str types) -> Tensor[]",
)
def call_eagerly(
    anchor: Tensor, operands: Sequence[Tensor], number: int, types: str
) -> list[Tensor]:
    """`number` counts such calls in a trace, and `types` are as `describe_tensors` gives them."""
    raise Error("a graph that Suffuse has traced runs only by suffuse.parallelize")


call_eagerly.register_fake(lambda _, __, ___, types: make_tensors(types))

CALL_EAGERLY = torch.ops.suffuse.call_eagerly.default
