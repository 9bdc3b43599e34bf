"""The values of one call, by the names that the parts of a plan have for them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from suffuse.importer.parts import EagerPart, Read
from suffuse.support.tensors import as_whole
from suffuse.tracing.state import Slot

# The input that holds all numbers which change from call to call.
NUMBERS = "changing_numbers"


class Registers(dict[Any, Any]):
    """A leaf of the arguments goes by its index, and what the module has by its path."""

    def __init__(self, leaves: list[Any], slots: Mapping[str, Slot]) -> None:
        super().__init__(enumerate(leaves))
        self._slots = slots

    def __missing__(self, path: str) -> Any:
        return self._slots[path].value

    def load_inputs(self, inputs: Mapping[str, Any], numbers: list[Any]) -> None:
        for port, register in inputs.items():
            self[port] = self[register]
        if numbers:
            values = [self[register] for register in numbers]
            self[NUMBERS] = torch.tensor(values, dtype=torch.float64, device="cpu")

    def read(self, read: Read, keeps_shards: bool = False) -> Any:
        """PyTorch's ops get a DTensor whole, since their other operands are plain."""
        tensor: Tensor = self[read.register]
        if not keeps_shards or read.is_item or read.dtype not in (None, tensor.dtype):
            tensor = as_whole(tensor)
        if read.dtype and read.dtype != tensor.dtype:
            if read.dtype.is_complex:
                tensor = torch.view_as_complex(tensor)
            tensor = tensor.to(read.dtype)
        return tensor.item() if read.is_item else tensor

    def run(self, part: EagerPart) -> None:
        """An op of PyTorch's."""
        args, kwargs = tree_map_only(Read, self.read, part.call)
        self.update(zip(part.results, tree_leaves(part.target(*args, **kwargs)), strict=True))
