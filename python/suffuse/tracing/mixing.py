"""Makes sure that a module gives each example the same, alone or in its batch.

Micro-batches run what was traced for one example. So the module is also traced for the whole batch.
It must make the same calls there, but for sizes, and the compiler must find that no op of them
brings two examples together.
"""

import inspect
import math
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from traceback import walk_stack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from suffuse import importer, toolchain
from suffuse.calling import structure
from suffuse.calling.structure import Slot
from suffuse.errors import CompileError, Error, TraceError, blaming
from suffuse.placement.stages import Stages
from suffuse.support.tensors import TensorType
from suffuse.tracing.batching import find_batched_inputs
from suffuse.tracing.exporting import Example, export, list_inputs, plainly
from suffuse.tracing.state import State, summarise
from suffuse.tracing.wrapper import find_roots

_PYTORCH = f"{Path(torch.__file__).parent}{os.sep}"
_SUFFUSE = f"{Path(__file__).parents[1]}{os.sep}"
_ADVICE = (
    "so it cannot run in micro-batches; list an input that is no batch as unmapped, or use "
    "suffuse.map for a function of one example"
)
# More ranks would take longer, and find nothing more.
_MOST_RANKS = 64
# Their integers are sizes, or else numbers of groups.
_SHAPING = (
    *("broadcast_to", "expand", "repeat", "repeat_interleave", "reshape", "tile", "unflatten"),
    *("view", "empty", "new_empty", "new_ones", "new_zeros", "ones", "zeros", "rand", "randn"),
    *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
)
# Their lists are sizes, and their number is a value.
_FILLING = ("full", "new_full", "randint")
# Their integers are sizes along a dimension that grows with the batch, and otherwise places.
_INDEXING = ("__getitem__", "__setitem__")
_DIM_POSITIONS = {"narrow": 1, "split": 2, "split_with_sizes": 2}


@dataclass(frozen=True)
class _TorchCall:
    line: str
    name: str
    # With its type for each tensor.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # That of the first tensor among them, and that of the first in the result.
    shape: tuple[int, ...]
    result_shape: tuple[int, ...]


def _find_line() -> str | None:
    """None for a call of Suffuse's own."""
    for frame, line in walk_stack(inspect.currentframe()):
        file = frame.f_code.co_filename
        if not file.startswith((_PYTORCH, __file__)):
            return None if file.startswith(_SUFFUSE) else f"{file}:{line}"
    return None


def _find_shape(value: object) -> tuple[int, ...] | None:
    return next((TensorType.of(x).shape for x in tree_leaves(value) if isinstance(x, Tensor)), None)


def _find_grown(one: Sequence[int], whole: Sequence[int]) -> list[int]:
    if len(one) != len(whole):
        return []
    return [dim for dim, extent in enumerate(whole) if extent != one[dim]]


class _Logger(TorchFunctionMode):
    """Logs the user's calls that give tensors."""

    def __init__(self, log: list[_TorchCall]) -> None:
        self.log = log

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        shape = _find_shape(args if name == "__setitem__" else result)
        if shape is None or not (line := _find_line()):
            return result
        first = _find_shape((args, kwargs)) or ()
        args, kwargs = tree_map_only(Tensor, TensorType.of, (args, kwargs or {}))
        self.log.append(_TorchCall(line, name, args, kwargs, first, shape))
        return self.revise(result)

    def revise(self, result: Any) -> Any:
        return result


class _BatchLogger(_Logger):
    """Also ties to the batch what only has its size, so that the compiler follows that too."""

    def __init__(self, log: list[_TorchCall], single: list[_TorchCall], batch: Tensor) -> None:
        super().__init__(log)
        self._single, self._batch = single, batch

    def revise(self, result: Any) -> Any:
        if len(self.log) > len(self._single) or not isinstance(result, Tensor):
            return result
        one, whole = self._single[len(self.log) - 1], self.log[-1]
        is_new = whole.name.startswith("new") or whole.name.endswith("_like")
        grown, count = _find_grown(one.result_shape, whole.result_shape), len(self._batch)
        if (is_new or one.shape == whole.shape) and [result.shape[d] for d in grown] == [count]:
            flags = self._batch.reshape(count, -1)[:, 0] != 0
            flags = flags.reshape(count, *[1] * (result.ndim - grown[0] - 1))
            return torch.where(flags, result, torch.zeros_like(result))
        return result


