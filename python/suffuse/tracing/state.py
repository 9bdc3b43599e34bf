"""A record of the Python state that a function can reach.

The walk goes through containers and attributes, and from a function to its closure and to the
globals that it names. Of the methods of a class, and of what a Python module has, it takes those
that some function on the way names. It stops at the insides of PyTorch, NumPy and Python itself.

What lies under a module's attribute that no function names is most likely another's, such as a
trainer's with threads of its own. A change there counts only if it leaves a fake tensor.
"""

import functools
import sys
import threading
import weakref
from argparse import Namespace
from collections import ChainMap, UserDict, UserList, defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from suffuse.tracing import holders
from suffuse.tracing.bytecode import find_uses
from suffuse.tracing.holders import Contents, Holder

_PLAIN = (bool, int, float, complex, str, bytes, type(None), range, slice, Enum, np.generic)
_PLAIN_TYPES = (*_PLAIN, torch.dtype, torch.device)
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "suffuse", "torch"}
# Classes of the libraries whose attributes are the user's.
_OPEN_CLASSES = (
    *(nn.Module, SimpleNamespace, Namespace, threading.local, ChainMap, UserDict, UserList),
    *(weakref.WeakKeyDictionary, weakref.WeakValueDictionary, WeakIdKeyDictionary),
)
_TABLES = ("_modules", "_parameters", "_buffers")
_GENERATOR_HOMES = ("random", "numpy", "numpy.random")
# Where the wrappers of a callable keep it.
_WRAPPERS: dict[Any, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
}


def _get_package(module: object) -> str:
    return str(module).partition(".")[0]


def is_plain(value: object) -> bool:
    return issubclass(type(value), _PLAIN_TYPES)


def _is_same(a: object, b: object) -> bool:
    return a is b or (is_plain(a) and type(a) is type(b) and repr(a) == repr(b))


def _holds_fake(value: object) -> bool:
    return any(issubclass(type(leaf), FakeTensor) for leaf in tree_leaves(value))


def summarise(value: Any) -> object:
    """All of a plain value, and of any other its kind. What it holds has slots of its own."""
    if type(value) is holders.Misses:
        return "a cache"
    if is_plain(value):
        return value if type(value) is bytes else repr(value)
    if issubclass(type(value), Tensor):
        return "a tensor"
    if type(value) is FunctionType:
        return f"the function {value.__qualname__} of line {value.__code__.co_firstlineno}"
    if issubclass(type(value), type | BuiltinMethodType | ModuleType):
        return str(value.__name__)
    if parts := _WRAPPERS.get(type(value)):
        inside = ", ".join(str(summarise(getattr(value, part))) for part in parts)
        return f"a {type(value).__name__} of {inside}"
    return f"a {type(value).__name__}"


@dataclass(frozen=True)
class Slot:
    """An attribute, a variable, or an item of a container."""

    value: object
    # The path of the slot that its holder was found in.
    parent: str
    # What code calls it: for an item, all names of the container.
    names: set[str]
    is_volatile: bool
    # Whether code names every attribute on the way to its holder.
    is_named: bool


@dataclass(frozen=True)
class _Visit:
    value: Any
    path: str
    name: str
    # False within Suffuse's own functions, which keep notes while they trace.
    is_recorded: bool = True


