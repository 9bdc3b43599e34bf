"""A record of the Python state that a function can reach.

The walk goes through containers and attributes, and from a function to its closure and to the
globals that it names. Of the methods of a class, and of what a Python module has, it takes those
that some function on the way names. It stops at the insides of PyTorch, NumPy and Python itself.

What lies under a module's attribute that no function names is most likely another's, such as a
trainer's with threads of its own. A change there counts only if it leaves a fake tensor.
"""

import functools
import math
import queue
import sys
import threading
import weakref
from argparse import Namespace
from collections import ChainMap, UserDict, UserList, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import Enum
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.distributions import Distribution, Transform
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from suffuse.calling.structure import is_tensor_dict
from suffuse.support.collector import pausing_collector
from suffuse.support.tensors import is_ordinary
from suffuse.tracing import holders
from suffuse.tracing.bytecode import find_uses, is_library
from suffuse.tracing.coverage import ALL_FUNCTIONS, Functions
from suffuse.tracing.holders import Contents, Holder
from suffuse.tracing.numbers import Number
from suffuse.tracing.watch import Watch

_PLAIN = (bool, int, float, complex, str, bytes, type(None), range, slice, Enum, np.generic)
_PLAIN_TYPES = (*_PLAIN, torch.dtype, torch.device)
# Classes of the libraries whose attributes are the user's.
_OPEN_CLASSES = (
    *(nn.Module, SimpleNamespace, Namespace, threading.local, ChainMap, UserDict, UserList),
    *(weakref.WeakKeyDictionary, weakref.WeakValueDictionary, WeakIdKeyDictionary),
    *(Distribution, Transform, queue.Queue),
)
_WEIGHT_TABLES = ("_parameters", "_buffers")
_TABLES = ("_modules", *_WEIGHT_TABLES)
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# What each module has, and its call does not depend on.
_IDLE = {*vars(nn.Module()), "_compiled_call_impl"} - {*_TABLES, *HOOKS, "training"}
# FSDP's notes on a module, under names that differ in each process.
_FSDP_NOTES = "__composable_api_"
# Libraries of faster attention replace PyTorch's functions there.
_PATCHED = ("torch", "torch.nn", "torch.nn.functional")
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


_UNCHANGING = Holder(dict, has_names=True, sources=())


def _is_ours(module: object) -> bool:
    return str(module).partition(".")[0] == "suffuse"


def is_plain(value: object) -> bool:
    return issubclass(type(value), _PLAIN_TYPES)


def _is_same(a: object, b: object) -> bool:
    return a is b or (is_plain(a) and type(a) is type(b) and repr(a) == repr(b))


def _is_put_back(a: Any, b: Any) -> bool:
    """peft multiplies a scale for the length of a call, and then divides it again."""
    if _is_same(a, b):
        return True
    if not all(issubclass(type(each), float | Number) for each in (a, b)):
        return False
    pairs = zip(*(x.examples if type(x) is Number else (x, x) for x in (a, b)), strict=True)
    return all(math.isclose(old, new, rel_tol=2**-50) for old, new in pairs)


def _is_kept(holder: Holder, contents: Contents) -> bool:
    now = holder.read()
    return now.keys() == contents.keys() and all(_is_same(now[k], v) for k, v in contents.items())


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
    if type(value) is Number:
        return repr(value.examples)
    if type(value) is FunctionType:
        return f"the function {value.__qualname__} of line {value.__code__.co_firstlineno}"
    if issubclass(type(value), type | BuiltinMethodType | ModuleType):
        return str(value.__name__)
    if parts := _WRAPPERS.get(type(value)):
        inside = ", ".join(str(summarise(getattr(value, part))) for part in parts)
        return f"a {type(value).__name__} of {inside}"
    return f"a {type(value).__name__}"


class Slot(NamedTuple):
    """An attribute, a variable, or an item of a container."""

    value: object
    # The path of the slot that its holder was found in.
    parent: str
    # What code calls it: for an item, all names of the container.
    names: Collection[str]
    # Whether code names every attribute on the way to its holder.
    is_named: bool
    holder: Holder
    key: object


class _Visit(NamedTuple):
    value: Any
    path: str
    name: str
    # False within Suffuse's own functions, which keep notes while they trace.
    is_recorded: bool = True


_ENVIRONMENT = _Visit(None, "os.environ", "")


