"""The kinds of object whose contents can change, each seen as a dict."""

import functools
import inspect
import io
import itertools
import os
import pickle
import random
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from operator import length_hint
from types import GeneratorType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

Contents = dict[Any, Any]
# A larger array is too dear to copy for each trace.
_MAX_ARRAY_BYTES = 1 << 24
_GENERATOR_MAKERS = (np.random.default_rng, np.random.RandomState, random.Random)


@dataclass(slots=True)
class Holder:
    read: Callable[[], Contents]
    # None if it cannot be put back.
    write: Callable[[Contents], object] | None = None
    # Whether its keys are names in the code, rather than indices.
    has_names: bool = False
    # Whether it changes in plain use, which says nothing about the module.
    is_volatile: bool = False
    # It is unchanged while these refer to the same objects. Without them, it has to be read.
    sources: tuple[object, ...] | None = None

    def put(self, key: object, value: object) -> None:
        assert self.write
        self.write({**self.read(), key: value})


class Misses(int):
    """Those of a cache. More of them mean that it has changed, but not what it gives."""


def _write_dict(base: Any, table: Contents, contents: Contents) -> None:
    base.clear(table)
    for key, value in contents.items():
        base.__setitem__(table, key, value)


def hold_dict(table: Contents, has_names: bool = False) -> Holder:
    # A subclass may forbid changes, or mirror them in attributes that have their own holder.
    base: Any = type(table)
    if base is not dict:
        base = next(cls for cls in base.__mro__ if cls.__module__ in ("builtins", "collections"))
    read = table.copy if type(table) is dict else lambda: dict(base.items(table))
    return Holder(read, functools.partial(_write_dict, base, table), has_names, False, (table,))


def hold_attributes(owner: object, read: Callable[[], Contents]) -> Holder:
    """For attributes that are in no dict of their own to rewrite."""

    def write(contents: Contents) -> None:
        now = read()
        for name in now.keys() - contents.keys():
            delattr(owner, name)
        for name, value in contents.items():
            if now.get(name, now) is not value:
                setattr(owner, name, value)

    return Holder(read, write, has_names=True, sources=(owner,))


def hold_slots(owner: object) -> Holder:
    members = [
        name
        for cls in type(owner).__mro__
        for name, member in vars(cls).items()
        if isinstance(member, MemberDescriptorType) and not name.startswith("__")
    ]
    return hold_attributes(
        owner, lambda: {name: getattr(owner, name) for name in members if hasattr(owner, name)}
    )


def hold_globals(table: dict[str, Any], names: set[str]) -> Holder:
    """Only those among `names`, which may still grow. Imports stay."""

    def read() -> Contents:
        return {name: table[name] for name in names if name in table}

    def write(contents: Contents) -> None:
        for name in names - contents.keys():
            if not isinstance(table.get(name), ModuleType):
                table.pop(name, None)
        table.update(contents)

    # Whoever adds a name watches it, since the others in `table` come and go.
    return Holder(read, write, has_names=True, sources=())


def hold_environment(names: list[str]) -> Holder:
    sources = (vars(os.environ).get("_data", os.environ),)
    return Holder(
        lambda: {name: os.environ.get(name) for name in names}, None, True, False, sources
    )


def hold_cells(cells: Mapping[str, Any]) -> Holder:
    def read() -> Contents:
        return {name: cell.cell_contents for name, cell in cells.items() if _is_filled(cell)}

    def write(contents: Contents) -> None:
        for name, value in contents.items():
            cells[name].cell_contents = value

    return Holder(read, write, has_names=True, sources=(*cells.values(),))


def _is_filled(cell: Any) -> bool:
    try:
        return cell.cell_contents is cell.cell_contents
    except ValueError:
        return False


def _hold_opaque(
    get: Callable[[], Any], put: Callable[[Any], object], is_volatile: bool = False
) -> Holder:
    def write(contents: Contents) -> None:
        put(pickle.loads(contents[...]))

    return Holder(lambda: {...: pickle.dumps(get())}, write, is_volatile=is_volatile)


def _hold_items(items: Any, add: Callable[[Any], object]) -> Holder:
    def write(contents: Contents) -> None:
        items.clear()
        add(contents.values())

    return Holder(lambda: _number(items), write, sources=(items,))


def _number(items: Any) -> Contents:
    # The order of a set of strings differs from process to process.
    is_shuffled = isinstance(items, set | frozenset) and all(type(x) is str for x in items)
    return dict(enumerate(sorted(items) if is_shuffled else items))


def _find_place(iterator: Iterator[object]) -> str:
    if isinstance(iterator, GeneratorType):
        return repr([x for x in inspect.getgeneratorlocals(iterator).values() if type(x) is int])
    return repr(iterator) if type(iterator) is itertools.count else str(length_hint(iterator))


def find_holder(value: Any) -> Holder | None:
    """For the containers and the sources of numbers that Python and NumPy have."""
    cls = type(value)
    if issubclass(cls, dict):
        return hold_dict(value)
    if issubclass(cls, list | deque):
        return _hold_items(value, value.extend)
    if issubclass(cls, set):
        return _hold_items(value, value.update)
    if issubclass(cls, tuple | frozenset):
        return Holder(lambda: _number(value), sources=())
    if cls is ContextVar:
        return Holder(lambda: {...: value.get(None)})
    if cls is np.ndarray and not value.dtype.hasobject:
        if value.nbytes > _MAX_ARRAY_BYTES:
            return Holder(lambda: {...: zlib.crc32(np.ascontiguousarray(value).data).to_bytes(4)})
        return _hold_opaque(lambda: value, lambda old: np.copyto(value, old))
    if cls is random.Random:
        return _hold_opaque(value.getstate, value.setstate, is_volatile=True)
    if cls is np.random.RandomState:
        return _hold_opaque(value.get_state, value.set_state, is_volatile=True)
    if cls is np.random.Generator:
        bits = value.bit_generator
        return _hold_opaque(
            lambda: bits.state, lambda old: setattr(bits, "state", old), is_volatile=True
        )
    if issubclass(cls, Iterator) and not issubclass(cls, io.IOBase):
        # Not every kind shows where it is, so it may always have moved.
        return Holder(lambda: {...: object(), "place": _find_place(value)}, is_volatile=True)
    if any(value is each for each in _GENERATOR_MAKERS):
        # Without a seed, each generator draws other numbers.
        return Holder(lambda: {...: object()}, is_volatile=True)
    if hasattr(cls, "cache_clear") and hasattr(cls, "cache_info"):
        # What it has gained cannot be told from the rest, but a cache may lose all.
        return Holder(
            lambda: {...: Misses(value.cache_info().misses)},
            lambda _: value.cache_clear(),
            is_volatile=True,
        )
    return None
