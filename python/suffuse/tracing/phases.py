"""Traces a function that is called again and again, and that keeps state.

Its first calls may differ from the later ones, as when a history starts as None or fills up. So it
is traced until a call leaves Python's state as it found it, but for the values of tensors. Each of
those phases is one side of a branch on the number of calls so far.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from suffuse.errors import Error, StateError
from suffuse.support.tensors import TensorType, describe
from suffuse.tracing.emitting import close_body, emit, open_body, trace_body
from suffuse.tracing.repeats import Call, refuse_state
from suffuse.tracing.state import State
from suffuse.tracing.variables import (
    LOCAL,
    Variables,
    find_variables,
    read_variable,
    write_variable,
)

# Each is a copy of the function's code. A solver of the fourth order needs four.
_MOST_PHASES = 4


def refuse_change(before: State, after: State, path: str) -> StateError:
    old, new = (each.slots[path].value if path in each.slots else None for each in (before, after))
    if isinstance(old, Tensor) and isinstance(new, Tensor) and old.shape != new.shape:
        fault = (
            f"goes from {describe(old)} to {describe(new)}, but a state must keep its shape; give "
            "it its full size, and write to it at an index"
        )
    else:
        fault = (
            "changes with each call, but a program cannot keep state other than tensors of floats, "
            "int32, int64 or bools"
        )
    return refuse_state(after if path in after.slots else before, path, fault)


def trace_phases(variables: Variables, call: Callable[[], list[Tensor]], name: str) -> list[Tensor]:
    """`name` is for the variable that counts the first calls."""
    counter = variables.make_name(name)
    count = read_variable(counter, TensorType(torch.int64, ()))

    def trace_from(phase: int) -> list[Tensor]:
        is_now, opening, before = count == phase, open_body(), variables.state
        results = call()
        variables.store()
        if (path := variables.find_change(before)) is None:
            return results
        if phase + 1 == _MOST_PHASES:
            raise refuse_change(before, variables.state, path)
        write_variable(counter, count + 1)
        now = close_body(opening, [x for x in results if x.numel()])
        rest, others = open_body(), trace_from(phase + 1)
        if [*map(TensorType.of, results)] != [*map(TensorType.of, others)]:
            raise refuse_state(variables.state, path, "changes the shapes that the next call gives")
        later = close_body(rest, [x for x in others if x.numel()])
        joined = iter(emit("graph.if", [is_now], now.results, [now, later]))
        return [next(joined) if x.numel() else x for x in others]

    return trace_from(0)


def trace_steps(
    function: Callable[..., Sequence[Tensor]],
    arguments: Sequence[Tensor | TensorType],
    hook: Callable[[Tensor], Sequence[Tensor]] | None,
) -> list[Call]:
    """The bodies of a loop: `function`, and any `hook`, which takes the first of `arguments`."""
    hooks = [] if hook is None else [hook]
    if not (variables := find_variables()):
        return [trace_body(function, arguments), *(trace_body(x, arguments[:1]) for x in hooks)]

    def call_in_phases(function: Callable[..., Sequence[Tensor]]) -> Callable[..., list[Tensor]]:
        return lambda *given: trace_phases(
            variables, lambda: list(function(*(x.clone() for x in given))), LOCAL + "calls"
        )

    with variables.following([function, hook]):
        first = trace_body(call_in_phases(function), arguments)
        return [first, *(trace_body(call_in_phases(x), arguments[:1]) for x in hooks)]


def without_state(call: Callable[[], Any]) -> Any:
    """For a branch of guidance that is a call of its own, and would share the other's state."""
    if not (variables := find_variables()):
        return call()
    variables.store()
    writes, result = variables.write_count, call()
    variables.store()
    if variables.write_count != writes:
        raise Error(
            "guidance: the model keeps state, so cond and uncond may differ only in the values of "
            "their tensors; pad the shorter"
        )
    return result
