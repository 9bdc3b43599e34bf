"""Says where a trace's weights are in the module's state, so that a later call can find them."""

import itertools
from collections.abc import Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from suffuse.support.meta import has_values
from suffuse.support.tensors import find_memory, is_dense
from suffuse.tracing.state import State

# A path, or else the tensor itself, which the traced code has made.
Location: TypeAlias = str | Tensor


def _identify(tensor: Tensor) -> object:
    place = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj()
    return (memory, place) if (memory := find_memory(tensor)) else id(tensor)


def locate(weights: Mapping[str, Tensor], model: nn.Module, state: State) -> dict[str, Location]:
    tensors = {k: x for k, x in state.list_tensors().items() if is_dense(x) and not is_lazy(x)}
    registered = dict(
        itertools.chain(
            model.named_parameters(remove_duplicate=False),
            model.named_buffers(remove_duplicate=False),
        )
    )
    by_object = {id(tensor): path for path, tensor in tensors.items()}
    # Export detaches the others, so they are known only by their memory.
    by_memory = {_identify(tensor): path for path, tensor in tensors.items()}

    def find(name: str, tensor: Tensor) -> Location:
        own = registered.get(name, tensors.get(f"self.{name}", tensor))
        if path := by_object.get(id(own)) or by_memory.get(_identify(tensor)):
            return path
        if has_values(tensor):
            return tensor.detach().clone()
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")

    return {name: find(name, tensor) for name, tensor in weights.items()}


def list_paths(locations: Mapping[str, Location]) -> list[str]:
    return [each for each in locations.values() if isinstance(each, str)]


def resolve(locations: Mapping[str, Location], state: State) -> dict[str, Any]:
    """None for a path that the state does not have."""
    return {
        name: getattr(state.slots.get(at), "value", None) if isinstance(at, str) else at
        for name, at in locations.items()
    }
