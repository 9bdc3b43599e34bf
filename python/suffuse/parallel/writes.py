"""What a call writes to the module's Python state, which a plan must write too.

A plain value that each call leaves the same, such as the size of its input, is written again. A
table that the first call caches is dropped, since the program computes it. Anything else, from a
counter to a hook's list of activations, needs the module's own code to run.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from suffuse.tracing.repeats import refuse_state
from suffuse.tracing.state import State, is_plain, summarise


@dataclass(frozen=True)
class Write:
    # As in `State.holders`.
    holder: tuple[str, bool]
    key: Any
    value: Any

    def apply(self, state: State) -> None:
        holder = state.holders[self.holder]
        old = holder.read().get(self.key, ...)
        if not _is_data(old) or repr(old) != repr(self.value):
            holder.put(self.key, copy.deepcopy(self.value))


def _is_data(value: object) -> bool:
    return all(map(is_plain, tree_leaves(value)))


def _list_ancestors(state: State, path: str) -> list[str]:
    parent = state.slots[path].parent if path in state.slots else ""
    return [parent, *_list_ancestors(state, parent)] if parent else []


def _find_write(before: State, after: State, path: str) -> Write | None:
    if (slot := after.slots.get(path)) is None or not is_plain(slot.key):
        return None
    key = slot.parent, slot.holder.has_names
    holder, own = before.holders.get(key), after.holders.get(key)
    is_writable = holder and holder.write and not holder.is_volatile and own is slot.holder
    return (
        Write(key, slot.key, copy.deepcopy(slot.value))
        if is_writable and _is_data(slot.value)
        else None
    )


class WriteLog:
    def __init__(self, depends_on_inputs: Callable[[Tensor], bool]) -> None:
        self.writes: list[Write] = []
        self._depends_on_inputs = depends_on_inputs
        self._is_first = True

    def check(self, before: State, after: State) -> None:
        """After each of the one or two calls of a trace."""
        paths = list(before.find_written(after))
        for path in paths:
            old, new = (x.slots[path].value if path in x.slots else ... for x in (before, after))
            if not self._is_first and summarise(old) != summarise(new):
                raise refuse_state(after if path in after.slots else before, path)
        written = set(paths)
        for path, slot in after.slots.items() if paths else ():
            value: Any = slot.value
            is_stored = issubclass(type(value), Tensor) and not written.isdisjoint(
                [path, *_list_ancestors(after, path)]
            )
            if is_stored and self._depends_on_inputs(value):
                raise refuse_state(after, path)
        if self._is_first:
            self._note(before, after, paths)
        self._is_first = False

    def _note(self, before: State, after: State, paths: list[str]) -> None:
        written, writes = set(paths), []
        for path in paths:
            state = after if path in after.slots else before
            if state.slots[path].holder.is_volatile:
                continue
            if written.isdisjoint(_list_ancestors(state, path)):
                old, write = before.slots.get(path), _find_write(before, after, path)
                if not write or not old or repr(old.value) != repr(write.value):
                    writes.append(write)
        # A flag that a table has been cached must not be set without the table.
        self.writes = list(filter(None, writes)) if all(writes) else []
