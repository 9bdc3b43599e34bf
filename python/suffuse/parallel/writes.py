"""What a call writes to the module's Python state, which a plan must write too.

That is possible for what a second call would leave the same, and what does not come from the
values of tensor arguments: a note of the input's size, or a table that is cached. Anything else,
from a counter to a hook's list of activations, needs the module's own code to run.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from suffuse.calling.structure import Place
from suffuse.errors import Error
from suffuse.parallel.guards import Formula, Tape
from suffuse.parallel.registers import Registers
from suffuse.tracing.fingerprints import list_settings
from suffuse.tracing.numbers import Number
from suffuse.tracing.repeats import NO_STATE, refuse_state
from suffuse.tracing.state import State, summarise
from suffuse.tracing.trees import Branch, Leaf, Tree, join, list_nodes, split


@dataclass(frozen=True)
class Write:
    # As in `State.holders`.
    holder: tuple[str, int]
    # For attributes, those that are set, and for items all. A leaf is a register or a formula.
    contents: Branch
    deleted: tuple[str, ...]

    def list_leaves(self) -> list[Any]:
        return [node.name for node in list_nodes(self.contents) if isinstance(node, Leaf)]

    def list_reads(self) -> list[Any]:
        reads = (x.list_reads() if isinstance(x, Formula) else [x] for x in self.list_leaves())
        return [register for each in reads for register in each]

    def compute(self, registers: Registers) -> dict[Any, Any]:
        def get(leaf: Leaf) -> Any:
            is_formula = isinstance(leaf.name, Formula)
            return leaf.name.evaluate(registers) if is_formula else registers[leaf.name]

        contents: dict[Any, Any] = join(self.contents, get)
        return contents

    def apply(self, state: State, contents: dict[Any, Any]) -> None:
        holder = state.holders[self.holder]
        assert holder.write
        kept = holder.read().items() if holder.has_names else ()
        holder.write({name: value for name, value in kept if name not in self.deleted} | contents)


def _list_ancestors(state: State, path: str) -> list[str]:
    parent = state.slots[path].parent if path in state.slots else ""
    return [parent, *_list_ancestors(state, parent)] if parent else []


def _list_attributes(tensor: Tensor) -> object:
    return list_settings(tensor), [name for name in vars(tensor) if not name.startswith("_")]


class WriteLog:
    def __init__(self, tape: Tape, state: State) -> None:
        self.writes: list[Write] = []
        # Whether it keeps a table that comes from weights, which from then on will not follow them.
        self.keeps_weights = False
        self._tape, self._calls = tape, 0
        self._written: set[str] = set()
        # The state does not hold those of fake tensors.
        self._attributes = [(k, x, _list_attributes(x)) for k, x in state.list_tensors().items()]

    def check(self, before: State, after: State) -> None:
        """After each of the one or two calls of a trace."""
        self._calls += 1
        for path, tensor, attributes in self._attributes:
            if _list_attributes(tensor) != attributes:
                raise Error(f"the call sets an attribute of {path}, but {NO_STATE}")
        paths = list(before.find_written(after))
        if self._calls == 1:
            self._note(before, after, paths)
            return
        for path in paths:
            old, new = (x.slots[path].value if path in x.slots else ... for x in (before, after))
            if summarise(old) != summarise(new):
                raise refuse_state(after if path in after.slots else before, path)
        self.keeps_weights &= not self._written <= set(paths)

    def _note(self, before: State, after: State, paths: list[str]) -> None:
        if not paths:
            return
        written = self._written = set(paths)
        by_holder: dict[tuple[str, int] | None, list[str]] = {}
        keys = {
            id(holder): key for state in (before, after) for key, holder in state.holders.items()
        }
        for path in paths:
            state = after if path in after.slots else before
            holder = state.slots[path].holder
            if not holder.is_volatile and written.isdisjoint(_list_ancestors(state, path)):
                by_holder.setdefault(keys.get(id(holder)), []).append(path)
        for key, own in by_holder.items():
            try:
                with torch._C.DisableTorchFunction():
                    self.writes.append(self._find_write(before, after, key, own))
            except Error:
                raise refuse_state(after if own[0] in after.slots else before, own[0]) from None
        formulas = [x for write in self.writes for x in write.list_leaves() if type(x) is Formula]
        self.keeps_weights = any(formula.list_reads() for formula in formulas)

    def _find_write(self, before: State, after: State, key: Any, paths: list[str]) -> Write:
        holder = before.holders.get(key)
        slots = [after.slots[path] for path in paths if path in after.slots]
        if not holder or not holder.write:
            raise Error("it cannot be written")

        def take(value: Any, _: Place) -> Leaf | None:
            if type(value) is Number:
                source = value.register
            elif isinstance(value, Tensor):
                source = self._tape.find_register(value)
                is_table = not value.requires_grad and not self._tape.depends_on_inputs(value)
                if source is None and is_table:
                    source = self._tape.write_formula(value, may_be_heavy=True)
            elif type(value) is not tuple and (home := before.find_home(value)) in before.slots:
                source = home
            else:
                return None
            if source is None:
                raise Error("a plan cannot make it")
            return Leaf(source)

        contents = {x.key: x.value for x in slots} if holder.has_names else holder.read()
        trees: list[Tree] = [split(x, ("",), take, opens_objects=True) for x in contents.values()]
        deleted = tuple(str(before.slots[path].key) for path in paths if path not in after.slots)
        return Write(key, Branch(dict, tuple(contents), tuple(trees)), deleted)
