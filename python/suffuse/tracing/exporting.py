"""Runs `torch.export` on a module, and notes how it was called."""

import inspect
import itertools
import logging
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.device_mesh import DeviceMesh
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from suffuse.calling import structure
from suffuse.calling.convention import Convention, capture_defaults, name_positions
from suffuse.calling.structure import Container, Node, Place, Slot
from suffuse.distributed.dtensors import Split, find_mesh, find_split
from suffuse.errors import Error, StateError, TraceError
from suffuse.importer import keeping_all_frames
from suffuse.support.collector import pausing_collector
from suffuse.support.meta import fake_meta_weights, make_fake
from suffuse.support.tensors import TensorType, describe, is_dtensor
from suffuse.tracing.autograd import Tracked, following_autograd
from suffuse.tracing.blocks import repeating_blocks
from suffuse.tracing.branches import tracing_branches
from suffuse.tracing.bytecode import find_uses
from suffuse.tracing.calls import (
    TakesGradients,
    autocasting,
    find_autocast,
    watching_calls,
    without_saving_hooks,
)
from suffuse.tracing.casting import widening_weights
from suffuse.tracing.coverage import Coverage
from suffuse.tracing.guards import keeping_numbers
from suffuse.tracing.nesting import flatten
from suffuse.tracing.phases import trace_phases
from suffuse.tracing.repeats import NO_STATE, Call, find_filled, recording, trace_repeatable
from suffuse.tracing.state import State
from suffuse.tracing.variables import WRITE, carrying_state
from suffuse.tracing.wrapper import Wrapper, find_model

_NAMESPACES = ("aten", "prims", "suffuse", "higher_order", "profiler")
# These print what they are about to raise.
_LOGGERS = ("torch._subclasses.fake_tensor", "torch.fx.experimental.symbolic_shapes")

# Gives the context of a call with these tensors.
Around = Callable[[Sequence[Tensor]], AbstractContextManager[Any]]

# For the trace that is under way, if there is one.
_deferred: list[dict[Hashable, Callable[[], None]]] = []


@dataclass(frozen=True)
class Example:
    """The arguments that a module is compiled for."""

    signature: inspect.Signature
    # In the caller's order, of which the first `positional` came without a name.
    arguments: dict[str, Node]
    positional: int
    devices: dict[Any, torch.device]
    # By the type of device, for those where the caller has it on.
    autocast: dict[str, torch.dtype]
    # Whether the caller has them on.
    has_gradients: bool = False
    # The inputs that require them.
    tracked: tuple[str, ...] = ()
    # Those of the inputs that are DTensors.
    splits: dict[Any, Split] = field(default_factory=dict)
    mesh: DeviceMesh | None = None


@dataclass
class Trace:
    """What a call of a module has done."""

    # With the tensors of the arguments as its inputs, and those of the result as its outputs.
    program: ExportedProgram = field(init=False)
    result: Node = field(init=False)
    # The dicts among the arguments that it has gone through in their order.
    ordered: list[Container] = field(default_factory=list)
    # The paths of the caches and logs that it has filled, which are as they were again.
    filled: list[str] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)
    # None unless it has followed autograd.
    tracked: Tracked | None = None

    @property
    def has_state(self) -> bool:
        return bool(self.program.graph.find_nodes(op="call_function", target=WRITE))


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

    devices: dict[Any, torch.device] = {}
    tracked: list[str] = []
    dtensors: dict[str, Tensor] = {}

    def make_slot(tensor: Tensor, place: Place) -> Slot:
        name = structure.name_port(place, devices)
        devices[name] = tensor.device
        tracked.extend([name] * tensor.requires_grad)
        dtensors.update({name: tensor} if is_dtensor(tensor) else {})
        return Slot(name, TensorType.of(tensor))

    values = {**dict(zip(name_positions(signature, len(args)), args, strict=False)), **kwargs}
    arguments = {name: structure.capture(v, (name,), make_slot) for name, v in values.items()}
    modes = find_autocast(), torch.is_grad_enabled()
    splits, mesh = (
        {name: find_split(x) for name, x in dtensors.items()},
        find_mesh(dtensors.values()),
    )
    return Example(
        signature, arguments, len(args), devices, *modes, tuple(sorted(tracked)), splits, mesh
    )


_LIBRARIES = Path(torch.__file__).parent, Path(__file__).parents[1]