class State:
    def __init__(self, roots: Mapping[str, object]) -> None:
        # By paths such as "self.blocks.0.scale".
        self.slots: dict[str, Slot] = {}
        # As in `Uses`, for all functions on the way.
        self.writes: dict[str, str] = {}
        self.reads: dict[str, str] = {}
        self._saved: list[tuple[Holder, Contents, bool]] = []
        # The objects stay alive, so that their numbers are not used again.
        self._seen: dict[int, tuple[object, set[str]]] = {}
        self._names = {"forward", *vars(nn.Module())}
        self._waiting: dict[str, list[Any]] = defaultdict(list)
        self._globals: dict[int, tuple[set[str], Contents]] = {}
        self._pending = deque(_Visit(value, path, "") for path, value in roots.items())
        # Modules that a function would import, and that are not loaded yet.
        self._unloaded: set[str] = set()
        self._unnamed: list[_Visit] = []
        self._is_named = True
        self._walk()
        self._is_named = False
        self._pending.extend(self._unnamed)
        self._walk()

    def restore(self) -> None:
        for holder, contents, is_named in self._saved:
            now = holder.read()
            is_kept = now.keys() == contents.keys() and all(
                _is_same(now[key], value) for key, value in contents.items()
            )
            if not is_kept and (is_named or _holds_fake([*now.values()])):
                holder.write(contents)
        for name in self._unloaded & sys.modules.keys():
            # It has no earlier state to go back to, so it is loaded anew when it is next needed.
            if _holds_fake([*vars(sys.modules[name]).values()]):
                del sys.modules[name]

    def find_written(self, later: "State") -> Iterator[str]:
        """The paths that differ there, but for those below one that has come or gone."""
        one_sided = self.slots.keys() ^ later.slots.keys()
        for path, slot in {**self.slots, **later.slots}.items():
            if path in one_sided:
                differs = slot.parent not in one_sided
            else:
                differs = not _is_same(self.slots[path].value, slot.value)
            if differs and (slot.is_named or _holds_fake(slot.value)):
                yield path

    def _walk(self) -> None:
        while self._pending:
            self._visit(self._pending.popleft())

    def _visit(self, visit: _Visit) -> None:
        value, cls = visit.value, type(visit.value)
        if is_plain(value) or issubclass(cls, Tensor):
            return
        if id(value) in self._seen:
            self._seen[id(value)][1].add(visit.name)
            return
        self._seen[id(value)] = value, {visit.name}
        if cls in weakref.ProxyTypes:
            return
        if holder := holders.find_holder(value):
            self._enter(holder, visit)
        if cls is FunctionType:
            self._visit_function(visit)
        elif issubclass(cls, ModuleType):
            self._visit_module(value)
        elif issubclass(cls, type):
            self._visit_class(value)
            self._pending.append(_Visit(vars(value).get("__init__"), value.__qualname__, ""))
        elif cls is weakref.ref:
            self._pending.append(_Visit(value(), visit.path, ""))
        elif parts := _WRAPPERS.get(cls):
            for part in parts:
                path = f"{visit.path}.{part}"
                self._pending.append(_Visit(getattr(value, part), path, visit.name))
        else:
            self._visit_object(visit)

    def _visit_object(self, visit: _Visit) -> None:
        value, cls = visit.value, type(visit.value)
        if hasattr(cls, "cache_clear") and hasattr(value, "__wrapped__"):
            self._pending.append(_Visit(value.__wrapped__, visit.path, ""))
        package = _get_package(cls.__module__)
        if package in _LIBRARIES - {"suffuse"} and not issubclass(cls, _OPEN_CLASSES):
            return
        own = _Visit(value, visit.path, visit.name, package != "suffuse")
        if cls.__dictoffset__ or issubclass(cls, threading.local):
            self._enter(holders.hold_dict(vars(value), has_names=True), own)
        if hasattr(cls, "__slots__"):
            self._enter(holders.hold_slots(value), own)
        self._visit_class(cls)

    def _visit_class(self, cls: type) -> None:
        for base in cls.__mro__:
            if _get_package(base.__module__) in _LIBRARIES or -id(base) in self._seen:
                continue
            self._seen[-id(base)] = base, set()

            def read(base: type = base) -> Contents:
                return {k: v for k, v in vars(base).items() if not k.startswith("__")}

            holder = holders.hold_attributes(base, read)
            self._saved.append((holder, read(), self._is_named))
            for name, value in vars(base).items():
                add = functools.partial(self._add, holder, _Visit(base, base.__qualname__, ""))
                if callable(value) or type(value) in _WRAPPERS:
                    if name.startswith("__") and name != "__init__":
                        add(name, value)
                    elif name != "__init__":
                        self._when_named(name, functools.partial(add, name, value))
                elif not name.startswith("__"):
                    add(name, value)

    def _visit_module(self, module: ModuleType) -> None:
        name = module.__name__
        if _get_package(name) not in _LIBRARIES or name in _GENERATOR_HOMES:
            for key in list(vars(module)):
                self._when_named(key, functools.partial(self._add_global, vars(module), key))

    def _visit_function(self, visit: _Visit) -> None:
        function, code = visit.value, visit.value.__code__
        package = _get_package(function.__globals__.get("__name__"))
        own = _Visit(function, f"{visit.path}()", "", package not in _LIBRARIES)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._enter(holders.hold_cells(cells), own)
        if not own.is_recorded:
            return
        self._enter(holders.hold_dict(vars(function), has_names=True), own)
        for part in ("__defaults__", "__kwdefaults__"):
            self._pending.append(_Visit(getattr(function, part), f"{visit.path}.{part}", ""))
        uses = find_uses(code)
        for known, found in ((self.writes, uses.writes), (self.reads, uses.reads)):
            known.update({name: line for name, line in found.items() if name not in known})
        for name in sorted(uses.globals):
            self._add_global(function.__globals__, name)
        for name in sorted(uses.imports):
            self._visit_import(name, function.__globals__.get("__package__"))
        for name in sorted(uses.names - self._names):
            self._names.add(name)
            for add in self._waiting.pop(name, []):
                add()

    def _visit_import(self, name: str, package: str | None) -> None:
        """Of an import within a function, which may be relative to its package."""
        for each in (name, f"{package}.{name}".rstrip(".")):
            if each in sys.modules:
                self._pending.append(_Visit(sys.modules[each], each, ""))
            elif _get_package(each) not in _LIBRARIES:
                self._unloaded.add(each)

    def _when_named(self, name: str, add: Any) -> None:
        if name in self._names:
            add()
        else:
            self._waiting[name].append(add)

    def _add_global(self, table: dict[str, Any], name: str) -> None:
        if id(table) not in self._globals:
            names, contents = self._globals[id(table)] = set(), {}
            self._saved.append((holders.hold_globals(table, names), contents, True))
        names, contents = self._globals[id(table)]
        if name in names:
            return
        names.add(name)
        if name in table:
            contents[name] = table[name]
            owner = _Visit(table, str(table.get("__name__")), "")
            self._add(Holder(dict, has_names=True), owner, name, table[name])

    def _enter(self, holder: Holder, owner: _Visit) -> None:
        contents = holder.read()
        if owner.is_recorded:
            self._saved.append((holder, contents, self._is_named))
        for position, (key, value) in enumerate(contents.items()):
            if holder.has_names and key in _TABLES and issubclass(type(value), dict):
                self._enter(holders.hold_dict(value, has_names=True), owner)
            else:
                self._add(holder, owner, key if key is ... else _name_key(key, position), value)

    def _add(self, holder: Holder, owner: _Visit, key: Any, value: object) -> None:
        if holder.has_names:
            path, name, names = f"{owner.path}.{key}", key, {key}
        else:
            path = f"{owner.path}[{'...' if key is ... else repr(key)}]"
            name, names = owner.name, self._seen[id(owner.value)][1]
        if owner.is_recorded:
            self.slots[path] = Slot(value, owner.path, names, holder.is_volatile, self._is_named)
        if is_plain(value):
            return
        visit = _Visit(value, path, name, owner.is_recorded)
        is_attribute = holder.has_names and owner.is_recorded and not callable(value)
        if self._is_named and is_attribute and issubclass(type(owner.value), nn.Module):
            self._unnamed.append(visit)
            self._when_named(name, functools.partial(self._pending.append, visit))
        else:
            self._pending.append(visit)


def _name_key(key: object, position: int) -> object:
    is_simple = is_plain(key) or (type(key) is tuple and all(map(is_plain, key)))
    return key if is_simple else f"<key {position}>"
