"""Runs `torch.export` on a module, and notes how it was called."""

import inspect
import itertools
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from suffuse import structure
from suffuse.convention import Convention, capture_defaults, name_positions
from suffuse.errors import Error
from suffuse.importer import ConstantOutput, ResultOutput, keeping_all_frames
from suffuse.meta import fake_meta_weights, make_fake
from suffuse.structure import Node, Place, Slot
from suffuse.tensors import TensorType, describe


@dataclass(frozen=True)
class Example:
    """The arguments that a module is compiled for."""

    signature: inspect.Signature
    # In the caller's order, of which the first `positional` came without a name.
    arguments: dict[str, Node]
    positional: int
    devices: dict[Any, torch.device]


class Wrapper(nn.Module):
    """A function that calls `model`, with the model's weights under their own names."""

    function: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], model: object = None) -> None:
        super().__init__()
        attributes = vars(model) if isinstance(model, nn.Module) else {}

        def call(*args: Any, **kwargs: Any) -> Any:
            # Export undoes what tracing sets on the modules that it knows, but not on this one.
            before = dict(attributes)
            try:
                return function(*args, **kwargs)
            finally:
                attributes.clear()
                attributes.update(before)

        self.__dict__["function"] = call
        if isinstance(model, nn.Module):
            for table in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
                self.__dict__[table] = model.__dict__[table]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def capture_example(module: object, args: object, kwargs: object) -> Example:
    if not isinstance(module, nn.Module):
        raise Error(f"module: expected a torch.nn.Module, given {describe(module)}")
    if not isinstance(args, tuple | list):
        raise Error(f"args: expected a tuple of the module's arguments, given {describe(args)}")
    if not isinstance(kwargs, Mapping):
        raise Error(f"kwargs: expected a dict of keyword arguments, given {describe(kwargs)}")
    signature = inspect.signature(module.forward)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise Error(
            f"{error}: expected the arguments of forward({', '.join(signature.parameters)}), "
            f"given {len(args) + len(kwargs)}"
        ) from None
    if "seed" in kwargs:
        raise Error("kwargs: 'seed' is the program's own keyword; pass the module's by position")

    devices: dict[Any, torch.device] = {}

    def make_slot(tensor: Tensor, place: Place) -> Slot:
        name = re.sub(r"\W+", "_", "_".join(map(str, place)).replace("]", ""))
        while name in devices:
            name += "_"
        devices[name] = tensor.device
        return Slot(name, TensorType.of(tensor))

    values = {**dict(zip(name_positions(signature, len(args)), args, strict=False)), **kwargs}
    arguments = {name: structure.capture(v, (name,), make_slot) for name, v in values.items()}
    return Example(signature, arguments, len(args), devices)


def _locate(error: Exception) -> str:
    """The last line of the user's code that `error` passed through."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        is_ours = any(file.is_relative_to(Path(f).parent) for f in (torch.__file__, __file__))
        is_pythons = file.parent == Path(inspect.__file__).parent or file.name.startswith("<")
        if not is_ours and not is_pythons:
            return f"{frame.filename}:{frame.lineno}: "
    return ""


def export(module: nn.Module, example: Example) -> tuple[ExportedProgram, list[str]]:
    """Also returns the names of the inputs, in the order of the graph's placeholders."""
    weight = next(itertools.chain(module.parameters(), module.buffers()), None)
    names: dict[int, str] = {}
    mode = FakeTensorMode(allow_non_fake_inputs=True)

    # Only types matter. Fresh tensors keep the example's strides and aliases out of the graph.
    def make_tensor(slot: Slot) -> Tensor:
        device = example.devices[slot.port] if weight is None else weight.device
        tensor = make_fake(mode, slot.type.shape, slot.type.dtype, device)
        names[id(tensor)] = str(slot.port)
        return tensor

    try:
        values = [(name, structure.build(n, make_tensor)) for name, n in example.arguments.items()]
        args = tuple(value for _, value in values[: example.positional])
        # Export may put keywords in the order of the signature, so they start out in it.
        order = {name: index for index, name in enumerate(example.signature.parameters)}
        named = sorted(values[example.positional :], key=lambda x: order.get(x[0], len(order)))
        with torch.no_grad(), keeping_all_frames(), fake_meta_weights(mode, module):
            exported = torch.export.export(module, args, dict(named), strict=False)
    except Error as error:
        raise Error(f"{_locate(error)}{error}") from None
    except Exception as error:
        raise Error(
            f"{_locate(error)}torch.export cannot trace {type(module).__name__}: {error}"
        ) from error
    leaves = pytree.tree_leaves((args, dict(named)))
    return exported, [names[id(leaf)] for leaf in leaves if isinstance(leaf, Tensor)]


def make_convention(
    example: Example, exported: ExportedProgram, outputs: Sequence[ResultOutput | ConstantOutput]
) -> Convention:
    defaults = capture_defaults(example.signature)
    arguments = example.arguments | {
        n: d for n, d in defaults.items() if n not in example.arguments
    }
    optional = [name for name, default in defaults.items() if arguments[name] == default]
    positions = name_positions(example.signature, example.positional)
    positional = list(itertools.takewhile(arguments.__contains__, positions))

    # Output classes look at what they are given, so a tensor stands in for each result.
    leaves: list[object] = []
    indices: dict[int, int] = {}
    for output in outputs:
        if isinstance(output, ResultOutput):
            leaves.append(torch.empty(0, dtype=output.dtype, device="meta"))
            indices[id(leaves[-1])] = output.index
        else:
            leaves.append(output.value)
    result = structure.capture(
        pytree.tree_unflatten(leaves, exported.call_spec.out_spec),
        ("result",),
        lambda tensor, _: Slot(indices.get(id(tensor)), TensorType.of(tensor)),
    )
    return Convention(positional, arguments, optional, result)
