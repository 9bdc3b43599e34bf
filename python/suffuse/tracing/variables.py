"""The tensors that a call leaves in Python's state for the next, as state of the IR.

Each place that holds a tensor is a variable. Where a body begins or has ended, the place gets a
fresh read of it, and before that whatever has changed there is written. The importer replaces the
reads of a variable that is never written with its first value.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn
from unittest import mock

import torch
from torch import Tensor, nn

from suffuse.errors import Error
from suffuse.support.tensors import (
    DTYPE_NAMES,
    TensorType,
    find_dtype,
    find_storage,
    is_dense,
    name_dtype,
)
from suffuse.tracing.repeats import is_only_written, refuse_state
from suffuse.tracing.state import Slot, State, summarise


def _refuse_to_run() -> NoReturn:
    raise Error("a graph that Suffuse has traced runs only by suffuse.compile")


# Without an anchor, tracing would carry out an op whose operands it knows.
@torch.library.custom_op(
    "suffuse::declare_state",
    mutates_args=(),
    schema="(Tensor anchor, str name, Tensor initial) -> ()",
)
def _declare(anchor: Tensor, name: str, initial: Tensor) -> None:
    """A variable that is not declared starts from zeros."""
    _refuse_to_run()


@torch.library.custom_op(
    "suffuse::read_state",
    mutates_args=(),
    schema="(Tensor anchor, str name, int[] shape, str dtype) -> Tensor",
)
def _read(anchor: Tensor, name: str, shape: list[int], dtype: str) -> Tensor:
    _refuse_to_run()


@torch.library.custom_op(
    "suffuse::write_state", mutates_args=(), schema="(Tensor anchor, str name, Tensor value) -> ()"
)
def _write(anchor: Tensor, name: str, value: Tensor) -> None:
    _refuse_to_run()


_declare.register_fake(lambda *_: None)
_read.register_fake(
    lambda anchor, _, shape, dtype: anchor.new_empty(shape, dtype=find_dtype(dtype))
)
_write.register_fake(lambda *_: None)

DECLARE = torch.fx.node.has_side_effect(torch.ops.suffuse.declare_state.default)
READ = torch.ops.suffuse.read_state.default
WRITE = torch.fx.node.has_side_effect(torch.ops.suffuse.write_state.default)

# Begins the name of a variable that ends with the call, whatever the program.
LOCAL = "%"


def read_variable(name: str, type_: TensorType, device: torch.device | None = None) -> Tensor:
    value: Tensor = _read(torch.empty(0, device=device), name, type_.shape, name_dtype(type_.dtype))
    return value


def write_variable(name: str, value: Tensor) -> None:
    _write(torch.empty(0), name, value)


def _can_replace(state: State, slot: Slot) -> bool:
    owner = state.slots.get(slot.parent)
    is_item = owner is not None and isinstance(owner.value, tuple) and type(slot.key) is int
    return bool(slot.holder.write or (owner and is_item and _can_replace(state, owner)))


def _is_variable(state: State, path: str) -> bool:
    slot = state.slots[path]
    x: Any = slot.value
    if not issubclass(type(x), Tensor) or isinstance(x, nn.Parameter) or not is_dense(x):
        return False
    return slot.is_named and x.dtype in DTYPE_NAMES and x.numel() > 0 and _can_replace(state, slot)


def _replace(state: State, values: dict[str, Any]) -> None:
    # A tuple's path is shorter than those of its items.
    while values:
        slot = state.slots[path := max(values, key=len)]
        if slot.holder.write:
            slot.holder.put(slot.key, values.pop(path))
            continue
        old: Any = values.get(slot.parent, state.slots[slot.parent].value)
        items = [values.pop(path) if index == slot.key else x for index, x in enumerate(old)]
        values[slot.parent] = getattr(old, "_make", type(old))(items)


def _describe(state: State, path: str) -> object:
    """All that tracing can depend on there."""
    if path not in state.slots:
        return None
    value: Any = state.slots[path].value
    if issubclass(type(value), Tensor):
        return TensorType.of(value) if _is_variable(state, path) or not value.numel() else id(value)
    return summarise(value)


class Variables:
    def __init__(self, state: State) -> None:
        self.state = state
        self.write_count = 0
        self._names: dict[tuple[str, TensorType], str] = {}
        self._taken: Counter[str] = Counter()
        self._roots: dict[str, object] = {}
        self._outermost = state
        # By path, what holds the variable's value, and its version then.
        self._current: dict[str, tuple[Tensor, int]] = {}
        # Tensors that no place holds any more, though a frame of the user's may.
        self._replaced: list[tuple[str, State, Tensor, int]] = []
        self._shared: set[str] = set()
        self._overwritten: set[str] = set()
        self._declare_new()

    def make_name(self, stem: str) -> str:
        self._taken[stem] += 1
        return stem if self._taken[stem] == 1 else f"{stem}#{self._taken[stem]}"

    def _name(self, path: str, like: Tensor) -> str:
        if (key := (path, TensorType.of(like))) not in self._names:
            self._names[key] = self.make_name(path.removeprefix("self."))
        return self._names[key]

    def _list_tensors(self) -> dict[str, Any]:
        self.state = state = self.state.refresh()
        return {path: x.value for path, x in state.slots.items() if _is_variable(state, path)}

    def _declare_new(self) -> None:
        for path, tensor in self._list_tensors().items():
            if path not in self._current:
                _declare(torch.empty(0), self._name(path, tensor), tensor)
                self._current[path] = tensor, tensor._version
        self._note_sharing()

    def _note_sharing(self) -> None:
        held = {k: x.value for k, x in self.state.slots.items() if isinstance(x.value, Tensor)}
        storages = {path: find_storage(x) for path, x in held.items() if is_dense(x) and x.numel()}
        counts = Counter(storages.values())
        self._shared |= {path for path, storage in storages.items() if counts[storage] > 1}

    @contextmanager
    def following(self, root: object) -> Iterator[None]:
        """For a while, also in what `root` reaches, such as a solver that the call has made."""
        self.store()
        outer, name = dict(self._roots), self.make_name(LOCAL)
        self._follow({**outer, name: root})
        self._declare_new()
        yield
        self._follow(outer)

    def _follow(self, roots: dict[str, object]) -> None:
        self._roots, self.state = roots, self._outermost.follow(self.state.functions, **roots)

    def store(self) -> None:
        """Writes what has changed since `load`."""
        for path, tensor in self._list_tensors().items():
            old, version = self._current.get(path, (None, 0))
            if old is None or tensor is not old or old._version != version:
                write_variable(self._name(path, tensor), tensor)
                self.write_count += 1
            if old is not None and old._version != version:
                self._overwritten.add(path)
            self._current[path] = tensor, tensor._version
        self._note_sharing()
        fault = (
            "is changed in place, and shares its memory with another tensor; clone() one of them"
        )
        for path in sorted(self._shared & self._overwritten & self.state.slots.keys()):
            raise refuse_state(self.state, path, fault)
        for path, state, tensor, version in self._replaced:
            if tensor._version != version:
                raise refuse_state(state, path, fault)

    def load(self) -> None:
        """Follows a `store`, with nothing of the user's in between."""
        tensors = self._list_tensors()
        self._replaced += [(path, self.state, x, x._version) for path, x in tensors.items()]
        reads = {
            path: read_variable(self._name(path, x), TensorType.of(x), x.device)
            for path, x in tensors.items()
        }
        self._current = {path: (x, x._version) for path, x in reads.items()}
        _replace(self.state, reads)
        self.state = self.state.refresh()

    def find_change(self, before: State) -> str | None:
        """After a `store`: a path at which tracing would now find something else than then."""
        after = self.state
        for path in before.find_written(after):
            state = after if path in after.slots else before
            is_new_draw = state.slots[path].holder.is_volatile and before.has_drawn()
            if is_new_draw or (
                _describe(before, path) != _describe(after, path)
                and not is_only_written(state, path)
            ):
                return path
        return None


_variables: ContextVar[Variables | None] = ContextVar("variables", default=None)


def find_variables() -> Variables | None:
    """None unless the trace that is under way carries state."""
    return _variables.get()


@contextmanager
def carrying_state(state: State) -> Iterator[Variables]:
    token = _variables.set(variables := Variables(state))
    try:
        variables.load()
        # By such a hook, export would take a new value of a buffer for a result.
        with mock.patch.dict(nn.modules.module._global_buffer_registration_hooks, clear=True):
            yield variables
    finally:
        _variables.reset(token)