def _outline(value: object, has_sizes: bool, has_lists_of_sizes: bool) -> object:
    """What must be the same in both traces."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        items = [_outline(each, has_sizes or has_lists_of_sizes, False) for each in value]
        # Such as one copy for each example.
        return items[:1] if all(each == items[0] for each in items) else items
    return "a size" if has_sizes and type(value) in (int, slice) else summarise(value)


def _outline_index(index: object, rank: int, grown: list[int]) -> list[object]:
    entries = list(index) if isinstance(index, tuple) else [index]
    taken = sum(each is not None and each is not ... for each in entries)
    outlines, dim = [], 0
    for each in entries:
        outlines.append(_outline(each, dim in grown, False))
        dim += rank - taken if each is ... else each is not None
    return outlines


def _outline_call(call: _TorchCall, grown: list[int]) -> object:
    """`grown` are the dimensions of its first tensor that grow with the batch."""
    values, has_sizes = [*call.args, *call.kwargs.values()], call.name in _SHAPING
    outlines: list[object] = []
    if call.name in _INDEXING:
        outlines = _outline_index(values.pop(1), len(call.shape), grown)
    elif position := _DIM_POSITIONS.get(call.name):
        dim = call.args[position] if position < len(call.args) else call.kwargs.get("dim", 0)
        has_sizes = dim % len(call.shape) in grown
    outlines += [_outline(each, has_sizes, call.name in _FILLING) for each in values]
    return call.line, call.name, outlines


def _are_alike(one: _TorchCall, whole: _TorchCall) -> bool:
    grown = _find_grown(one.shape, whole.shape)
    # The compiler cannot see that a tensor of ones, which is then summed, had the batch's size.
    ends_batch = one.shape != whole.shape and one.result_shape == whole.result_shape
    return (
        _outline_call(one, grown) == _outline_call(whole, grown)
        and (one.name.startswith("new") or not ends_batch)
        and len(_find_grown(one.result_shape, whole.result_shape)) <= 1
    )


def check_examples_apart(module: nn.Module, example: Example, batched: Collection[object]) -> None:
    """`batched` names the inputs whose first dimension is the batch."""
    slots = list_inputs(example)
    count = next((slot.type.shape[0] for slot in slots if slot.port in batched), 1)
    if count == 1:
        return

    def shrink(slot: Slot) -> Slot:
        shape = (1, *slot.type.shape[1:]) if slot.port in batched else slot.type.shape
        return Slot(slot.port, replace(slot.type, shape=shape))

    def place(slot: Slot) -> importer.InputSpec:
        layout = (("batch",), *[()] * (len(slot.type.shape) - 1))
        return importer.InputSpec(str(slot.port), layout if slot.port in batched else None)

    single = {name: structure.map_slots(node, shrink) for name, node in example.arguments.items()}
    # No rank is left without an example.
    ranks = math.ceil(count / math.ceil(count / _MOST_RANKS))
    placement = importer.Placement({"batch": ranks}, heeds_constraints=False)
    inputs, caller = list(map(place, slots)), importer.find_caller()
    first = next(index for index, slot in enumerate(slots) if slot.port in batched)
    alone: list[_TorchCall] = []
    together: list[_TorchCall] = []
    try:
        with plainly(state := State(find_roots(module))):
            export(module, replace(example, arguments=single), state, lambda _: _Logger(alone))
            whole = export(
                module, example, state, lambda xs: _BatchLogger(together, alone, xs[first])
            )
            tracked = () if whole.tracked else None
            text = importer.import_program(whole.program, inputs, placement, caller, tracked).text
    except TraceError:
        # It is written for one example, so there is no other meaning to differ from.
        return
    for one, each in zip_longest(alone, together):
        if one is None or each is None or not _are_alike(one, each):
            raise Error(f"{(each or one).line}: this depends on the size of the batch, {_ADVICE}")
    try:
        toolchain.check_batch(text)
    except CompileError as error:
        cause, *notes = error.diagnostics
        advised = cause._replace(message=f"{cause.message}, {_ADVICE}")
        raise CompileError([advised, *notes]) from None


def check_micro_batches(module: nn.Module, example: Example, stages: Stages | None) -> None:
    if stages and stages.micro_batch:
        with blaming("stages: micro_batch"):
            check_examples_apart(module, example, find_batched_inputs(example, stages.unmapped))