def _locate(error: Exception) -> str:
    """The last line of the user's code that `error` passed through."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        is_ours = any(map(file.is_relative_to, _LIBRARIES))
        is_pythons = file.parent == Path(inspect.__file__).parent or file.name.startswith("<")
        if not is_ours and not is_pythons:
            return f"{frame.filename}:{frame.lineno}: "
    return ""


def _explain(error: Exception, module: nn.Module) -> TraceError:
    if isinstance(error, TraceError) and not (isinstance(error, StateError) and error.needs_line):
        return error
    cause = str(error)
    if isinstance(error, GuardOnDataDependentSymNode):
        cause = (
            "a branch or a size depends on the values of a tensor, which are not known until "
            "the program runs; use torch.where or torch.cond"
        )
    if isinstance(error, KeyError):
        cause = repr(error)
    if not isinstance(error, Error):
        cause = f"torch.export cannot trace {type(find_model(module)).__name__}: {cause}"
    kind = StateError if isinstance(error, StateError) else TraceError
    return kind("\n".join([_locate(error) + cause, *getattr(error, "__notes__", [])]))


@contextmanager
def _explaining(module: nn.Module) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _explain(error, module) from None


@contextmanager
def plainly(state: State) -> Iterator[None]:
    """For tracing and importing: without logs, the caller's modes, or a change to `state`."""
    with keeping_numbers(state), autocasting({}), pausing_collector(), ExitStack() as stack:
        stack.enter_context(without_saving_hooks())
        stack.enter_context(mock.patch.object(nn.utils.parametrize, "_cache", {}))
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        for name in _LOGGERS:
            stack.enter_context(mock.patch.object(logging.getLogger(name), "disabled", True))
        yield


def _refuse_global_hooks() -> None:
    hooks = nn.modules.module
    if hooks._global_forward_hooks or hooks._global_forward_pre_hooks:
        raise Error(
            "a forward hook is registered for all modules, and would also act on those that "
            "tracing adds; register it on the model's own modules"
        )


def after_tracing(key: Hashable, check: Callable[[], None]) -> None:
    """Puts off a check that needs real tensors. Those with equal keys are one."""
    for checks in _deferred[-1:]:
        checks[key] = check


@contextmanager
def _deferring() -> Iterator[dict[Hashable, Callable[[], None]]]:
    _deferred.append({})
    try:
        yield _deferred[-1]
    finally:
        _deferred.pop()


def list_inputs(example: Example) -> list[Slot]:
    return [slot for node in example.arguments.values() for slot in structure.find_slots(node)]


def _count_tensors(argument: object) -> Counter[int]:
    slots = State({"": argument}).slots.values()
    return Counter(id(slot.value) for slot in slots if issubclass(type(slot.value), Tensor))


def _call(module: nn.Module, example: Example, trace: Trace, tensors: Sequence[Tensor]) -> Call:
    by_port = dict(zip((slot.port for slot in list_inputs(example)), tensors, strict=True))
    values = [
        (name, structure.build(node, lambda slot: by_port[slot.port], trace.ordered.append))
        for name, node in example.arguments.items()
    ]
    held = {name: _count_tensors(value) for name, value in values}
    args = [value for _, value in values[: example.positional]]
    with autocasting(example.autocast):
        returned = module(*args, **dict(values[example.positional :]))
    for name, value in values:
        if _count_tensors(value) - held[name]:
            raise Error(f"the call stores a tensor in its argument '{name}', but {NO_STATE}")
    node, results = flatten(returned, "result")
    if vars(trace).setdefault("result", node) != node:
        raise Error(f"the next call gives another kind of result, but {NO_STATE}")
    return Call(list(tensors), list(results.values()))


@contextmanager
def _restoring(state: State) -> Iterator[None]:
    """Export leaves copies in the place of a module's lists and dicts, which others may share."""
    try:
        yield
    finally:
        state.restore()


def _copy_attributes(real: State, fake: State) -> None:
    """A fake weight lacks those that the user has set on the real one."""
    for path, tensor in real.list_tensors().items():
        own = {name: each for name, each in vars(tensor).items() if not name.startswith("_")}
        if own and path in fake.slots:
            vars(fake.slots[path].value).update(own | vars(fake.slots[path].value))


