"""From a module to a program."""

import functools
import itertools
import json
import math
import weakref
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

from suffuse import caching, importer, toolchain
from suffuse.calling import structure
from suffuse.calling.convention import Convention
from suffuse.calling.ports import Ports
from suffuse.calling.progress import announcing
from suffuse.distributed.dtensors import check_members
from suffuse.distributed.launchers import find_job, find_world
from suffuse.distributed.wrappers import as_plain
from suffuse.errors import Error, StateError, blaming
from suffuse.importer.origin import Origin
from suffuse.placement.layouts import (
    Layout,
    check_mesh,
    check_ranks,
    find_layouts,
    find_out_layouts,
    find_weight_layouts,
)
from suffuse.placement.options import (
    Options,
    check_links,
    check_memory_limit,
    check_precision,
    check_quantize,
    check_switch,
)
from suffuse.placement.splits import pin_inputs, pin_results
from suffuse.placement.stages import Stages, check_stages, checking_boundaries
from suffuse.program import Program, Source
from suffuse.sessions import Resources, Session, find_session
from suffuse.support.checks import check_devices, check_threads, check_word
from suffuse.support.collector import pausing_collector
from suffuse.support.digests import digest
from suffuse.tracing.autograd import Tracked
from suffuse.tracing.batching import in_micro_batches
from suffuse.tracing.coverage import Coverage, load_functions, store_functions
from suffuse.tracing.exporting import (
    Example,
    capture_example,
    export,
    list_inputs,
    make_convention,
    plainly,
)
from suffuse.tracing.fingerprints import Fingerprint
from suffuse.tracing.guards import Guards
from suffuse.tracing.mixing import check_micro_batches
from suffuse.tracing.state import State
from suffuse.tracing.wrapper import Wrapper, find_model, find_roots
from suffuse.weights.locating import list_paths, locate, resolve
from suffuse.weights.quantized import Quantization, list_quantized
from suffuse.weights.values import Weights, find_parameters


@dataclass(frozen=True)
class _Request:
    """All that tracing depends on, besides the module."""

    example: Example
    layouts: Mapping[Any, Layout]
    out_layouts: object
    placement: importer.Placement
    caller: Origin
    tracked: Tracked | None = None
    # For each output of an earlier program, a layout that has its cuts.
    kept_layouts: Sequence[Layout] = ()


@dataclass(frozen=True)
class _Capture:
    text: str
    # Tensors, or in the cache their locations.
    weights: dict[str, Any]
    convention: Convention
    filled: list[str]
    backward: importer.Backward | None
    # Its text then depends on the values that the state starts from.
    has_state: bool


def _capture(request: _Request, module: nn.Module, state: State) -> tuple[_Capture, Coverage]:
    try:
        return _trace_and_import(request, module, state, carries_state=False)
    except StateError as error:
        refusal = error
    # No gradient passes from one call to an earlier one.
    if not request.tracked:
        capture, coverage = _trace_and_import(request, module, state, carries_state=True)
        if capture.has_state:
            return capture, coverage
    raise refusal


def _trace_and_import(
    request: _Request, module: nn.Module, state: State, carries_state: bool
) -> tuple[_Capture, Coverage]:
    example, placement = request.example, request.placement
    traced = in_micro_batches(module, example, request.layouts, placement.stages)
    ports = [str(slot.port) for slot in list_inputs(example)]
    inputs = [importer.InputSpec(name, request.layouts.get(name)) for name in ports]
    with plainly(state):
        with checking_boundaries(placement.stages, module):
            trace = export(traced, example, state, None, request.tracked, carries_state)
        with blaming(request.caller):
            results = find_out_layouts(request.out_layouts, trace.result, placement.mesh)
        results = pin_results(
            example.arguments, example.splits, trace.result, results, placement.mesh
        )
        slots = [slot for slot in structure.find_slots(trace.result) if 0 not in slot.type.shape]
        for slot, layout in zip(slots, request.kept_layouts, strict=False):
            results.setdefault(slot.port, layout[: len(slot.type.shape)])
        placement = replace(
            placement, results=results, state_outlives=not isinstance(module, Wrapper)
        )
        tracked = trace.tracked.inputs if trace.tracked else None
        imported = importer.import_program(
            trace.program, inputs, placement, request.caller, tracked
        )
    outputs: dict[object, int | None] = dict(enumerate(imported.outputs))
    result = structure.map_slots(trace.result, lambda slot: replace(slot, port=outputs[slot.port]))
    convention = make_convention(module, example, result, trace.ordered, imported.sources)
    capture = _Capture(
        imported.text,
        imported.weights,
        convention,
        trace.filled,
        imported.backward,
        trace.has_state,
    )
    return capture, trace.coverage


