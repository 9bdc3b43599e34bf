"""DTensors among the arguments of a module whose own code, or part of it, runs in PyTorch."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from suffuse.distributed.dtensors import copy_into, find_split, follow_split, from_whole
from suffuse.support.tensors import as_whole, have_same_bits, is_dtensor
from suffuse.tracing.trees import Branch, Leaf, join, open_branch

# A list may hold itself.
_MOST_LEVELS = 8


def _map_tensors(value: Any, change: Callable[[Tensor], Tensor], levels: int = _MOST_LEVELS) -> Any:
    """Keeps each container in which nothing changes."""
    if isinstance(value, Tensor):
        return change(value)
    old = (levels and open_branch(value)) or {}
    new = [_map_tensors(item, change, levels - 1) for item in old.values()]
    if all(map(operator.is_, new, old.values())):
        return value
    return join(Branch(type(value), tuple(old), tuple(map(Leaf, new))), lambda leaf: leaf.name)


def list_dtensors(value: object) -> list[Tensor]:
    found: dict[int, Tensor] = {}
    _map_tensors(value, lambda x: found.setdefault(id(x), x) if is_dtensor(x) else x)
    return list(found.values())


@contextmanager
def gathering_arguments(arguments: Any, dtensors: Sequence[Tensor]) -> Iterator[Any]:
    """Gives them with whole tensors, and passes on what is changed in place."""
    wholes = {id(x): as_whole(x) for x in dtensors}
    # A tensor of inference mode counts no writes.
    marks = [x.clone() if x.is_inference() else x._version for x in wholes.values()]
    yield _map_tensors(arguments, lambda x: wholes.get(id(x), x)) if wholes else arguments
    for tensor, whole, mark in zip(dtensors, wholes.values(), marks, strict=True):
        if not (
            have_same_bits(whole, mark) if isinstance(mark, Tensor) else whole._version == mark
        ):
            copy_into(tensor, whole)


def place_results(result: Any, dtensors: Sequence[Any]) -> Any:
    """Makes DTensors of those that are whole, as a program's would lie."""
    given = [(x.shape, find_split(x)) for x in dtensors]

    def place(tensor: Tensor) -> Tensor:
        if is_dtensor(tensor):
            return tensor
        return from_whole(tensor, dtensors[0].device_mesh, follow_split(tensor.shape, given))

    return _map_tensors(result, place) if dtensors else result
