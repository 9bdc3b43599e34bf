"""The nesting of arguments and results, in a form that JSON can hold."""

import dataclasses
import importlib
import re
import sys
from collections import OrderedDict, namedtuple
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from torch import SymBool, SymFloat, SymInt, Tensor

from suffuse.errors import Error
from suffuse.support.checks import check_depth
from suffuse.support.tensors import (
    TensorType,
    check_readable,
    describe,
    find_dtype,
    is_dense,
    is_dtensor,
    is_ordinary,
    name_dtype,
)

Scalar: TypeAlias = bool | int | float | str | None
Kind: TypeAlias = Literal["tuple", "list", "dict", "namedtuple", "dataclass"]


@dataclass(frozen=True)
class Slot:
    """A tensor. `port` is an input's name or a result's index; an empty result has none."""

    port: str | int | None
    type: TensorType


@dataclass(frozen=True, eq=False)
class Constant:
    value: Scalar

    def holds(self, value: object) -> bool:
        # 1, 1.0 and True are equal, but give tensors of different types.
        for kind in (bool, int, float, str):
            if isinstance(value, kind) or isinstance(self.value, kind):
                both = isinstance(value, kind) and isinstance(self.value, kind)
                are_nan = both and value != value and self.value != self.value
                return both and (value == self.value or are_nan)
        return value is self.value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.holds(other.value)


@dataclass(frozen=True)
class Container:
    kind: Kind
    items: dict[Any, "Node"]
    # As "module:name". The class itself is known only to the process that compiled.
    class_name: str = ""
    cls: Any = field(default=None, compare=False)
    # What a named tuple or a TensorDict has besides its entries.
    attributes: dict[str, Scalar] = field(default_factory=dict)
    # For a dict among the arguments: whether the order of its keys matters.
    is_ordered: bool = field(default=False, compare=False)


Node: TypeAlias = Slot | Constant | Container
# An argument's name, then the keys that lead to a part of it.
Place: TypeAlias = tuple[Any, ...]


def name_place(place: Place) -> str:
    return str(place[0]) + "".join(f"[{key!r}]" for key in place[1:])


def name_port(place: Place, taken: Collection[object]) -> str:
    name = re.sub(r"\W+", "_", "_".join(map(str, place)).replace("]", ""))
    while name in taken:
        name += "_"
    return name


def is_tensor_dict(cls: object) -> bool:
    """One of the `tensordict` package, in which PhysicsNeMo passes conditions."""
    return isinstance(cls, type) and issubclass(cls, Mapping) and hasattr(cls, "batch_dims")


def make_tensor_dict(cls: Any, items: dict[str, Any], batch_dims: int) -> Any:
    """Its batch is that of its entries, which guidance and micro-batches change."""
    batches = {tuple(each.shape[:batch_dims]) for each in items.values()}
    return cls(items, batch_size=batches.pop() if len(batches) == 1 else ())


def open_container(value: Any) -> tuple[Kind, dict[Any, Any]] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return "dataclass", {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "__match_args__"):
        return "namedtuple", dict(zip(value.__match_args__, value, strict=True))
    if isinstance(value, tuple | list):
        return "tuple" if isinstance(value, tuple) else "list", dict(enumerate(value))
    if is_tensor_dict(type(value)):
        return "dict", dict(value.items())
    if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
        return "dict", dict(value)
    return None


def capture(value: object, place: Place, make_slot: Callable[[Tensor, Place], Slot]) -> Node:
    """The structure of an example value."""
    if isinstance(value, Tensor) and is_dense(value):
        return make_slot(value, place)
    if value is None or isinstance(value, int | float | str):
        return Constant(value)
    if isinstance(value, SymInt | SymFloat | SymBool):
        raise Error("cannot compile the module: it returns `.item()`; return the tensor")
    opened = open_container(value)
    if opened is None:
        raise Error(
            f"'{name_place(place)}': expected a dense tensor, a number, a string, None, or a "
            f"tuple, list, dict or dataclass of them, given {describe(value)}"
        )
    check_depth(f"'{name_place(place[:2])}'", len(place) - 1)
    kind, items = opened
    cls = type(value)
    nodes = {key: capture(item, (*place, key), make_slot) for key, item in items.items()}
    own = getattr(value, "__dict__", {}) if kind == "namedtuple" else {}
    attributes = {name: each for name, each in own.items() if isinstance(each, Scalar)}
    if is_tensor_dict(cls):
        attributes = {"batch_dims": value.batch_dims}  # type: ignore[attr-defined]
    return Container(kind, nodes, f"{cls.__module__}:{cls.__qualname__}", cls, attributes)


def find_slots(node: Node) -> Iterator[Slot]:
    if isinstance(node, Slot):
        yield node
    elif isinstance(node, Container):
        for item in node.items.values():
            yield from find_slots(item)


def find_containers(nodes: Iterable[Node]) -> list[Container]:
    outer = [node for node in nodes if isinstance(node, Container)]
    return [each for node in outer for each in (node, *find_containers(node.items.values()))]


def map_slots(node: Node, change: Callable[[Slot], Slot]) -> Node:
    if isinstance(node, Container):
        return replace(node, items={k: map_slots(item, change) for k, item in node.items.items()})
    return change(node) if isinstance(node, Slot) else node


def mark_ordered(node: Node, ordered: Sequence[Container]) -> Node:
    if not isinstance(node, Container):
        return node
    items = {key: mark_ordered(item, ordered) for key, item in node.items.items()}
    return replace(node, items=items, is_ordered=any(node is each for each in ordered))