def _find_key(request: _Request, state: State) -> str | None:
    example, own = request.example, Fingerprint(state)
    containers = structure.find_containers(example.arguments.values())
    classes = Fingerprint(
        State({"classes": [each.cls for each in containers]}, None, state.functions)
    )
    if not own.is_portable or not classes.is_portable:
        return None
    return digest(
        *(own.structure, own.values, classes.structure, classes.values, torch.get_default_dtype()),
        *(example.arguments, example.positional, example.devices, example.autocast),
        *(request.layouts, request.out_layouts, request.placement, request.caller),
        *(example.has_gradients, request.tracked, example.splits, request.kept_layouts),
    )


def _capture_once(request: _Request, module: nn.Module) -> tuple[_Capture, State]:
    """From the cache, if the state shows all that the module depends on."""
    roots = find_roots(module)
    if not caching.is_enabled() or isinstance(module, Wrapper) or request.placement.stages:
        return _capture(request, module, state := State(roots))[0], state.refresh()
    state = State(roots, None, load_functions(module))
    if (key := _find_key(request, state)) and (cached := caching.load(key)):
        return replace(cached, weights=resolve(cached.weights, state)), state
    capture, coverage = _capture(request, module, whole := State(roots))
    locations, state = (
        locate(capture.weights, module, whole),
        state.follow(coverage.add_to(state.functions)),
    )
    if not state.agrees_with(whole, list_paths(locations)):
        state = state.follow(state.functions.widen_to_all())
    is_storable = not (coverage.has_foreign_ops or coverage.oddity or capture.has_state)
    if is_storable and (key := _find_key(request, state)):
        store_functions(module, state.functions)
        caching.store(key, replace(capture, weights=locations))
    return capture, state


def _retrace(text: str, request: _Request, module: nn.Module) -> Mapping[str, Tensor] | None:
    try:
        capture, _ = _capture(request, module, State(find_roots(module)))
    except Error:
        return None
    return capture.weights if capture.text == text else None


def _keep_ports(request: _Request, ports: Ports) -> _Request:
    """For a program that takes and gives the same shards as one that has these ports."""
    mesh, ranks = request.placement.mesh, request.placement.ranks
    layouts = {
        slot.port: ports.inputs[str(slot.port)].find_layout(mesh, ranks)[: len(slot.type.shape)]
        for slot in list_inputs(request.example)
    }
    return replace(
        request,
        layouts={**layouts, **request.layouts},
        placement=replace(request.placement, pins_gradients=True),
        kept_layouts=[port.find_layout(mesh, ranks) for port in ports.outputs],
    )


class _Differentiator:
    """Compiles a module again, with a backward pass."""

    def __init__(
        self,
        request: _Request,
        module: nn.Module,
        text: str,
        options: Options,
        session: Session,
        quantized: Mapping[str, Quantization],
    ) -> None:
        self._quantized = quantized
        self._request, self._text, self._options, self._session = request, text, options, session
        # No one else keeps a wrapper alive, and only weights are dear to keep.
        is_kept = isinstance(module, Wrapper) or not module.state_dict()
        self._module = (lambda: module) if is_kept else weakref.ref(module)
        # By the inputs that get gradients, and by whether the ports are kept. These serve once the
        # module is gone or changed.
        self._captures: dict[tuple[tuple[str, ...], bool], tuple[_Capture, Weights]] = {}

    def capture(self, module: nn.Module, tracked: tuple[str, ...], ports: Ports | None) -> None:
        if self._request.placement.stages:
            raise Error("no gradient passes between the stages of a pipeline")
        request = _keep_ports(self._request, ports) if ports else self._request
        capture, _ = _capture_once(replace(request, tracked=Tracked(tracked)), module)
        target, copies = self._session.resources.target, self._session.copies
        weights = Weights.of_module(
            find_model(module), capture.weights, target, copies, self._quantized
        )
        self._captures[tracked, bool(ports)] = replace(capture, weights={}), weights

    def __call__(self, tracked: tuple[str, ...], ports: Ports | None) -> Program:
        module = None if (tracked, bool(ports)) in self._captures else self._module()
        plain = nullcontext() if module is None else as_plain(find_model(module))
        with toolchain.COMPILER_TURN, pausing_collector(), plain:
            if module is not None and _capture_once(self._request, module)[0].text == self._text:
                self.capture(module, tracked, ports)
            serving = [each for each in self._captures if set(tracked) <= set(each[0])]
            if not serving:
                raise Error(
                    "the module is gone or has changed; keep it, or compile it with an example "
                    "that requires gradients"
                )
            best = min(serving, key=lambda each: (each[1] != bool(ports), len(each[0])))
            capture, weights = self._captures[best]
            compiled = toolchain.compile(capture.text, self._options)
        source = Source(capture.text, self._options, backward=capture.backward)
        return Program(*compiled, capture.convention, weights, self._session, source)


