"""Gives an exported program's inputs, weights and outputs their places in the IR."""

from collections.abc import Mapping, Sequence

import torch
from torch._ops import HigherOrderOperator
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from suffuse.errors import Error
from suffuse.importer.aliasing import find_stale_reads, find_writes_out_of_bodies
from suffuse.importer.constraints import pin
from suffuse.importer.decompose import mutates
from suffuse.importer.interface import ConstantOutput, Imported, InputSpec, Placement, ResultOutput
from suffuse.importer.ir.pair import Pair, pack, unpack
from suffuse.importer.ir.printer import print_module, quote, reachable
from suffuse.importer.ir.value import SMALL_INTEGERS, Value, emit, full
from suffuse.importer.items import Item
from suffuse.importer.origin import Origin, find_origin
from suffuse.importer.stages import StageTracker
from suffuse.importer.translate import UNTYPED, Translator, find_fault
from suffuse.layouts import Layout


def import_program(
    exported: ExportedProgram, inputs: Sequence[InputSpec], placement: Placement, caller: Origin
) -> Imported:
    """`inputs` has an entry for each tensor among the module's flattened inputs.

    `caller` is blamed for whatever has no line of the user's.
    """
    for node in find_stale_reads(exported.graph):
        raise Error(
            f"{find_origin(node, caller)}: this reads a tensor that was changed in place on the "
            "other side of suffuse.constrain; after the call, use only what it returns"
        )
    for node in find_writes_out_of_bodies(exported.graph):
        raise Error(
            f"{find_origin(node, caller)}: this changes in place a tensor from outside a loop, "
            "guidance or map, whose calls cannot keep state"
        )
    exported = _make_functional(exported)
    sources = _Sources(exported, inputs, placement.weights)
    stages = StageTracker(placement.stages.cuts if placement.stages else ())
    translator = Translator(placement.mesh, stages, caller)
    leaves = translator.translate(exported.graph_module, sources.values)
    refusals = [*sources.refusals, *_find_mutations(exported, caller), *translator.refusals]
    refusals = refusals or stages.find_faults()
    if refusals:
        count = f" for {len(refusals)} reasons" if len(refusals) > 1 else ""
        raise Error("\n  ".join([f"cannot compile the module{count}:", *refusals]))

    results: list[Value] = []
    outputs: list[ResultOutput | ConstantOutput] = []
    for leaf in leaves:
        if isinstance(leaf, Item):
            raise Error("cannot compile the module: it returns `.item()`; return the tensor")
        if not isinstance(leaf, Value | Pair):
            outputs.append(ConstantOutput(leaf))
        elif leaf.dtype in SMALL_INTEGERS:
            raise Error(f"cannot compile the module: it returns {leaf.dtype}; return torch.int32")
        elif 0 in leaf.shape:
            outputs.append(ConstantOutput(torch.empty(leaf.shape, dtype=leaf.dtype)))
        else:
            outputs.append(ResultOutput(len(results), leaf.dtype))
            results.append(pack(leaf) if isinstance(leaf, Pair) else leaf)
    if not results:
        raise Error("cannot compile the module: it returns no tensor that has elements")
    used = reachable(results, lambda _: True)
    weights = dict(sources.weights[value] for value in used if value in sources.weights)
    text = print_module(placement, sources.arguments, results, caller.location)
    return Imported(text, weights, outputs)


def _make_functional(exported: ExportedProgram) -> ExportedProgram:
    """Removes in-place ops and autocast regions. That traces again, so only if there are any."""
    nested = any(isinstance(node.target, HigherOrderOperator) for node in exported.graph.nodes)
    if not nested and not mutates(exported.graph_module):
        return exported
    try:
        with torch.no_grad():
            exported = exported.run_decompositions({})
    except Exception as error:  # Tracing may raise anything.
        raise Error(f"PyTorch cannot remove the module's in-place ops: {error}") from error
    return exported


def _find_mutations(exported: ExportedProgram, caller: Origin) -> list[str]:
    nodes = {node.name: node for node in exported.graph.nodes}
    return [
        f"{find_origin(nodes[spec.arg.name], caller)}: '{spec.target}' is changed in place, "
        "but a program cannot change its inputs, parameters or buffers"
        + "; call .eval() on the module"
        * str(spec.target).endswith("running_mean")
        for spec in exported.graph_signature.output_specs
        if spec.kind != OutputKind.USER_OUTPUT and spec.arg.name in nodes
    ]


def _find_port_fault(tensor: torch.Tensor) -> str | None:
    small = tensor.dtype in SMALL_INTEGERS
    return f"has elements of {tensor.dtype}" if small else find_fault(tensor)


def _stored_as(tensor: torch.Tensor) -> tuple[tuple[int, ...], torch.dtype]:
    return (*tensor.shape, *[2] * tensor.is_complex()), tensor.dtype.to_real()


class _Sources:
    """A value for each placeholder of the graph."""

    def __init__(
        self, exported: ExportedProgram, inputs: Sequence[InputSpec], layouts: Mapping[str, Layout]
    ) -> None:
        self.arguments: dict[Value, InputSpec] = {}
        self.weights: dict[Value, tuple[str, torch.Tensor]] = {}
        self.refusals: list[str] = []
        self.values: list[object] = []
        self._tied: dict[int, Value | Pair] = {}

        remaining = iter(inputs)
        held = {**exported.constants, **exported.state_dict}
        placeholders = exported.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, exported.graph_signature.input_specs, strict=True):
            example, name = node.meta.get("val"), str(spec.target or node.name)
            if spec.kind == InputKind.USER_INPUT:
                is_tensor = isinstance(example, torch.Tensor)
                value = self._add_argument(next(remaining), example) if is_tensor else example
            elif not isinstance(tensor := held.get(name), torch.Tensor):
                value = self._refuse(f"'{name}' is not a tensor")
            elif fault := _find_port_fault(tensor):
                value = self._refuse(f"the weight '{name}' {fault}") if node.users else UNTYPED
            elif spec.kind == InputKind.CONSTANT_TENSOR and _is_plain_number(tensor):
                value = full(tensor.shape, tensor.item(), tensor.dtype)
            else:
                value = self._add_weight(name, tensor, layouts.get(name))
            self.values.append(value)

    def _refuse(self, message: str) -> object:
        self.refusals.append(message)
        return UNTYPED

    def _add_argument(self, spec: InputSpec, example: torch.Tensor) -> object:
        if fault := _find_port_fault(example) or (example.numel() == 0 and "has no elements"):
            return self._refuse(f"the input '{spec.name}' {fault}")
        if example.is_complex() and spec.layout is not None:
            spec = InputSpec(spec.name, (*spec.layout, ()))
        value = Value(*_stored_as(example))
        self.arguments[value] = spec
        return unpack(value) if example.is_complex() else value

    def _add_weight(self, name: str, tensor: torch.Tensor, layout: Layout | None) -> Value | Pair:
        if id(tensor) not in self._tied:
            value = emit(f"graph.weight {quote(name)} : {{type}}", (), *_stored_as(tensor))
            self.weights[value] = name, tensor
            if layout is not None:
                value = pin(value, (*layout, *[()] * tensor.is_complex()))
            self._tied[id(tensor)] = unpack(value) if tensor.is_complex() else value
        return self._tied[id(tensor)]


def _is_plain_number(tensor: torch.Tensor) -> bool:
    known = type(tensor) is torch.Tensor and not tensor.is_meta
    return known and tensor.numel() == 1 and not tensor.is_complex()
