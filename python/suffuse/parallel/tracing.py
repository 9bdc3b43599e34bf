"""One attempt to trace a call, with guards, changing numbers, and the effects of the call."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from suffuse.calling.structure import Place
from suffuse.errors import Error
from suffuse.parallel.arguments import Arguments
from suffuse.parallel.eager_calls import EagerModules
from suffuse.parallel.guards import Tape
from suffuse.parallel.masks import MaskMode
from suffuse.parallel.recipes import Outcome
from suffuse.parallel.registers import NUMBERS, Registers
from suffuse.parallel.writes import WriteLog
from suffuse.support.tensors import TensorType, is_dense
from suffuse.tracing.autograd import Tracked
from suffuse.tracing.calls import autocasting, intercepting_modules
from suffuse.tracing.coverage import Coverage
from suffuse.tracing.exporting import export_function
from suffuse.tracing.numbers import Number
from suffuse.tracing.repeats import NO_STATE, Call, trace_repeatable
from suffuse.tracing.state import State
from suffuse.tracing.trees import Branch, Fixed, Leaf, Tree, open_branch, split


class _Observer:
    """Notes what a call is given, and then describes what it has made of that."""

    def __init__(self, arguments: Arguments, state: State, tape: Tape) -> None:
        self.tensors: list[Tensor] = []
        self._arguments, self._state, self._tape = arguments, state, tape
        self._contents = [open_branch(each) or {} for each in arguments.containers]
        self._versions = {index: x._version for index, x in arguments.tensors.items()}
        self._leaves: dict[int, tuple[str, Any]] = {
            id(x): ("container", i) for i, x in enumerate(arguments.containers)
        }
        for index, leaf in enumerate(arguments.leaves):
            if index not in arguments.numbers:
                self._leaves[id(leaf)] = "register", index

    def _add_output(self, tensor: Tensor) -> tuple[str, int]:
        self.tensors.append(tensor)
        return "output", len(self.tensors) - 1

    def _find_alias(self, tensor: Tensor) -> tuple[str, Any] | None:
        """The caller may write to a tensor of the module's, or to a view of an argument."""
        if path := self._tape.find_register(tensor):
            return "register", path
        for index, base in self._arguments.tensors.items():
            if tensor._base is base and tensor.dtype == base.dtype and not tensor.is_conj():
                place = tensor.shape, tensor.stride(), tensor.storage_offset()
                if all(type(x) is int for x in tree_leaves(place)):
                    return "view", (index, *place)
        return None

    def _take(self, value: Any, _: Place) -> Leaf | Fixed | None:
        if type(value) is Number:
            return Fixed(repr(number := value.fix()), number)
        if id(value) not in self._leaves and isinstance(value, Tensor) and is_dense(value):
            self._leaves[id(value)] = self._find_alias(value) or self._add_output(value)
        if id(value) in self._leaves:
            return Leaf(self._leaves[id(value)])
        path = None if type(value) is tuple else self._state.find_home(value)
        return Leaf(("register", path)) if path in self._state.slots else None

    def _split(self, value: object, name: str) -> Tree:
        return split(value, (name,), self._take, opens_objects=True)

    def describe(self, result: object) -> Outcome:
        refills: dict[int, Tree] = {}
        overwrites: dict[int, Tree] = {}
        for index, container in enumerate(self._arguments.containers):
            old, new = self._contents[index], open_branch(container) or {}
            if [*old] != [*new] or not all(map(operator.is_, old.values(), new.values())):
                items = tuple(self._split(item, "an argument") for item in new.values())
                refills[index] = Branch(type(container), tuple(new), items)
        for index, tensor in self._arguments.tensors.items():
            if tensor._version != self._versions[index]:
                overwrites[index] = Leaf(self._add_output(tensor))
        return Outcome(self._split(result, "the result"), refills, overwrites)


