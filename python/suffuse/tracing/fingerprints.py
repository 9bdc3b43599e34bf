"""A digest of a `State`, which is the same in another process if all in it is."""

import functools
import os
import re
from collections.abc import Callable
from types import BuiltinMethodType, CodeType, FunctionType, ModuleType
from typing import Any

from torch import Tensor
from torch.nn.parameter import is_lazy

from suffuse.support.digests import digest, digest_values
from suffuse.support.meta import can_be_weight, has_values
from suffuse.support.tensors import is_dense
from suffuse.tracing.bytecode import is_library
from suffuse.tracing.numbers import can_be_input
from suffuse.tracing.state import Slot, State, is_plain

_ADDRESS = re.compile(r"0x[0-9a-f]+")
# Code that has these names may read what no state holds.
_READ_OUTSIDE = ("argv", "globals", "open", "load", "load_file", "loadtxt", "read_text")


@functools.lru_cache(maxsize=1 << 14)
def _digest_code(code: CodeType, file: str) -> str:
    def describe(constant: object) -> object:
        if isinstance(constant, CodeType):
            return _digest_code(constant, file)
        return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant

    names = code.co_names, code.co_varnames, code.co_freevars, code.co_argcount, code.co_flags
    lines = file, code.co_firstlineno, code.co_linetable
    return digest(
        code.co_code, code.co_exceptiontable, [*map(describe, code.co_consts)], names, lines
    )


def _describe_function(function: FunctionType) -> str:
    # Equal code from two files is one key.
    return _digest_code(function.__code__, function.__code__.co_filename)


def _describe_class(cls: type) -> str:
    """With all its methods, since code may reach one by a name that it puts together."""
    methods = [
        (name, _describe_function(method))
        for base in cls.__mro__
        if not is_library(base.__module__)
        for name, method in vars(base).items()
        if type(method) is FunctionType
    ]
    return digest([(base.__module__, base.__qualname__) for base in cls.__mro__], methods)


def list_settings(value: object) -> list[tuple[str, str]]:
    """Its plain attributes, but for those in which a context such as autocast keeps notes."""
    attributes = getattr(value, "__dict__", {}).items()
    return [(k, repr(v)) for k, v in attributes if is_plain(v) and not k.startswith(("_", "prev"))]


def _is_private_names(slot: Slot) -> bool:
    """diffusers keeps such a list, made from a set, whose order differs in each process."""
    is_private = type(slot.key) is str and slot.key.startswith("_")
    return is_private and type(slot.value) is list and all(type(x) is str for x in slot.value)


class Fingerprint:
    """Leaves out what is volatile, and the values of parameters and buffers."""

    def __init__(self, state: State) -> None:
        # By path, what could become an input: a number, or the digest of a tensor's values.
        self.values: dict[str, int | float | str] = {}
        # By the first path of each.
        self.tensors: dict[str, Tensor] = {}
        # The objects that show nothing of themselves, and so count by their addresses.
        self.unseen: list[object] = []
        self._state = state
        self._homes: dict[int, str] = {}
        self._describe_class: Callable[[Any], str] = functools.cache(_describe_class)
        ignored: set[str] = set()
        entries: list[object] = []
        for path, slot in state.slots.items():
            if slot.holder.is_volatile or slot.parent in ignored:
                ignored.add(path)
            elif _is_private_names(slot) and slot.key not in state.reads:
                ignored.add(path)
                entries += path, sorted(slot.value)  # type: ignore[call-overload]
            else:
                entries += path, self._describe(path, slot.value, slot.holder.write is not None)
        # Of all but `values`.
        self.structure = digest(entries)

    @property
    def is_portable(self) -> bool:
        return not self.unseen and self._state.reads.keys().isdisjoint(_READ_OUTSIDE)

    def _describe(self, path: str, value: Any, is_replaceable: bool) -> object:
        cls: Any = type(value)
        if is_replaceable and can_be_input(value):
            self.values[path] = value
            return cls.__name__
        if is_plain(value):
            is_bare = cls in (str, bool, int, float) or is_library(cls.__module__)
            return value if is_bare else (value, self._describe_class(cls), list_settings(value))
        if issubclass(cls, Tensor):
            home = self._homes.setdefault(id(value), path)
            return self._describe_tensor(path, value, is_replaceable) if home == path else home
        if (other := self._state.find_home(value)) not in (path, None):
            return other
        if cls is FunctionType:
            return _describe_function(value), id(value) in self._state.followed
        if issubclass(cls, type):
            return self._describe_class(value)
        if issubclass(cls, ModuleType | BuiltinMethodType):
            return value.__name__, getattr(value, "__module__", None) if callable(value) else None
        if id(value) not in self._state.closed or value is os.environ:
            return self._describe_class(cls)
        if is_library(cls.__module__) and not cls.__module__.startswith("suffuse"):
            return cls.__qualname__, _ADDRESS.sub("", repr(value)), list_settings(value)
        self.unseen.append(value)
        return id(value)

    def _describe_tensor(self, path: str, tensor: Tensor, is_replaceable: bool) -> object:
        if is_lazy(tensor) or not is_dense(tensor) or not can_be_weight(tensor):
            # No program has such a weight, but it may have asked for its shape.
            shape = None if is_lazy(tensor) or tensor.is_nested else tensor.shape
            return self._describe_class(type(tensor)), tensor.layout, tensor.dtype, shape
        self.tensors[path] = tensor
        kind = tensor.dtype, tuple(tensor.shape), tensor.device
        if id(tensor) in self._state.weights or not has_values(tensor):
            return kind
        if not is_replaceable:
            return kind, digest_values(tensor)
        self.values[path] = digest_values(tensor)
        return kind, "no weight"
