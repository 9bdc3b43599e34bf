"""Cuts a module into programs, at the ops that it leaves to PyTorch.

A program computes what the next such op needs, and no more. What it has computed on the way and a
later one needs as well is among its results, unless it comes from weights alone. The parts pass
tensors to each other in registers, which have names.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_map_only

from suffuse.importer.eager import EagerOp, Operand
from suffuse.importer.interface import InputSpec, Placement
from suffuse.importer.ir.printer import print_module, reachable
from suffuse.importer.ir.value import Effect, Value, full
from suffuse.importer.origin import Origin
from suffuse.importer.signature import Translation, translate_program
from suffuse.support.tensors import TensorType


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

    def list_reads(self) -> list[str]:
        return [register for register, _ in self.inputs.values()]


def _find_type(value: Value) -> TensorType:
    return TensorType(value.dtype, value.shape)


class _Cutter:
    def __init__(self, translation: Translation, placement: Placement, caller: Origin) -> None:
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
                    varying.add(value)
                    makers[value] = index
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
        text = print_module(self._placement, arguments, pinned, effects, self._caller.location)
        inputs = {spec.name: (self._registers[x], _find_type(x)) for x, spec in arguments.items()}
        self._registers |= {value: f"%{value.serial}" for value in results}
        weights = dict(self._sources.weights[x] for x in made if x in self._sources.weights)
        outputs = {self._registers[value]: _find_type(value) for value in results}
        return ProgramPart(text, inputs, outputs, weights)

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


def import_in_parts(
    exported: ExportedProgram, inputs: Sequence[InputSpec], placement: Placement, caller: Origin
) -> tuple[list[ProgramPart | EagerPart], list[Read | torch.Tensor]]:
    """Also says where each output of the graph is then. An input's register has its name."""
    translation = translate_program(exported, inputs, placement, caller, is_partial=True)
    cutter = _Cutter(translation, placement, caller)
    return cutter.cut(), [cutter.read(Operand(x, dtype)) for x, _, dtype in translation.results]
