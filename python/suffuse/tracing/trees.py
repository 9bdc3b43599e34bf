"""Takes nested values apart so that they can be compared, and made again with their classes.

A bundle has to do without those classes, and has `calling.structure` for that.
"""

import dataclasses
import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias

import torch

from suffuse.calling.structure import Place, is_tensor_dict, make_tensor_dict, name_place
from suffuse.errors import Error
from suffuse.support.checks import check_depth
from suffuse.support.tensors import describe, is_dense
from suffuse.tracing.bytecode import is_library
from suffuse.tracing.state import is_plain

# Among the keys of a TensorDict, which are strings. Its value is text, as a number might change.
_BATCH_DIMS = 0


class Leaf(NamedTuple):
    name: Any
    # What two must have in common to be alike, such as a tensor's type.
    kind: Hashable = None


@dataclass(frozen=True)
class Fixed:
    # 1, 1.0 and True are equal, and a NaN is not.
    text: str
    value: Any = field(compare=False, repr=False)


class Branch(NamedTuple):
    cls: Any
    keys: tuple[Any, ...]
    items: tuple["Tree", ...]


Tree: TypeAlias = Leaf | Fixed | Branch
# Gives what stands for a value, or None to have it taken apart.
Take: TypeAlias = Callable[[Any, Place], Leaf | Fixed | None]


def open_branch(value: Any, opens_objects: bool = False) -> dict[Any, Any] | None:
    cls: Any = type(value)
    if cls is dict or cls is OrderedDict:
        return dict(value) if all(map(is_plain, value)) else None
    if is_tensor_dict(cls):
        return {**dict(value.items()), _BATCH_DIMS: sys.intern(str(value.batch_dims))}
    if cls is tuple or cls is list or (issubclass(cls, tuple) and hasattr(cls, "__match_args__")):
        return dict(enumerate(value))
    if hasattr(cls, "__dataclass_fields__"):
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(cls)}
        return fields if issubclass(cls, dict) else fields | getattr(value, "__dict__", {})
    is_record = cls.__new__ is object.__new__ and not is_library(cls.__module__)
    return dict(vars(value)) if opens_objects and is_record and cls.__dictoffset__ else None


def split(value: Any, place: Place, take: Take, opens_objects: bool = False) -> Tree:
    if (leaf := take(value, place)) is not None:
        return leaf
    is_code = opens_objects and (issubclass(type(value), type) or type(value) is FunctionType)
    if is_plain(value) or type(value) is torch.Size or value is ... or is_code:
        return Fixed(repr(value), value)
    if (items := open_branch(value, opens_objects)) is None:
        is_sparse = isinstance(value, torch.Tensor) and not is_dense(value)
        given = describe(value) if is_sparse else f"an object of type {type(value).__name__}"
        raise Error(
            f"'{name_place(place)}' is {given}, which a program cannot take; pass dense tensors, "
            "numbers, strings and None, in tuples, lists, dicts or dataclasses"
        )
    if len(place) > 2:
        check_depth(f"'{name_place(place[:2])}'", len(place) - 1)
    trees = [split(item, (*place, key), take, opens_objects) for key, item in items.items()]
    return Branch(type(value), tuple(items), tuple(trees))


def join(tree: Tree, get: Callable[[Leaf], object]) -> Any:
    if not isinstance(tree, Branch):
        return tree.value if isinstance(tree, Fixed) else get(tree)
    cls, items = tree.cls, [join(item, get) for item in tree.items]
    if issubclass(cls, tuple | list):
        return getattr(cls, "_make", cls)(items)
    named = dict(zip(tree.keys, items, strict=True))
    if is_tensor_dict(cls):
        return make_tensor_dict(cls, named, int(named.pop(_BATCH_DIMS)))
    if issubclass(cls, dict):
        # The outputs of Hugging Face's libraries are both dicts and dataclasses.
        return cls(named) if cls in (dict, OrderedDict) else cls(**named)
    record = object.__new__(cls)
    for name, item in named.items():
        object.__setattr__(record, name, item)
    return record


def list_nodes(tree: Tree) -> list[Tree]:
    items = tree.items if isinstance(tree, Branch) else ()
    return [tree, *(node for item in items for node in list_nodes(item))]


def refill(branch: Any, like: Any) -> None:
    """Gives a list, a dict or a record the contents of another."""
    if isinstance(branch, list):
        branch[:] = like
    elif dataclasses.is_dataclass(branch):
        for name, item in (open_branch(like) or {}).items():
            setattr(branch, name, item)
    else:
        branch.clear()
        branch.update(like)
