"""Holds a function that changes Python state to giving the same in each call.

A program is traced once for all its calls, and so is the body of a loop. A function that has
changed something is traced a second time. If it has only filled a cache, the second call leaves
the state as it found it, and computes the same. The importer compares the two computations.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from suffuse.errors import Error, StateError
from suffuse.support.tensors import TensorType
from suffuse.tracing.state import State, is_plain, summarise

NO_STATE = "a program cannot keep state of this kind"

# The states of the functions that are being traced, outermost first.
_entered: list[State] = []


@torch.library.custom_op(
    "suffuse::repeat",
    mutates_args=(),
    schema="(Tensor[] results, Tensor[] kept, Tensor[] dropped, int arguments, bool is_first_kept, "
    "str written) -> Tensor[]",
)
def _repeat(
    results: Sequence[Tensor],
    kept: Sequence[Tensor],
    dropped: Sequence[Tensor],
    arguments: int,
    is_first_kept: bool,
    written: str,
) -> list[Tensor]:
    """Gives `results`. The two lists have a call's arguments, and then all that it made."""
    raise Error("a graph that Suffuse has traced runs only by suffuse.compile")


_repeat.register_fake(lambda results, *_: [torch.empty_like(each) for each in results])

REPEAT = torch.ops.suffuse.repeat.default


@dataclass(frozen=True)
class Call:
    arguments: list[Tensor]
    results: list[Tensor]


@contextmanager
def recording(state: State) -> Iterator[None]:
    _entered.append(state)
    try:
        yield
    finally:
        _entered.pop()


def is_only_written(state: State, path: str) -> bool:
    """As a count of calls or a log is, which no result can depend on."""
    states = [*_entered, state]
    return all(
        any(name in each.writes for each in states) and all(name not in e.reads for e in states)
        for name in state.slots[path].names
    )


def find_filled(before: State, after: State) -> Iterator[str]:
    """What a call has written, but for settings: plain values that it also reads."""
    for path in before.find_written(after):
        slots = [each.slots.get(path) for each in (before, after)]
        is_setting = all(slot and is_plain(slot.value) and slot.value is not None for slot in slots)
        if not is_setting or is_only_written(before, path):
            yield path


def _name(state: State, path: str) -> str:
    slot = state.slots[path]
    return repr(min(filter(None, slot.names), default=path))


def _locate(state: State, path: str) -> str:
    names = sorted(state.slots[path].names)
    lines = (
        table[name] for table in (state.writes, state.reads) for name in names if name in table
    )
    return next((f"{line}: " for line in lines), "")


def refuse_state(
    state: State, path: str, fault: str = f"changes with each call, but {NO_STATE}"
) -> StateError:
    return StateError(f"{_locate(state, path)}{_name(state, path)} {fault}")


def _pair_tensors(between: State, after: State) -> Iterator[tuple[Tensor, Tensor]]:
    """What each call has left in the same place. Anything else must have stayed as it was."""
    for path in between.find_written(after):
        state = after if path in after.slots else between
        if is_only_written(state, path):
            continue
        old, new = (
            each.slots[path].value if path in each.slots else ... for each in (between, after)
        )
        if summarise(old) != summarise(new):
            raise refuse_state(state, path)
        if isinstance(old, Tensor) and isinstance(new, Tensor):
            yield old, new


def trace_repeatable(
    function: Callable[[], Call],
    before: State,
    is_first_kept: bool,
    check: Callable[[State, State], object] = lambda *_: None,
) -> Call:
    """One of the calls of `function`, which makes new arguments each time.

    `check` gets the states before and after each call.
    """
    with recording(before):
        first = function()
        check(before, between := before.refresh())
        paths = list(before.find_written(between))
        if not paths:
            return first
        names = [_name(between if path in between.slots else before, path) for path in paths]
        written = ", ".join(list(dict.fromkeys(names))[:3])
        try:
            second = function()
        except Exception as error:
            error.add_note(f"That is in a second call, after the first has changed {written}.")
            raise
        check(between, after := between.refresh())
        pairs = list(_pair_tensors(between, after))
    if [*map(TensorType.of, first.results)] != [*map(TensorType.of, second.results)]:
        raise StateError(
            f"a call changes {written}, and the next gives other shapes, but {NO_STATE}"
        )
    made = [
        [*call.arguments, *call.results, *(pair[i] for pair in pairs)]
        for i, call in enumerate((first, second))
    ]
    kept, (own, other) = (first, made) if is_first_kept else (second, made[::-1])
    results = _repeat(kept.results, own, other, len(kept.arguments), is_first_kept, written)
    return Call(kept.arguments, results)