class State:
    def __init__(
        self,
        roots: Mapping[str, object],
        unhooked: nn.Module | None = None,
        functions: Functions = ALL_FUNCTIONS,
    ) -> None:
        """Leaves out the hooks of `unhooked` itself, and the globals of all but `functions`."""
        self.functions = functions
        # By paths such as "self.blocks.0.scale".
        self.slots: dict[str, Slot] = {}
        # By the path of their owner, and by their number among its holders.
        self.holders: dict[tuple[str, int], Holder] = {}
        # As in `Uses`, for all functions on the way.
        self.writes: dict[str, str] = {}
        self.reads: dict[str, str] = {}
        # By `id`: the parameters and buffers, and the objects whose insides are not recorded.
        self.weights: set[int] = set()
        self.closed: set[int] = set()
        # By `id`: the functions whose globals are recorded, and those that a cache may skip.
        self.followed: set[int] = set()
        self._cached: set[int] = set()
        self._roots, self._unhooked = roots, unhooked
        self._saved: list[tuple[Holder, Contents, bool]] = []
        # The objects stay alive, so that their numbers are not used again.
        self._seen: dict[int, tuple[object, set[str], str]] = {}
        self._names = {"forward", *vars(nn.Module())}
        self._waiting: dict[str, list[Any]] = defaultdict(list)
        self._globals: dict[int, tuple[Holder, set[str], Contents]] = {}
        self._pending: deque[_Visit] = deque()
        # Modules that a function would import, and that are not loaded yet.
        self._unloaded: set[str] = set()
        self._unnamed: list[_Visit] = []
        # For the watch.
        self._watched: list[object] = []
        self._picks: list[object] = []
        self._is_named = True
        with pausing_collector():
            for path, value in roots.items():
                self._link(_Visit(None, "", ""), path, value)
            self._enter(holders.hold_environment(sorted(functions.variables)), _ENVIRONMENT)
            self._watched.append(Tensor)
            for name, method in vars(Tensor).items():
                self._link_patch(_Visit(Tensor, "Tensor", ""), name, method)
            self._walk()
            self._is_named = False
            self._pending.extend(self._unnamed)
            self._walk()
            self._watched += [x for holder, _, _ in self._saved for x in holder.sources or ()]
            self._watch = Watch(self._watched, self._picks)
        polled = [each[:2] for each in self._saved if each[0].sources is None]
        self._polled = [each for each in polled if not each[0].is_volatile]
        self._volatile = [each for each in polled if each[0].is_volatile]

    def is_current(self) -> bool:
        """Whether all is as it was, but for what is volatile and the values of tensors. Quick."""
        return self._watch.is_current() and all(_is_kept(*each) for each in self._polled)

    def is_written(self) -> bool:
        """Takes no alarm at an equal value in the place of another."""
        return not self.is_current() and any(self.find_written(self.refresh()))

    def has_drawn(self) -> bool:
        """Whether a source of numbers or an iterator may have moved on."""
        return not all(
            _is_kept(holder, contents) or type(contents.get(...)) is holders.Misses
            for holder, contents in self._volatile
        )

    def refresh(self) -> "State":
        """The state as it is now."""
        is_kept = self.is_current() and all(_is_kept(*each) for each in self._volatile)
        if is_kept and not any(name in sys.modules for name in self._unloaded):
            return self
        return self.follow(self.functions)

    def follow(self, functions: Functions, **roots: object) -> "State":
        return State({**self._roots, **roots}, self._unhooked, functions)

    def agrees_with(self, other: "State", paths: Iterable[str]) -> bool:
        """Whether both have the same objects there."""
        return all(
            path in self.slots
            and path in other.slots
            and self.slots[path].value is other.slots[path].value
            for path in paths
        )

    def list_tensors(self) -> dict[str, Tensor]:
        """By the first path of each."""
        found: dict[int, tuple[str, Any]] = {}
        for path, slot in self.slots.items():
            if issubclass(type(slot.value), Tensor):
                found.setdefault(id(slot.value), (path, slot.value))
        return dict(found.values())

    def find_home(self, value: object) -> str | None:
        """The path below which the contents of an object are recorded."""
        return self._seen[id(value)][2] if id(value) in self._seen else None

    def restore(self) -> None:
        is_current = self.is_current()
        for holder, contents, is_named in self._saved:
            is_kept = (is_current and not holder.is_volatile) or _is_kept(holder, contents)
            if (
                holder.write
                and not is_kept
                and (is_named or _holds_fake([*holder.read().values()]))
            ):
                holder.write(contents)
        for name in self._unloaded & sys.modules.keys():
            # It has no earlier state to go back to, so it is loaded anew when it is next needed.
            if _holds_fake([*vars(sys.modules[name]).values()]):
                del sys.modules[name]

    def find_written(self, later: "State") -> Iterator[str]:
        """The paths that differ there, but for those below one that has come or gone."""
        if later is self:
            return
        one_sided = self.slots.keys() ^ later.slots.keys()
        for path, slot in {**self.slots, **later.slots}.items():
            if path in one_sided:
                differs = slot.parent not in one_sided
            else:
                differs = not _is_put_back(self.slots[path].value, slot.value)
            if differs and (slot.is_named or _holds_fake(slot.value)):
                yield path

    def _walk(self) -> None:
        while self._pending:
            self._visit(self._pending.popleft())

    def _visit(self, visit: _Visit) -> None:
        value, cls = visit.value, type(visit.value)
        if is_plain(value) or cls is Number:
            return
        if issubclass(cls, Tensor):
            if is_ordinary(value):
                self._enter(holders.hold_dict(vars(value), has_names=True), visit)
            return
        if id(value) in self._seen:
            self._seen[id(value)][1].add(visit.name)
            return
        self._seen[id(value)] = value, {visit.name}, visit.path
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
            if not is_library(value.__module__):
                self._link(visit, f"{visit.path}.__init__", vars(value).get("__init__"))
        elif cls is weakref.ref:
            self._link(visit, f"{visit.path}()", value())
        elif parts := _WRAPPERS.get(cls):
            for part in parts:
                self._link(visit, f"{visit.path}.{part}", getattr(value, part), visit.name)
        else:
            self._visit_object(visit, is_held=holder is not None)

    def _visit_object(self, visit: _Visit, is_held: bool) -> None:
        value, cls = visit.value, type(visit.value)
        if is_held and hasattr(cls, "cache_clear") and hasattr(value, "__wrapped__"):
            self._cached.add(id(value.__wrapped__))
            self._link(visit, f"{visit.path}.__wrapped__", value.__wrapped__)
        is_ours = _is_ours(cls.__module__)
        is_open = issubclass(cls, _OPEN_CLASSES) or is_tensor_dict(cls)
        is_shut = is_library(cls.__module__) and not is_ours and not is_open
        is_native = not cls.__dictoffset__ and not hasattr(cls, "__slots__")
        if not is_held and (is_shut or is_ours or is_native):
            self.closed.add(id(value))
        if is_shut:
            for name, each in getattr(value, "__dict__", {}).items() if callable(value) else ():
                if type(each) is FunctionType:
                    self._link(visit, f"{visit.path}.{name}", each)
            return
        own = _Visit(value, visit.path, visit.name, not is_ours)
        if issubclass(cls, threading.local):
            # Each thread has a dict of its own.
            holder = holders.hold_attributes(value, lambda: dict(vars(value)))
            holder.sources = None
            self._enter(holder, own)
        elif cls.__dictoffset__:
            self._enter(holders.hold_dict(vars(value), has_names=True), own)
            self._watched += [value] * own.is_recorded
        if hasattr(cls, "__slots__"):
            self._enter(holders.hold_slots(value), own)
        self._visit_class(cls)

    def _visit_class(self, cls: type) -> None:
        for base in () if -id(cls) in self._seen else cls.__mro__:
            if -id(base) in self._seen:
                continue
            self._seen[-id(base)] = base, set(), ""
            owner = _Visit(base, base.__qualname__, "")
            if is_library(base.__module__):
                if issubclass(base, nn.Module) and base is not nn.Module:
                    self._watched.append(base)
                    self._link_patch(owner, "forward", vars(base).get("forward"))
                continue

            def read(base: type = base) -> Contents:
                return {k: v for k, v in vars(base).items() if not k.startswith("__")}

            holder = self._name_holder(owner, holders.hold_attributes(base, read))
            self._saved.append((holder, read(), self._is_named))
            add = functools.partial(self._add, holder, owner)
            for name, value in vars(base).items():
                if callable(value) or type(value) in _WRAPPERS:
                    if name.startswith("__") and name != "__init__":
                        add(name, value)
                    elif name != "__init__":
                        self._when_named(name, functools.partial(add, name, value))
                elif not name.startswith("__"):
                    add(name, value)

    def _visit_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name in _PATCHED or not is_library(name) or name in _GENERATOR_HOMES:
            add = self._watch_for_patch if name in _PATCHED else self._add_global
            for key in list(vars(module)):
                self._when_named(key, functools.partial(add, vars(module), key))

    def _watch_for_patch(self, table: dict[str, Any], name: str) -> None:
        if issubclass(type(value := table.get(name)), ModuleType):
            if value and value.__name__ in _PATCHED:
                self._pending.append(_Visit(value, value.__name__, ""))
        elif callable(value):
            self._picks += table, name
            self._link_patch(_Visit(table, table["__name__"], ""), name, value)

    def _link_patch(self, owner: _Visit, name: str, value: Any) -> None:
        """Records a function of PyTorch's only if someone has replaced it."""
        is_python = type(value) is FunctionType
        home = value.__globals__.get("__name__") if is_python else type(value).__module__
        if not is_library(home) or type(value) is functools.partial:
            self._link(owner, f"{owner.path}.{name}", value)

    def _visit_function(self, visit: _Visit) -> None:
        function, code = visit.value, visit.value.__code__
        module = function.__globals__.get("__name__")
        # A library's decorator keeps the user's function in a cell.
        own = _Visit(function, visit.path, "", not _is_ours(module))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        # `super()` needs this one, and makes no instance. A constructor may reach a whole library.
        if "__class__" in cells and "super" in code.co_names:
            self._visit_class(cells.pop("__class__").cell_contents)
        if cells:
            self._enter(holders.hold_cells(cells), own, "()")
        if is_library(module):
            return
        self._enter(holders.hold_dict(vars(function), has_names=True), own, "()")
        self._watched.append(function)
        for part in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, part):
                self._link(own, f"{visit.path}.{part}", defaults)
        is_cached = id(function) in self._cached
        if not is_cached and not self.functions.follows(code):
            return
        self.followed.add(id(function))
        uses = find_uses(code)
        if is_cached:
            self._cached.update(id(function.__globals__.get(name)) for name in uses.globals)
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
            elif not is_library(each):
                self._unloaded.add(each)

    def _when_named(self, name: str, add: Any) -> None:
        if name in self._names:
            add()
        else:
            self._waiting[name].append(add)

    def _add_global(self, table: dict[str, Any], name: str) -> None:
        owner = _Visit(table, str(table.get("__name__")), "")
        if id(table) not in self._globals:
            names: set[str] = set()
            holder = self._name_holder(owner, holders.hold_globals(table, names))
            contents: Contents = {}
            self._globals[id(table)] = holder, names, contents
            self._saved.append((holder, contents, True))
        holder, names, contents = self._globals[id(table)]
        if name in names:
            return
        names.add(name)
        self._picks += table, name
        if name in table:
            contents[name] = table[name]
            self._add(holder, owner, name, table[name])

    def _name_holder(self, owner: _Visit, holder: Holder) -> Holder:
        number = 0
        while self.holders.setdefault((owner.path, number), holder) is not holder:
            number += 1
        return holder

    def _enter(self, holder: Holder, owner: _Visit, infix: str = "") -> None:
        contents = holder.read()
        if owner.is_recorded:
            self._saved.append((holder, contents, self._is_named))
            self._name_holder(owner, holder)
        is_module = holder.has_names and issubclass(type(owner.value), nn.Module)
        for position, (key, value) in enumerate(contents.items()):
            if not is_module or not issubclass(type(value), dict) or key not in _TABLES + HOOKS:
                if not is_module or not (key in _IDLE or str(key).startswith(_FSDP_NOTES)):
                    self._add(holder, owner, key, value, position, infix)
            elif key in _TABLES:
                self._enter(holders.hold_dict(value, has_names=True), owner)
                if key in _WEIGHT_TABLES:
                    self.weights.update(map(id, value.values()))
            elif value and owner.value is not self._unhooked:
                self._add(holder, owner, key, value)
            elif owner.is_recorded and owner.value is not self._unhooked:
                self._saved.append((holders.hold_dict(value), {}, self._is_named))

    def _link(self, owner: _Visit, path: str, value: object, name: str = "") -> None:
        """Records what an object has for good, such as the function of a method."""
        if owner.is_recorded:
            self.slots[path] = Slot(value, owner.path, (name,), self._is_named, _UNCHANGING, None)
        self._pending.append(_Visit(value, path, name))

    def _add(
        self, holder: Holder, owner: _Visit, key: Any, value: object, at: int = 0, infix: str = ""
    ) -> None:
        names: Collection[str]
        if holder.has_names:
            path, name, names = f"{owner.path}{infix}.{key}", key, (key,)
        else:
            path = f"{owner.path}[{_name_key(key, at)}]"
            name, names = owner.name, self._seen[id(owner.value)][1]
        if owner.is_recorded:
            # Two classes may have one name.
            while path in self.slots:
                path += "'"
            self.slots[path] = Slot(value, owner.path, names, self._is_named, holder, key)
        if not holder.has_names and key is not ... and not _is_simple(key):
            self._link(owner, f"{path}.key", key)
        if is_plain(value):
            return
        visit = _Visit(value, path, name, owner.is_recorded)
        is_attribute = holder.has_names and owner.is_recorded and not callable(value)
        if self._is_named and is_attribute and issubclass(type(owner.value), nn.Module):
            self._unnamed.append(visit)
            self._when_named(name, functools.partial(self._pending.append, visit))
        else:
            self._pending.append(visit)


def _is_simple(key: object) -> bool:
    return is_plain(key) or (type(key) is tuple and all(map(is_plain, key)))


def _name_key(key: object, position: int) -> str:
    if _is_simple(key):
        return repr(key)
    return "..." if key is ... else f"<key {position}>"
