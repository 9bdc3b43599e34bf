"""Makes sure that a module gives each example the same, alone or in its batch.

Micro-batches run what was traced for one example. So the module is also traced for the whole batch.
It must make the same calls there, but for sizes, and the compiler must find that no op of them
brings two examples together.
"""

from collections.abc import Collection
from dataclasses import replace
from itertools import zip_longest

import numpy as np
from torch import nn

from suffuse import _native, importer, structure
from suffuse.errors import Error, TraceError, tidying_diagnostics
from suffuse.exporting import Example, export, list_inputs, plainly
from suffuse.structure import Slot
from suffuse.tracing.calls import TorchCall
from suffuse.tracing.state import summarise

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
# Their integers are sizes if the tensor grows with the batch, and otherwise pick rows of a table.
_CUTTING = ("__getitem__", "__setitem__", "narrow", "split", "split_with_sizes")


def _outline(value: object, has_sizes: bool, has_lists_of_sizes: bool) -> object:
    """What must be the same in both traces."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        items = [_outline(each, has_sizes or has_lists_of_sizes, False) for each in value]
        # Such as one copy for each example.
        return items[:1] if all(each == items[0] for each in items) else items
    return "a size" if has_sizes and type(value) in (int, slice) else summarise(value)


def _are_alike(one: TorchCall, whole: TorchCall) -> bool:
    has_sizes = one.name in _SHAPING or (one.name in _CUTTING and one.shape != whole.shape)

    def outline(call: TorchCall) -> object:
        args, kwargs = call.arguments
        values = [*args, *(kwargs or {}).values()]
        return call.line, call.name, [_outline(v, has_sizes, call.name in _FILLING) for v in values]

    # The compiler cannot see that a tensor of ones, which is then summed, had the batch's size.
    ends_batch = one.shape != whole.shape and one.result_shape == whole.result_shape
    return outline(one) == outline(whole) and (one.name.startswith("new") or not ends_batch)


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
    placement = importer.Placement({"batch": min(count, _MOST_RANKS)}, heeds_constraints=False)
    inputs, caller = list(map(place, slots)), importer.find_caller()
    calls: tuple[list[TorchCall], list[TorchCall]] = [], []
    try:
        with plainly(module):
            export(module, replace(example, arguments=single), calls[0])
            whole = export(module, example, calls[1]).program
            text = importer.import_program(whole, inputs, placement, caller).text
    except TraceError:
        # It is written for one example, so there is no other meaning to differ from.
        return
    for one, each in zip_longest(*calls):
        if one is None or each is None or not _are_alike(one, each):
            raise Error(f"{(each or one).line}: this depends on the size of the batch, {_ADVICE}")
    try:
        with tidying_diagnostics():
            _native.check_batch(text)
    except Error as error:
        first, *rest = str(error).splitlines()
        raise Error("\n".join([f"{first}, {_ADVICE}", *rest])) from None