class Attempt:
    def __init__(
        self,
        state: State,
        arguments: Arguments,
        inputs: dict[str, Any],
        numbers: list[Any],
        eager: EagerModules,
        reads_numbers: bool,
    ) -> None:
        """`inputs` and `numbers` are as in a `Recipe`."""
        self._state, self._arguments, self._eager = state, arguments, eager
        self._inputs, self._numbers = inputs, numbers
        self.registers = Registers(arguments.leaves, state.slots)
        self.registers.load_inputs(inputs, numbers)
        self.ports = [*inputs, *[NUMBERS] * bool(numbers)]
        self.tape = Tape(self.registers, reads_numbers)
        self.log: WriteLog | None = None
        self.outcome: Outcome | None = None
        self.outputs: list[TensorType] = []

    def export(
        self,
        module: nn.Module,
        forward: Any,
        autocast: dict[str, torch.dtype],
        coverage: Coverage,
        tracked: Tracked | None,
    ) -> ExportedProgram:
        tensors = {port: self.registers[port] for port in self.ports}
        types = {port: (TensorType.of(x), x.device) for port, x in tensors.items()}
        trace = functools.partial(self._trace, forward, autocast)
        return export_function(trace, module, self._state, types, coverage, tracked)

    def _make_numbers(self, vector: Tensor) -> dict[Any, Number]:
        def make(index: int, register: Any) -> Number:
            value = self.registers[register]
            other = value + 1 if type(value) is int else value * math.e + math.pi
            number = Number(self.tape, lambda: vector[index], (value, other))
            number.register = register
            return number

        return {register: make(index, register) for index, register in enumerate(self._numbers)}

    def _put_inputs(self, state: State, values: dict[Any, Any]) -> State:
        """Those that stand for something of the module's go to its place there."""
        held = {path: value for path, value in values.items() if isinstance(path, str)}
        if not held.keys() <= state.slots.keys():
            raise Error("what changes is out of reach while tracing")
        tensors = {id(state.slots[path].value): x for path, x in held.items() if is_fake(x)}
        for path, slot in state.slots.items() if held else ():
            if (value := held.get(path, tensors.get(id(slot.value)))) is not None:
                if not slot.holder.write:
                    raise Error(f"{path} changes from call to call, and cannot be replaced")
                slot.holder.put(slot.key, value)
        return state.refresh()

    def _locate(self, value: object) -> Any:
        for index, leaf in enumerate(self._arguments.leaves):
            if leaf is value:
                return index
        if (path := self._state.find_home(value)) not in self._state.slots:
            raise Error("it is given a generator that the call has made")
        return path

    def _trace(
        self, forward: Any, autocast: dict[str, torch.dtype], state: State, fakes: Sequence[Tensor]
    ) -> list[Tensor]:
        ports = dict(zip(self.ports, fakes, strict=True))
        values: dict[Any, Any] = {at: ports[port] for port, at in self._inputs.items()}
        values |= self._make_numbers(ports[NUMBERS]) if self._numbers else {}
        state = self._put_inputs(state, values)
        held = {
            path: slot.value for path, slot in state.slots.items() if isinstance(slot.value, Tensor)
        }
        self.tape.name(ports, held)
        self.log = WriteLog(self.tape, state)
        self._eager.restart(state, self._locate)

        def call() -> Call:
            leaves = [values.get(index, leaf) for index, leaf in enumerate(self._arguments.leaves)]
            # The first copy tells this call from another, and the second may be changed in place.
            copies = {i: values[i].clone() for i in self._arguments.tensors if i in values}
            for i, x in self._arguments.tensors.items():
                is_input = i in copies
                leaves[i] = copies[i].clone() if is_input else torch.empty(x.shape, dtype=x.dtype)
            for again, first in self._arguments.aliases.items():
                leaves[again] = leaves[first]
            arguments = Arguments.of_tree(self._arguments.tree, leaves, self._arguments.names)
            observer = _Observer(arguments, state, self.tape)
            tracked = arguments.list_tracked()
            with autocasting(autocast), intercepting_modules(self._eager.intercept):
                outcome = observer.describe(forward(*arguments.args, **arguments.kwargs))
            if fault := self.tape.fault or self._eager.fault:
                raise fault
            if torch.is_grad_enabled() and arguments.list_tracked() != tracked:
                raise Error("it sets requires_grad of an argument, which the caller would miss")
            if self.outcome not in (None, outcome):
                raise Error(f"the next call gives another kind of result, but {NO_STATE}")
            self.outcome, self.outputs = outcome, list(map(TensorType.of, observer.tensors))
            return Call(list(copies.values()), observer.tensors)

        with self.tape, MaskMode(self.tape, bool(self._numbers)):
            return trace_repeatable(call, state, True, self.log.check).results
