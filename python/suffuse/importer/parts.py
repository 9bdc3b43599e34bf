"""Cuts a module into programs, at the ops that it leaves to PyTorch.

A program computes what the next such op needs, and no more. What it has computed on the way and a
later one needs as well is among its results, unless it comes from weights alone. The parts pass
tensors to each other in registers, which have names.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_map_only

from suffuse.importer.backward import add_backward, find_dependence
from suffuse.importer.eager import EagerOp, Operand
from suffuse.importer.interface import Backward, InputSpec, Placement
from suffuse.importer.ir.compound import Compound
from suffuse.importer.ir.printer import print_module, reachable
from suffuse.importer.ir.value import Effect, Value, full
from suffuse.importer.origin import Origin
from suffuse.importer.signature import Translation, translate_program
from suffuse.support.tensors import TensorType
from suffuse.tracing.autograd import Tracked
from suffuse.tracing.eager_calls import CALL_EAGERLY


@dataclass(frozen=True)
class Read:
    """A register, in which a complex tensor or a small integer may be as the runtime stores it."""

    register: str
    # None takes it as it is.
    dtype: torch.dtype | None = None
    is_item: bool = False


@dataclass(frozen=True)
class EagerPart:
    target: Any
    # Its positional arguments and its keywords, with a `Read` for each tensor.
    call: Any
    # A register for each tensor of its result.
    results: list[str]
    reason: str = ""

    def list_reads(self) -> list[str]:
        return [each.register for each in tree_leaves(self.call) if isinstance(each, Read)]


@dataclass(frozen=True)
class ProgramPart:
    text: str
    # By the names of its ports, each with its register.
    inputs: dict[str, tuple[str, TensorType]]
    results: dict[str, TensorType]
    weights: dict[str, Any]
    backward: Backward | None = None

    def list_reads(self) -> list[str]:
        return [register for register, _ in self.inputs.values()]


def _find_type(value: Value) -> TensorType:
    return TensorType(value.dtype, value.shape)


class _Cutter:
    def __init__(
        self,
        translation: Translation,
        placement: Placement,
        caller: Origin,
        tracked: Tracked | None,
    ) -> None:
        self._sources, self._placement, self._caller = translation.sources, placement, caller
        self._layouts = {x: layout for x, layout, _ in translation.results if layout is not None}
        self._registers = {value: spec.name for value, spec in self._sources.arguments.items()}
        # What each program must compute, and the op that follows it.
        self._goals: list[tuple[list[Value], EagerOp | None]] = []
        effects: list[Value] = []
        for effect in translation.effects:
            if isinstance(effect, EagerOp):
                self._goals.append(([*effect.operands, *effects], effect))
                self._registers |= {each: f"%{each.serial}" for each in effect.results}
                effects = []
            else:
                effects.append(effect)
        results = [value for value, _, _ in translation.results if value.size]
        self._goals.append(([*results, *effects], None))
        roots = self._list_roots(tracked) if tracked else []
        goals = [value for goals, _ in self._goals for value in goals]
        self._dependence = find_dependence(goals, roots) if roots else defaultdict(int)

    def _list_roots(self, tracked: Tracked) -> list[Value]:
        """What may require gradients, though none of its operands does."""
        roots = [x for x, spec in self._sources.arguments.items() if spec.name in tracked.inputs]
        if tracked.has_weights:
            roots += [x for x, (_, weight) in self._sources.weights.items() if weight.requires_grad]
        calls = [op for _, op in self._goals if op is not None and op.target is CALL_EAGERLY]
        return roots + [x for op in calls for x in op.results if x.is_float]

    def _find_results(self) -> list[dict[Value, None]]:
        """Of each program."""
        given, varying = set(self._registers), set(self._registers)
        makers: dict[Value, int] = {}
        results: list[dict[Value, None]] = []
        for index, (goals, _) in enumerate(self._goals):
            results.append({})
            for value in reachable(goals, lambda x: x not in given and x not in makers):
                for operand in value.operands:
                    if makers.get(operand, index) < index:
                        results[makers[operand]][operand] = None
                if not varying.isdisjoint(value.operands):
                    # A later program cannot take the op itself, for another of its results.
                    made = [value, *(value.results if isinstance(value, Compound) else ())]
                    varying.update(made)
                    makers.update(dict.fromkeys(made, index))
            for value in goals:
                if value not in given and not isinstance(value, Effect):
                    results[makers.setdefault(value, index)][value] = None
        return results

    def _write(self, results: Sequence[Value], effects: Sequence[Effect]) -> ProgramPart:
        # A program must give something, even if it is there only to check.
        results = results or [full((), 0, torch.int32)]
        made = reachable([*results, *effects], lambda value: value not in self._registers)
        read = {x for value in made for x in value.operands if x in self._registers}
        arguments = {
            value: self._sources.arguments.get(value, InputSpec(f"earlier_part_{index}"))
            for index, value in enumerate(sorted(read, key=lambda value: value.serial))
        }
        pinned = [(value, self._layouts.get(value)) for value in results]
        held = {x: self._sources.weights[x] for x in made if x in self._sources.weights}
        backward, call = add_backward(
            results,
            {x: spec.name for x, spec in arguments.items() if self._dependence[x]},
            {x: name for x, (name, _) in held.items() if self._dependence[x]},
        )
        location = self._caller.location
        text = print_module(self._placement, arguments, pinned, effects, location, call)
        inputs = {spec.name: (self._registers[x], _find_type(x)) for x, spec in arguments.items()}
        self._registers |= {value: f"%{value.serial}" for value in results}
        outputs = {self._registers[value]: _find_type(value) for value in results}
        return ProgramPart(text, inputs, outputs, dict(held.values()), backward)

    def read(self, operand: Operand) -> Any:
        value, dtype = operand.value, operand.dtype
        if not value.size:
            return torch.empty(value.shape[: value.rank - dtype.is_complex], dtype=dtype)
        return Read(self._registers[value], dtype, operand.is_item)

    def cut(self) -> list[ProgramPart | EagerPart]:
        parts: list[ProgramPart | EagerPart] = []
        for (goals, op), results in zip(self._goals, self._find_results(), strict=True):
            effects = [each for each in goals if isinstance(each, Effect)]
            if results or effects:
                parts.append(self._write(list(results), effects))
            if op is not None:
                call = tree_map_only(Operand, self.read, op.call)
                registers = [self._registers[each] for each in op.results]
                parts.append(EagerPart(op.target, call, registers, op.reason))
        return parts


class Parts(NamedTuple):
    """An input's register has its name."""

    parts: list[ProgramPart | EagerPart]
    # Where each output of the graph is then, and by its name the new value of each buffer.
    outputs: list[Read | torch.Tensor]
    updates: dict[str, Read | torch.Tensor]


def import_in_parts(
    exported: ExportedProgram,
    inputs: Sequence[InputSpec],
    placement: Placement,
    caller: Origin,
    tracked: Tracked | None,
) -> Parts:
    """`tracked` is what tracing has followed autograd for, if it has."""
    translation = translate_program(
        exported, inputs, placement, caller, tracked is not None, is_partial=True
    )
    cutter = _Cutter(translation, placement, caller, tracked)
    parts, updated = cutter.cut(), translation.updated
    reads = [cutter.read(Operand(x, dtype)) for x, _, dtype in translation.results]
    count = len(reads) - len(updated)
    return Parts(parts, reads[:count], dict(zip(updated, reads[count:], strict=True)))
