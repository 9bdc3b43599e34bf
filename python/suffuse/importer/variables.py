"""Lowers the variables of `suffuse.tracing.variables` to the state of the IR."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph

from suffuse.importer.ir.value import Effect, Value, emit, full
from suffuse.support.syntax import spell_attributes
from suffuse.support.tensors import find_dtype
from suffuse.tracing.variables import DECLARE, LOCAL, READ, WRITE

VARIABLE_OPS = (DECLARE, READ, WRITE)


@dataclass(eq=False)
class _State(Value):
    @property
    def type(self) -> str:
        return "!sampler.state"


class StateTable:
    def __init__(self, graph: Graph, outlives: bool, is_zero: Callable[[Value], bool]) -> None:
        """A weight that `is_zero` need not be kept only to start a state from."""
        self._outlives, self._is_zero = outlives, is_zero
        self._written = {
            node.args[1] for node in graph.find_nodes(op="call_function", target=WRITE)
        }
        reads = graph.find_nodes(op="call_function", target=READ)
        self._read = {node.args[1] for node in reads if node.users}
        # The state, or for a variable that is never written its value.
        self._values: dict[str, Value] = {}

    def _declare(self, name: str, initial: Value) -> Value:
        outlives = self._outlives and not name.startswith(LOCAL)
        attributes = spell_attributes({"name": name if outlives else None})
        return _State((), torch.int32, "sampler.state", (initial,), attributes)

    def _find(self, name: str, shape: Any, dtype: torch.dtype) -> Value:
        if name not in self._values:
            self._values[name] = zeros = full(shape, 0, dtype)
            # They go first in the function, wherever they are first used.
            zeros.serial = -2
            if name in self._written:
                self._values[name] = self._declare(name, zeros)
                self._values[name].serial = -1
        return self._values[name]

    def lower(self, op: object, args: list[Any], effects: list[Effect]) -> Value | None:
        if op is READ:
            _, name, shape, dtype = args
            found = self._find(name, shape, find_dtype(dtype))
            is_state = name in self._written
            return emit("sampler.read", [found], shape, find_dtype(dtype)) if is_state else found
        _, name, value = args
        if name not in self._read:
            return None
        if op is WRITE:
            state = self._find(name, value.shape, value.dtype)
            effects.append(Effect((), torch.bool, "sampler.write", (value, state)))
        elif name not in self._written:
            self._values[name] = value
        elif not self._is_zero(value):
            self._values[name] = self._declare(name, value)
        return None