def compile(
    module: nn.Module,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    mesh: Mapping[str, int] | DeviceMesh | None = None,
    layouts: Sequence[Any] | Mapping[str, Any] | Literal["auto"] | None = None,
    out_layouts: Sequence[Any] | Mapping[str, Any] | None = None,
    weight_layouts: Mapping[str, Any] | None = None,
    stages: Stages | None = None,
    ranks: Sequence[int] | None = None,
    memory_limit: int | str | None = None,
    links: Mapping[str, Mapping[str, float | str]] | None = None,
    target: str = "cpu",
    precision: Literal["f32", "tf32", "fp8", "int8"] = "f32",
    quantize: Literal["int8", "fp8", "fp8_e5m2"] | None = None,
    exact: bool = False,
    threads: int | None = None,
    strict: bool = False,
    devices: Sequence[int] | None = None,
) -> Program:
    """Compiles `module(*args, **kwargs)` for tensors of these shapes and types.

    `mesh` gives each axis its size, or is a `DeviceMesh`. Without it, it is that of the arguments
    that are DTensors, or else there is one rank. `ranks` fills it in row-major order.

    `layouts` has one entry for each argument: None lets the compiler choose, and otherwise
    each dimension has None, an axis name or a tuple of them. With "auto" it picks the split itself.
    `out_layouts` has one for each result; by default, one that is shaped like a split argument is
    split like it. `weight_layouts` maps patterns of weights' names to layouts. `memory_limit` is
    for each rank, in bytes or such as "24 GiB". `links` gives axes a "latency" and a "bandwidth".
    `strict` refuses any reshard that `suffuse.constrain` does not ask for. `stages` cuts it into a
    pipeline.

    `target` is "cpu", "cuda" for this machine's GPU, or such as "cuda:sm_90". `precision="tf32"`
    puts f32 products on a GPU's tensor cores. `quantize` keeps the weights of large products in 8
    bits, and with the same word as `precision` their matmuls are in that too. With `exact`, results
    have the same bits on any mesh and at any batch size. `threads` counts those of each rank, and
    `devices` lists the GPUs that the ranks take in turn. The programs of a module keep one copy of
    its weights between them.
    """
    target, threads = check_word("target", target), check_threads(threads)
    example = capture_example(module, args, {} if kwargs is None else kwargs)
    if "seed" in (kwargs or ()):
        raise Error("kwargs: 'seed' is the program's own keyword; pass the module's by position")
    caller = importer.find_caller()
    with blaming(caller):
        mesh = example.mesh if mesh is None else mesh
        job, sizes = find_job(mesh), check_mesh(mesh)
        rank_count = math.prod(sizes.values())
        if example.mesh is not None:
            check_members(example.mesh, job or find_world(), rank_count, sizes)
        is_auto = isinstance(layouts, str) and layouts == "auto"
        pinned = None if is_auto else layouts
        found = find_layouts(pinned, example.arguments, example.positional, sizes)
        found = pin_inputs(example.arguments, example.splits, found, sizes)
        by_weight = find_weight_layouts(weight_layouts, module, sizes)
        stages = check_stages(stages, module, sizes)
        order = check_ranks(ranks, sizes, is_placed=job is not None)
        placement = importer.Placement(
            sizes, order, by_weight, stages, pins_gradients=bool(example.splits)
        )
        options = Options(
            target,
            check_switch("strict", strict),
            is_auto,
            check_memory_limit(memory_limit),
            check_links(links, sizes),
            check_precision(precision),
            check_switch("exact", exact),
            quantize=check_quantize(quantize, precision),
        )
    gpus = check_devices(devices)
    if gpus and not target.startswith("cuda"):
        raise Error(f"devices: expected None, as the target is {target!r}, given {gpus}")
    request, model = _Request(example, found, out_layouts, placement, caller), find_model(module)
    own = [device.index for device in example.devices.values() if device.type == "cuda"][:1]
    if not gpus and target.startswith("cuda") and rank_count == 1:
        gpus = own
    gpu = next(
        itertools.chain(own, (x.device.index for x in model.parameters() if x.is_cuda)), None
    )
    shapes = [slot.type.shape for slot in list_inputs(example)]
    with (
        toolchain.COMPILER_TURN,
        pausing_collector(),
        announcing(type(model).__name__, shapes),
        as_plain(model, needs_values=True),
    ):
        capture, state = _capture_once(request, module)
        check_micro_batches(module, example, stages)
        options = options.quantizing(find_parameters(model, capture.weights))
        compiled = toolchain.compile(capture.text, options)
        quantized = list_quantized(json.loads(compiled[1]))
        resources = Resources(target.partition(":")[0], threads, (*gpus,), job, gpu)
        session = find_session(model, resources, rank_count)
        weights = Weights.of_module(
            model, capture.weights, resources.target, session.copies, quantized
        )
        retrace = functools.partial(_retrace, capture.text, request)
        guards = Guards(module, state, capture.filled, weights, capture.weights, retrace)
        differentiate = _Differentiator(request, module, capture.text, options, session, quantized)
        if example.has_gradients and example.tracked:
            # The call that wants them says what is wrong.
            with suppress(Error):
                differentiate.capture(module, example.tracked, None)
    source = Source(capture.text, options, guards, differentiate=differentiate)
    return Program(*compiled, capture.convention, weights, session, source)
