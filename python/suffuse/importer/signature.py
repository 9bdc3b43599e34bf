"""Gives an exported program's inputs, weights and outputs their places in the IR."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node

from suffuse.errors import Error, StateError, TraceError
from suffuse.importer.aliasing import (
    find_stale_reads,
    find_writes_across_detach,
    find_writes_out_of_bodies,
    find_writes_to_constants,
)
from suffuse.importer.backward import add_backward
from suffuse.importer.blocks import expand_blocks
from suffuse.importer.constraints import pin
from suffuse.importer.detaching import detach, keep_detaches
from suffuse.importer.functional import drop_idle_ops, make_functional
from suffuse.importer.gradients import find_sources
from suffuse.importer.interface import Imported, InputSpec, Placement
from suffuse.importer.ir.pair import Pair, pack, unpack
from suffuse.importer.ir.printer import print_module, reachable
from suffuse.importer.ir.value import FLOAT8S, SMALL_INTEGERS, Effect, Value, emit, full
from suffuse.importer.origin import Origin, find_origin
from suffuse.importer.repeats import check_repeats
from suffuse.importer.stages import StageTracker
from suffuse.importer.translate import UNTYPED, Translator, find_fault
from suffuse.importer.variables import StateTable
from suffuse.placement.layouts import Layout
from suffuse.support.meta import has_values
from suffuse.support.tensors import find_memory
from suffuse.tracing.repeats import NO_STATE, REPEAT

_TRAINING_ADVICE = "; call .eval() on the module, or train it with suffuse.parallelize"


@dataclass(frozen=True)
class Translation:
    sources: "Sources"
    # For each output of the graph: its value as it is stored, its layout, and its type in PyTorch.
    results: list[tuple[Value, Layout | None, torch.dtype]]
    effects: list[Effect]
    # For each, the names of the inputs that it would pass gradients to.
    gradients: list[list[str]]
    # The buffers whose new values are the last results.
    updated: list[str]


def translate_program(
    exported: ExportedProgram,
    inputs: Sequence[InputSpec],
    placement: Placement,
    caller: Origin,
    has_gradients: bool,
    is_partial: bool = False,
) -> Translation:
    """`inputs` has an entry for each input of `exported`, which takes and gives only tensors.

    `caller` is blamed for whatever has no line of the user's. With `is_partial`, noise and the ops
    that the IR lacks are left to PyTorch, and whoever calls the program converts small integers
    and updates buffers. `has_gradients` says that tracing has followed autograd.
    """
    drop_idle_ops(exported.graph_module)
    for node, fault in _find_faults(exported):
        raise TraceError(f"{find_origin(node, caller)}: {fault}")
    for node, fault in _find_state_faults(exported):
        raise StateError(f"{find_origin(node, caller)}: {fault}")
    if has_gradients:
        for node, fault in _find_gradient_faults(exported):
            raise TraceError(f"{find_origin(node, caller)}: {fault}")
        keep_detaches(exported.graph_module)
    exported = make_functional(exported)
    updated = _find_updated_buffers(exported) if is_partial else []
    mutations = [] if updated else _find_mutations(exported, caller)
    expand_blocks(exported.graph)
    if not mutations:
        check_repeats(exported, caller)
    sources = Sources(exported, inputs, placement.weights, is_partial)
    stages = StageTracker(placement.stages.cuts if placement.stages else ())
    mesh = placement.mesh if placement.heeds_constraints else {}
    states = StateTable(exported.graph, placement.state_outlives, sources.is_zero)
    translator = Translator(mesh, stages, states, caller, is_partial, has_gradients)
    leaves = translator.translate(exported.graph_module, sources.values)
    refusals = [*sources.refusals, *mutations, *translator.refusals]
    if refusals and is_partial:
        error = TraceError(refusals[0])
        error.module = translator.refusals.get(refusals[0], "")
        raise error
    if refusals := refusals or stages.find_faults():
        count = f" for {len(refusals)} reasons" if len(refusals) > 1 else ""
        # Nothing reads the running averages of a norm in training, so they would be lost.
        is_state = mutations and not any(_TRAINING_ADVICE in each for each in mutations)
        refuse = Error if is_partial else StateError if is_state else TraceError
        raise refuse("\n  ".join([f"cannot compile the module{count}:", *refusals]))

    results = []
    # A running average takes no gradient.
    averages = [detach(x) if x.dtype.is_floating_point else x for x in leaves[: len(updated)]]
    for index, leaf in enumerate([*leaves[len(updated) :], *averages]):
        value, layout = leaf, placement.results.get(index)
        if leaf.dtype in FLOAT8S:
            raise TraceError(f"cannot compile the module: it returns {leaf.dtype}; widen that")
        if isinstance(leaf, Pair):
            value, layout = pack(leaf), None if layout is None else (*layout, ())
        results.append((value, layout, leaf.dtype))
    gradients = find_sources(exported.graph, sources.names)
    return Translation(sources, results, translator.effects, gradients, updated)


def import_program(
    exported: ExportedProgram,
    inputs: Sequence[InputSpec],
    placement: Placement,
    caller: Origin,
    tracked: Collection[str] | None = None,
) -> Imported:
    """As one program. `tracked` are the inputs that get gradients, if tracing followed autograd.

    The other arguments are those of `translate_program`.
    """
    translation = translate_program(exported, inputs, placement, caller, tracked is not None)
    results: list[tuple[Value, Layout | None]] = []
    outputs: list[int | None] = []
    for value, layout, dtype in translation.results:
        if dtype in SMALL_INTEGERS:
            raise Error(f"cannot compile the module: it returns {dtype}; return torch.int32")
        outputs.append(len(results) if value.size else None)
        if value.size:
            results.append((value, layout))
    if not results:
        raise Error("cannot compile the module: it returns no tensor that has elements")
    sources, effects = translation.sources, translation.effects
    returned = [value for value, _ in results]
    roots = {x: spec.name for x, spec in sources.arguments.items() if spec.name in (tracked or ())}
    backward, call = add_backward(returned, roots, {})
    used = reachable([*returned, *effects], lambda _: True)
    weights = dict(sources.weights[value] for value in used if value in sources.weights)
    text = print_module(placement, sources.arguments, results, effects, caller.location, call)
    by_output = zip(outputs, translation.gradients, strict=True)
    gradients = [each for index, each in by_output if index is not None]
    return Imported(text, weights, outputs, gradients, backward)


def _find_gradient_faults(exported: ExportedProgram) -> Iterator[tuple[Node, str]]:
    for module in (x for x in exported.graph_module.modules() if isinstance(x, GraphModule)):
        for node in module.graph.nodes:
            is_region = isinstance(node.target, HigherOrderOperator)
            if is_region and node.target is not torch.ops.higher_order.wrap_with_autocast:
                yield node, f"no gradient passes through {node.target.name()}"
        for node in find_writes_across_detach(module.graph):
            yield node, "this changes a tensor in place behind autograd's back; make a new one"


def _find_updated_buffers(exported: ExportedProgram) -> list[str]:
    """None if anything else is changed too, or if another tensor would show the change."""
    specs = [x for x in exported.graph_signature.output_specs if x.kind != OutputKind.USER_OUTPUT]
    if not specs or exported.graph.find_nodes(op="call_function", target=REPEAT):
        return []
    held = {**exported.constants, **exported.state_dict}
    sharers = Counter(find_memory(x) for x in held.values() if isinstance(x, torch.Tensor))
    for spec in specs:
        if spec.kind != OutputKind.BUFFER_MUTATION:
            return []
        if (memory := find_memory(held[str(spec.target)])) and sharers[memory] > 1:
            return []
    return [str(spec.target) for spec in specs]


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


def _find_state_faults(exported: ExportedProgram) -> Iterator[tuple[Node, str]]:
    graph, constants = exported.graph, exported.graph_signature.inputs_to_lifted_tensor_constants
    for node in find_writes_to_constants(graph, constants):
        yield node, f"this changes in place a tensor that outlives the call, but {NO_STATE}"
    for node in find_writes_out_of_bodies(graph):
        yield (
            node,
            (
                "this changes in place a tensor from outside a loop, guidance or map, which cannot "
                "keep state but in buffers and attributes"
            ),
        )


def _find_mutations(exported: ExportedProgram, caller: Origin) -> list[str]:
    nodes = {node.name: node for node in exported.graph.nodes}
    return [
        f"{find_origin(nodes[spec.arg.name], caller)}: '{spec.target}' is changed in place, "
        "but a program cannot change its inputs, its parameters or the buffers that it trains"
        + _TRAINING_ADVICE
        * str(spec.target).endswith("running_mean")
        for spec in exported.graph_signature.output_specs
        if spec.kind != OutputKind.USER_OUTPUT and spec.arg.name in nodes
    ]


def _find_port_fault(tensor: torch.Tensor) -> str | None:
    small = tensor.dtype in SMALL_INTEGERS
    return f"has elements of {tensor.dtype}" if small else find_fault(tensor)


def _stored_as(tensor: torch.Tensor) -> tuple[tuple[int, ...], torch.dtype]:
    return (*tensor.shape, *[2] * tensor.is_complex()), tensor.dtype.to_real()


class Sources:
    """A value for each placeholder of the graph."""

    def __init__(
        self,
        exported: ExportedProgram,
        inputs: Sequence[InputSpec],
        layouts: Mapping[str, Layout],
        takes_small_integers: bool,
    ) -> None:
        self._find_fault = find_fault if takes_small_integers else _find_port_fault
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
            elif tensor.dtype not in FLOAT8S and (fault := self._find_fault(tensor)):
                value = self._refuse(f"the weight '{name}' {fault}") if node.users else UNTYPED
            elif spec.kind == InputKind.CONSTANT_TENSOR and _is_plain_number(tensor, updated):
                value = full(tensor.shape, tensor.item(), tensor.dtype)
            else:
                value = self._add_weight(name, tensor, layouts.get(name))
            self.values.append(value)

    def is_zero(self, value: Value) -> bool:
        _, weight = self.weights.get(value, ("", None))
        return weight is not None and has_values(weight) and not weight.any()

    def _refuse(self, message: str) -> object:
        self.refusals.append(message)
        return UNTYPED

    def _add_argument(self, spec: InputSpec, example: torch.Tensor) -> object:
        if fault := self._find_fault(example) or (example.numel() == 0 and "has no elements"):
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
    return known and tensor.numel() == 1 and not tensor.is_complex() and tensor.dtype not in FLOAT8S
