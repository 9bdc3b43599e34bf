"""Lets a module on the meta device be traced as if it were on the CPU.

On the meta device itself, a constant that `forward` makes beside its input would lose its value,
and one that it makes on the CPU would clash with everything else.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from suffuse.support.deferred import Deferred
from suffuse.support.tensors import TensorType, is_ordinary


def has_values(tensor: Tensor) -> bool:
    return not tensor.is_meta and not isinstance(tensor, FakeTensor | Deferred)


def can_be_weight(tensor: Tensor) -> bool:
    return is_ordinary(tensor) or isinstance(tensor, Deferred)


def make_fake(mode: FakeTensorMode, like: Tensor | TensorType, device: torch.device) -> Tensor:
    """A tensor that has no memory, and claims to be on `device` or, for meta, on the CPU."""
    with mode:
        claimed = "cpu" if device.type == "meta" else device
        return torch.empty(like.shape, dtype=like.dtype, device=claimed)


@contextmanager
def fake_meta_weights(mode: FakeTensorMode, module: nn.Module) -> Iterator[None]:
    tables: list[Any] = [t for m in module.modules() for t in (m._parameters, m._buffers, vars(m))]
    swapped = [
        (table, name, tensor)
        for table in tables
        for name, tensor in table.items()
        if isinstance(tensor, Tensor) and (tensor.is_meta or isinstance(tensor, Deferred))
    ]
    # One for each tensor, so that tied weights stay tied.
    fakes: dict[int, Tensor] = {}
    try:
        for table, name, tensor in swapped:
            fake = make_fake(mode, tensor, tensor.device)
            if isinstance(tensor, nn.Parameter):
                fake = nn.Parameter(fake, tensor.requires_grad)
            table[name] = fakes.setdefault(id(tensor), fake)
        yield
    finally:
        for table, name, tensor in swapped:
            table[name] = tensor