def check_order(subject: str, wanted: Sequence[object], given: Sequence[object]) -> None:
    if list(given) != list(wanted):
        raise Error(
            f"{subject}: expected the order {list(wanted)}, in which the module went through them "
            f"when it was compiled, given {list(given)}"
        )


def describe_node(node: Node) -> str:
    if isinstance(node, Slot):
        return str(node.type)
    if isinstance(node, Constant):
        return f"{node.value!r}, the value that the program was compiled with"
    if node.kind in ("tuple", "list"):
        return f"a {node.kind} of {len(node.items)}"
    return f"a {node.kind} with the keys {list(node.items)}"


def match(node: Node, value: object, place: Place) -> Iterator[tuple[Slot, Tensor]]:
    """Yields the tensors of an argument, and refuses one that differs from `node`."""
    given = None
    if isinstance(node, Slot):
        if isinstance(value, Tensor) and is_dense(value) and TensorType.of(value) == node.type:
            local = value._local_tensor if is_dtensor(value) else value  # type: ignore[attr-defined]
            # One that a collective is still filling has no memory to show.
            if local is value or is_ordinary(local):
                check_readable(f"argument '{name_place(place)}'", local)
            yield node, value
            return
    elif isinstance(node, Constant):
        if node.holds(value):
            return
    elif opened := open_container(value):
        kind, items = opened
        if items.keys() == node.items.keys():
            for name, compiled in node.attributes.items() if kind == "namedtuple" else ():
                own = getattr(value, name, compiled)
                if not Constant(compiled).holds(own):
                    raise Error(
                        f"argument '{name_place(place)}': expected its {name} to be "
                        f"{describe_node(Constant(compiled))}, given {describe(own)}"
                    )
            if node.is_ordered:
                check_order(f"the keys of '{name_place(place)}'", list(node.items), list(items))
            for key, item in node.items.items():
                yield from match(item, items[key], (*place, key))
            return
        if kind not in ("tuple", "list"):
            given = f"a {kind} with the keys {list(items)}"
    raise Error(
        f"argument '{name_place(place)}': expected {describe_node(node)}, "
        f"given {given or describe(value)}"
    )


class Record(OrderedDict[str, Any]):
    """Stands in for a dataclass that this process does not have."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def _find_class(node: Container) -> Any:
    """A file may name any class, so it can import only diffusers, and make only plain records."""
    module, _, name = node.class_name.partition(":")
    if module not in sys.modules and module.startswith("diffusers."):
        with suppress(ImportError):
            importlib.import_module(module)
    cls: Any = sys.modules.get(module)
    for part in name.split("."):
        cls = getattr(cls, "__dict__", {}).get(part)
    keys = tuple(node.items)
    if node.kind == "namedtuple":
        is_tuple = isinstance(cls, type) and issubclass(cls, tuple)
        fits = is_tuple and getattr(cls, "__match_args__", None) == keys
        return cls if fits else namedtuple("Result", keys, rename=True)
    fits = dataclasses.is_dataclass(cls) and tuple(f.name for f in dataclasses.fields(cls)) == keys
    return cls if fits else Record


def _watch_order(cls: Any, note: Callable[[], object]) -> Any:
    """A subclass of a dict that says when it is iterated."""

    def watched(name: str) -> Callable[[Any], Any]:
        return lambda self: (note(), getattr(cls, name)(self))[1]

    ways = ("__iter__", "__reversed__", "keys", "values", "items", "copy", "popitem")
    return type(cls.__name__, (cls,), {name: watched(name) for name in ways})


def build(
    node: Node,
    get_tensor: Callable[[Slot], Tensor],
    on_iteration: Callable[[Container], object] | None = None,
) -> Any:
    """A value with the structure of `node`. Its dicts call `on_iteration` with their nodes."""
    if isinstance(node, Slot):
        return get_tensor(node)
    if isinstance(node, Constant):
        return node.value
    items = {key: build(item, get_tensor, on_iteration) for key, item in node.items.items()}
    if node.kind == "tuple":
        return tuple(items.values())
    if node.kind == "list":
        return list(items.values())
    if is_tensor_dict(node.cls):
        return make_tensor_dict(node.cls, items, int(node.attributes["batch_dims"] or 0))
    if node.kind == "dict":
        cls = OrderedDict if node.class_name == "collections:OrderedDict" else dict
        return (_watch_order(cls, lambda: on_iteration(node)) if on_iteration else cls)(items)
    cls = node.cls or _find_class(node)
    if node.kind == "dataclass":
        return cls(**items)
    # Those of torch.return_types take one sequence.
    record = getattr(cls, "_make", cls)(tuple(items.values()))
    getattr(record, "__dict__", {}).update(node.attributes)
    return record


def encode(node: Node) -> dict[str, Any]:
    if isinstance(node, Slot):
        return {"port": node.port, "dtype": name_dtype(node.type.dtype), "shape": node.type.shape}
    if isinstance(node, Constant):
        return {"value": node.value}
    items = [[key, encode(item)] for key, item in node.items.items()]
    marks = {"attributes": node.attributes, "ordered": node.is_ordered}
    return {"kind": node.kind, "class": node.class_name, "items": items, **marks}


def decode(data: dict[str, Any]) -> Node:
    if "port" in data:
        shape = tuple(map(int, data["shape"]))
        return Slot(data["port"], TensorType(find_dtype(data["dtype"]), shape))
    if "value" in data:
        return Constant(data["value"])
    items = {key: decode(item) for key, item in data["items"]}
    attributes, is_ordered = dict(data.get("attributes", {})), bool(data.get("ordered"))
    return Container(data["kind"], items, str(data["class"]), None, attributes, is_ordered)
