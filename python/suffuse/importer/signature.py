"""Gives an exported program's inputs, weights and outputs their places in the IR."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from suffuse.errors import Error, TraceError
from suffuse.importer.aliasing import (
    find_stale_reads,
    find_writes_out_of_bodies,
    find_writes_to_constants,
)
from suffuse.importer.constraints import pin
from suffuse.importer.functional import drop_detaches, make_functional
from suffuse.importer.gradients import find_sources
from suffuse.importer.interface import Imported, InputSpec, Placement
from suffuse.importer.ir.pair import Pair, pack, unpack
from suffuse.importer.ir.printer import print_module, reachable
from suffuse.importer.ir.value import SMALL_INTEGERS, Value, emit, full
from suffuse.importer.origin import Origin, find_origin
from suffuse.importer.repeats import check_repeats
from suffuse.importer.stages import StageTracker
from suffuse.importer.translate import UNTYPED, Translator, find_fault
from suffuse.placement.layouts import Layout
from suffuse.support.tensors import find_memory
from suffuse.tracing.repeats import NO_STATE


def import_program(
    exported: ExportedProgram, inputs: Sequence[InputSpec], placement: Placement, caller: Origin
) -> Imported:
    """`inputs` has an entry for each input of `exported`, which takes and gives only tensors.

    `caller` is blamed for whatever has no line of the user's.
    """
    drop_detaches(exported.graph_module)
    for node, fault in _find_faults(exported):
        raise TraceError(f"{find_origin(node, caller)}: {fault}")
    exported = make_functional(exported)
    mutations = _find_mutations(exported, caller)
    if not mutations:
        check_repeats(exported, caller)
    sources = _Sources(exported, inputs, placement.weights)
    stages = StageTracker(placement.stages.cuts if placement.stages else ())
    translator = Translator(placement.mesh if placement.heeds_constraints else {}, stages, caller)
    leaves = translator.translate(exported.graph_module, sources.values)
    refusals = [*sources.refusals, *mutations, *translator.refusals] or stages.find_faults()
    if refusals:
        count = f" for {len(refusals)} reasons" if len(refusals) > 1 else ""
        raise TraceError("\n  ".join([f"cannot compile the module{count}:", *refusals]))

    results: list[Value] = []
    outputs: list[int | None] = []
    for leaf in leaves:
        if leaf.dtype in SMALL_INTEGERS:
            raise Error(f"cannot compile the module: it returns {leaf.dtype}; return torch.int32")
        outputs.append(None if 0 in leaf.shape else len(results))
        if outputs[-1] is not None:
            results.append(pack(leaf) if isinstance(leaf, Pair) else leaf)
    if not results:
        raise Error("cannot compile the module: it returns no tensor that has elements")
    used = reachable([*results, *translator.effects], lambda _: True)
    weights = dict(sources.weights[value] for value in used if value in sources.weights)
    text = print_module(placement, sources.arguments, results, translator.effects, caller.location)
    by_output = zip(outputs, find_sources(exported.graph, sources.names), strict=True)
    return Imported(
        text, weights, outputs, [each for index, each in by_output if index is not None]
    )


def _find_faults(exported: ExportedProgram) -> Iterator[tuple[Node, str]]:
    """Those that making the graph functional would hide, or fail on."""
    graph, constants = exported.graph, exported.graph_signature.inputs_to_lifted_tensor_constants
    for node in graph.find_nodes(op="placeholder"):
        name = constants.get(node.name, "")
        if name.startswith("lifted_tensor") and isinstance(exported.constants[name], FakeTensor):
            for user in node.users:
                yield user, "this reads a tensor that was made in a way that tracing cannot follow"
    for node in find_stale_reads(graph):
        yield (
            node,
            (
                "this reads a tensor that was changed in place on the other side of "
                "suffuse.constrain; after the call, use only what it returns"
            ),
        )
    for node in find_writes_to_constants(graph, constants):
        yield node, f"this changes in place a tensor that outlives the call, but {NO_STATE}"
    for node in find_writes_out_of_bodies(graph):
        yield (
            node,
            (
                "this changes in place a tensor from outside a loop, guidance or map, whose calls "
                "cannot keep state"
            ),
        )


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
        self.names: dict[Node, str] = {}
        self.refusals: list[str] = []
        self.values: list[object] = []
        self._tied: dict[int, Value | Pair] = {}

        remaining = iter(inputs)
        held = {**exported.constants, **exported.state_dict}
        updated = {find_memory(tensor) for tensor in exported.state_dict.values()}
        placeholders = exported.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, exported.graph_signature.input_specs, strict=True):
            example, name = node.meta.get("val"), str(spec.target or node.name)
            if spec.kind == InputKind.USER_INPUT:
                given = next(remaining)
                value, self.names[node] = self._add_argument(given, example), given.name
            elif not isinstance(tensor := held.get(name), torch.Tensor):
                value = self._refuse(f"'{name}' is not a tensor")
            elif fault := _find_port_fault(tensor):
                value = self._refuse(f"the weight '{name}' {fault}") if node.users else UNTYPED
            elif spec.kind == InputKind.CONSTANT_TENSOR and _is_plain_number(tensor, updated):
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
            value = emit("graph.weight", (), *_stored_as(tensor), name=name)
            self.weights[value] = name, tensor
            if layout is not None:
                value = pin(value, (*layout, *[()] * tensor.is_complex()))
            self._tied[id(tensor)] = unpack(value) if tensor.is_complex() else value
        return self._tied[id(tensor)]


def _is_plain_number(tensor: torch.Tensor, updated: Collection[object]) -> bool:
    """`updated` is the memory of the weights."""
    known = type(tensor) is torch.Tensor and not tensor.is_meta
    known = known and find_memory(tensor) not in updated
    return known and tensor.numel() == 1 and not tensor.is_complex()
