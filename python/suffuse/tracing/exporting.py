"""Runs `torch.export` on a module, and notes how it was called."""

import inspect
import itertools
import logging
import re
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
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from suffuse.calling import structure
from suffuse.calling.convention import Convention, capture_defaults, name_positions
from suffuse.calling.structure import Container, Node, Place, Slot
from suffuse.errors import Error, TraceError
from suffuse.importer import Imported, keeping_all_frames
from suffuse.support.meta import fake_meta_weights, make_fake
from suffuse.support.tensors import TensorType, describe
from suffuse.tracing.bytecode import find_uses
from suffuse.tracing.calls import watching_calls
from suffuse.tracing.guards import keeping_numbers
from suffuse.tracing.nesting import flatten
from suffuse.tracing.repeats import NO_STATE, Call, find_filled, recording, trace_repeatable
from suffuse.tracing.state import State
from suffuse.tracing.wrapper import Wrapper, find_model, find_roots

AUTOCAST_DEVICES = ("cpu", "cuda")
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
    casting = filter(torch.is_autocast_enabled, AUTOCAST_DEVICES)
    autocast = {device: torch.get_autocast_dtype(device) for device in casting}
    return Example(signature, arguments, len(args), devices, autocast)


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
    if isinstance(error, TraceError):
        return error
    cause = str(error)
    if isinstance(error, GuardOnDataDependentSymNode):
        cause = (
            "a branch or a size depends on the values of a tensor, which are not known until "
            "the program runs; use torch.where or torch.cond"
        )
    if not isinstance(error, Error):
        cause = f"torch.export cannot trace {type(find_model(module)).__name__}: {cause}"
    return TraceError("\n".join([_locate(error) + cause, *getattr(error, "__notes__", [])]))


@contextmanager
def _explaining(module: nn.Module) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _explain(error, module) from None


@contextmanager
def plainly(module: nn.Module) -> Iterator[None]:
    """For tracing and importing: without logs, the caller's autocast, or a change to `module`."""
    with ExitStack() as stack:
        stack.enter_context(keeping_numbers(State(find_roots(module))))
        for name in _LOGGERS:
            stack.enter_context(mock.patch.object(logging.getLogger(name), "disabled", True))
        for device in filter(torch.is_autocast_enabled, AUTOCAST_DEVICES):
            stack.enter_context(torch.autocast(device, enabled=False))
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
    with ExitStack() as stack:
        for device, dtype in example.autocast.items():
            stack.enter_context(torch.autocast(device, dtype))
        returned = module(*args, **dict(values[example.positional :]))
    for name, value in values:
        if _count_tensors(value) - held[name]:
            raise Error(f"the call stores a tensor in its argument '{name}', but {NO_STATE}")
    node, results = flatten(returned, "result")
    if vars(trace).setdefault("result", node) != node:
        raise Error(f"the next call gives another kind of result, but {NO_STATE}")
    return Call(list(tensors), list(results.values()))


def export(module: nn.Module, example: Example, around: Around = nullcontext) -> Trace:
    """Leaves the Python state that `module` reaches as it was."""
    _refuse_global_hooks()
    model, roots, trace = find_model(module), find_roots(module), Trace()
    weight = next(itertools.chain(model.parameters(), model.buffers()), None)
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    # Only types matter. Fresh tensors keep the example's strides and aliases out of the graph.
    inputs = tuple(
        make_fake(mode, s.type, example.devices[s.port] if weight is None else weight.device)
        for s in list_inputs(example)
    )

    def trace_calls(*tensors: Tensor) -> list[Tensor]:
        # A second call gets tensors that can be told from the first's.
        given = itertools.chain([tensors], iter(lambda: [x.clone() for x in tensors], None))

        def call() -> Call:
            with around(own := next(given)):
                return _call(module, example, trace, own)

        # Export prints its graph if it sees some failures, so it gets to see only ours.
        with _explaining(module), recording(roots) as before:
            try:
                with watching_calls():
                    # A call of one of our own wrappers starts from the state that it had here.
                    is_ours = isinstance(module, Wrapper)
                    made = call() if is_ours else trace_repeatable(call, roots, is_first_kept=True)
                trace.filled = list(find_filled(before, State(roots)))
            finally:
                before.restore()
        return made.results

    with (
        _deferring() as checks,
        _explaining(module),
        torch.no_grad(),
        keeping_all_frames(),
        fake_meta_weights(mode, model),
    ):
        trace.program = torch.export.export(Wrapper(trace_calls, model), inputs, strict=False)
    for check in checks.values():
        check()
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
    module: nn.Module, example: Example, trace: Trace, imported: Imported
) -> Convention:
    defaults = capture_defaults(example.signature)
    arguments = {
        name: structure.mark_ordered(node, trace.ordered)
        for name, node in example.arguments.items()
    } | {name: node for name, node in defaults.items() if name not in example.arguments}
    optional = [name for name, default in defaults.items() if arguments[name] == default]
    positions = name_positions(example.signature, example.positional)
    positional = list(itertools.takewhile(arguments.__contains__, positions))
    ports: dict[object, int | None] = dict(enumerate(imported.outputs))
    result = structure.map_slots(trace.result, lambda slot: Slot(ports[slot.port], slot.type))
    keywords = _find_ordered_keywords(module, example)
    return Convention(positional, arguments, optional, result, keywords, imported.sources)