def export_function(
    function: Callable[[State, Sequence[Tensor]], list[Tensor]],
    model: nn.Module,
    state: State,
    inputs: Mapping[str, tuple[TensorType, torch.device]],
    coverage: Coverage,
    tracked: Tracked | None,
    repeats_blocks: bool = True,
) -> ExportedProgram:
    """`function` gets `state` with fake weights in it, which is afterwards as it was.

    Without `tracked` gradients are off, and if it takes any this raises `TakesGradients`.
    """
    _refuse_global_hooks()
    weight = next(itertools.chain(model.parameters(), model.buffers()), None)
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    # Only types matter. Fresh tensors keep the example's strides and aliases out of the graph.
    fakes = {
        name: make_fake(mode, type_, device if weight is None else weight.device)
        for name, (type_, device) in inputs.items()
    }
    for name in tracked.inputs if tracked else ():
        fakes[name].requires_grad_()

    def call(before: State, tensors: Sequence[Tensor]) -> list[Tensor]:
        if tracked:
            with following_autograd(model, tracked) as follower:
                results = map(follower.resolve, function(before, tensors))
                # A running average comes from what requires gradients, and has none.
                return [x if x.requires_grad else x.detach() for x in results]
        with repeating_blocks(model, before) if repeats_blocks else nullcontext():
            return function(before, tensors)

    def trace(*tensors: Tensor) -> list[Tensor]:
        before = state.refresh()
        _copy_attributes(state, before)
        # Export prints its graph if it sees some failures, so it gets to see only ours.
        with _explaining(model), recording(before):
            try:
                with watching_calls(), tracing_branches(), widening_weights(), coverage.recording():
                    return call(before, tensors)
            finally:
                before.restore()

    state = state.refresh()
    with (
        _restoring(state),
        _deferring() as checks,
        _explaining(model),
        torch.no_grad(),
        keeping_all_frames(),
        fake_meta_weights(mode, model),
    ):
        program = torch.export.export(Wrapper(trace, model), (*fakes.values(),), strict=False)
    for check in checks.values():
        check()
    for target in {node.target for node in program.graph.nodes if node.op == "call_function"}:
        # Dynamo reads the branches of such an op.
        coverage.has_gaps |= isinstance(target, HigherOrderOperator) and "wrap" not in str(target)
        coverage.has_foreign_ops |= getattr(target, "namespace", "aten") not in _NAMESPACES
    return program


def export(
    module: nn.Module,
    example: Example,
    state: State,
    around: Around | None = None,
    tracked: Tracked | None = None,
    carries_state: bool = False,
) -> Trace:
    """`state` is what `module` reaches. With `around`, every call of a block is traced.

    Unless it `carries_state`, any that a call leaves for the next raises a `StateError`, here or
    in the importer.
    """
    trace = Trace(tracked=tracked)

    def trace_calls(before: State, tensors: Sequence[Tensor]) -> list[Tensor]:
        # A second call gets tensors that can be told from the first's.
        given = itertools.chain([tensors], iter(lambda: [x.clone() for x in tensors], None))

        def call() -> Call:
            with (around or nullcontext)(own := next(given)):
                return _call(module, example, trace, own)

        # A call of one of our own wrappers starts from the state that it had here.
        is_repeated = not isinstance(module, Wrapper)
        if not carries_state:
            results = (trace_repeatable(call, before, True) if is_repeated else call()).results
        else:
            with carrying_state(before) as variables:
                if is_repeated:
                    results = trace_phases(variables, lambda: call().results, "calls")
                else:
                    results = call().results
        trace.filled = list(find_filled(before, before.refresh()))
        return results

    inputs = {str(x.port): (x.type, example.devices[x.port]) for x in list_inputs(example)}
    model, coverage = find_model(module), trace.coverage
    try:
        trace.program = export_function(
            trace_calls, model, state, inputs, coverage, tracked, not around and not carries_state
        )
    except TakesGradients:
        tracked = Tracked(is_enabled=example.has_gradients)
        return export(module, example, state, around, tracked, carries_state)
    return trace


def _find_ordered_keywords(module: nn.Module, example: Example) -> list[str]:
    """The arguments that `forward` takes as `**kwargs`, if it goes through those in order."""
    code = getattr(inspect.unwrap(module.forward), "__code__", None)
    parameters = example.signature.parameters
    rest = [name for name, each in parameters.items() if each.kind == each.VAR_KEYWORD]
    if code is None or find_uses(code).iterated.isdisjoint(rest):
        return []
    named = list(example.arguments)[example.positional :]
    return [name for name in named if name not in parameters]


def make_convention(
    module: nn.Module,
    example: Example,
    result: Node,
    ordered: Sequence[Container],
    sources: list[list[str]] | None,
) -> Convention:
    defaults = capture_defaults(example.signature)
    arguments = {
        name: structure.mark_ordered(node, ordered) for name, node in example.arguments.items()
    } | {name: node for name, node in defaults.items() if name not in example.arguments}
    optional = [name for name, default in defaults.items() if arguments[name] == default]
    positions = name_positions(example.signature, example.positional)
    positional = list(itertools.takewhile(arguments.__contains__, positions))
    keywords = _find_ordered_keywords(module, example)
    return Convention(positional, arguments, optional, result, keywords, sources)
