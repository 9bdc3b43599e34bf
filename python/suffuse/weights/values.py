"""The weights that a program needs, and the values that it has for them."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from suffuse._runtime import StoredTensor
from suffuse.errors import Error
from suffuse.support.meta import has_values
from suffuse.support.tensors import (
    DTYPES,
    TensorType,
    are_equal,
    as_real,
    as_whole,
    check_readable,
    describe,
    is_dense,
    is_dtensor,
    name_dtype,
)
from suffuse.weights.checkpoints import load
from suffuse.weights.copies import Copies, Value, copy_on_write
from suffuse.weights.views import View, find_views

_ADAPTER_NAME = re.compile(r"(\blora_\w+)\.[^.]+(\.weight|\.bias)?$")
_SAVED_MODULE = re.compile(r"\bmodules_to_save\.[^.]+\.")
_COMPILED_IN = (
    "a model that is reached through a function is compiled in, so make it a submodule of a "
    "torch.nn.Module"
)


def _is_narrower(dtype: torch.dtype, than: torch.dtype) -> bool:
    return dtype.is_floating_point and torch.finfo(dtype).max < torch.finfo(than).max


def _convert(name: str, tensor: Tensor, dtype: torch.dtype, target: str = "cpu") -> Tensor:
    """A copy, in which no number has become an infinity. It stays on a GPU that `target` reads."""
    tensor = as_whole(tensor.detach()) if is_dtensor(tensor) else tensor
    check_readable(f"weight '{name}'", tensor)
    real = as_real(tensor)
    device = real.device if real.device.type == target else torch.device("cpu")
    if device.type != "cpu" and real.dtype == dtype and real.is_contiguous():
        return copy_on_write(real)
    copy = real.to(device, dtype, copy=True, memory_format=torch.contiguous_format)
    if _is_narrower(dtype, real.dtype) and copy.isinf().any():
        for lost in real.cpu()[copy.isinf().cpu() & real.isfinite().cpu()][:1]:
            raise Error(f"weight '{name}': {lost.item():g} is too large for {name_dtype(dtype)}")
    return copy


def _find_type(value: object) -> TensorType | None:
    if isinstance(value, StoredTensor):
        return TensorType.of_port(value.dtype, value.shape) if value.dtype in DTYPES else None
    if not isinstance(value, Tensor) or not is_dense(value):
        return None
    return TensorType(value.dtype.to_real(), (*value.shape, *[2] * value.is_complex()))


def _check_type(key: str, value: object, wanted: TensorType) -> Value:
    type_ = _find_type(value)
    if isinstance(value, Value) and type_ and type_.shape == wanted.shape:
        are_floats = type_.dtype.is_floating_point and wanted.dtype.is_floating_point
        if type_.dtype == wanted.dtype or (are_floats and type_.dtype.itemsize > 1):
            return value
    given = str(type_ or value.dtype) if isinstance(value, StoredTensor) else describe(value)
    if wanted.dtype.is_floating_point and re.search(r"(float|int|^F|^I|^U)8", given):
        given += "; 8-bit weights mean nothing without their scales, so dequantise them first"
    raise Error(f"weight '{key}': expected {wanted}, given {given}")


def _take(source: Mapping[Any, object], keys: list[str], wanted: TensorType, target: str) -> Value:
    """The one value that `source` has under `keys`. That of a file stays there."""
    key, *others = keys
    value = _check_type(key, source[key], wanted)
    taken: Value = value
    if isinstance(value, Tensor):
        taken = _convert(key, value, wanted.dtype, target)
    elif _is_narrower(wanted.dtype, DTYPES[value.dtype]):
        _convert(key, load(value), wanted.dtype)
    for other in (each for each in others if source[each] is not value):
        twin = _convert(other, load(_check_type(other, source[other], wanted)), wanted.dtype)
        if not are_equal(twin, load(taken).to(twin)):
            raise Error(f"the weights '{key}' and '{other}' are tied, but their values differ")
    return taken


def _list_names(names: list[str], most: int = 20) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"'{name}'" for name in names[:most]) + more


def _find_prefix(given: Collection[Any], names: Collection[str]) -> str:
    """What the keys of a peft model lack, if that is a submodule."""
    if any(key in names for key in given):
        return ""
    lora = next((key for key in map(str, given) if "lora_" in key), None)
    found = {name.removesuffix(lora) for name in names if lora and name.endswith(f".{lora}")}
    fitting = sorted(each for each in found if all(f"{each}{key}" in names for key in given))
    if len(fitting) > 1:
        raise Error(f"the keys lack a prefix, which could be any of {_list_names(fitting)}; add it")
    return fitting[0] if fitting else ""


def name_weights(module: nn.Module) -> dict[str, Tensor]:
    """By every name that each has: in the state dict, and as an attribute."""
    named = itertools.chain(
        module.named_parameters(remove_duplicate=False),
        module.named_buffers(remove_duplicate=False),
        module.state_dict(keep_vars=True).items(),
    )
    return {name: value for name, value in named if isinstance(value, Tensor)}


def _is_alias(a: Tensor, b: Tensor) -> bool:
    is_alike = (a.dtype, a.device) == (b.dtype, b.device)
    return (
        is_alike and all(is_dense(each) and has_values(each) for each in (a, b)) and a.is_set_to(b)
    )


def _find_keys(module: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, list[str]]:
    """By identity and not by name, since a hook may rename the keys of a state dict."""
    sharers = defaultdict(list)
    for key, value in module.state_dict(keep_vars=True).items():
        sharers[id(value)].append(key)
    own = name_weights(module)

    def find_own(name: str, tensor: Tensor) -> Tensor:
        if name in own:
            return own[name]
        # To export, a weight that is read through a plain list is a constant.
        return next((each for each in own.values() if _is_alias(each, tensor)), tensor)

    return {name: sharers[id(find_own(name, tensor))] for name, tensor in tensors.items()}


@dataclass(frozen=True)
class Weights:
    types: dict[str, TensorType]
    # Real and contiguous, or in a file. Nothing else writes to them, since the runtime reads some
    # in place and keeps what it computed from others. The meta device leaves gaps.
    values: dict[str, Value]
    # Each weight's keys in a state dict: several if it is tied, and none for a constant, a view or
    # a non-persistent buffer.
    keys: dict[str, list[str]]
    views: dict[str, View] = field(default_factory=dict)
    target: str = "cpu"

    @staticmethod
    def describe(module: nn.Module, tensors: Mapping[str, Tensor]) -> "Weights":
        """Without any values."""
        types = {name: TensorType.of(as_real(tensor)) for name, tensor in tensors.items()}
        keys = _find_keys(module, tensors)
        unkeyed = {name: tensor for name, tensor in tensors.items() if not keys[name]}
        return Weights(types, {}, keys, find_views(unkeyed, module.state_dict(keep_vars=True)))

    @staticmethod
    def of_module(
        module: nn.Module, tensors: Mapping[str, Tensor], target: str, copies: Copies
    ) -> "Weights":
        weights = Weights.describe(module, tensors)

        def copy(name: str, tensor: Tensor) -> Value:
            check_readable(f"weight '{name}'", tensor)
            if (earlier := copies.find(name, as_real(tensor))) is not None:
                return earlier
            return copies.share(name, _convert(name, tensor, weights.types[name].dtype, target))

        values = {name: copy(name, x) for name, x in tensors.items() if has_values(x)}
        return replace(weights, values=values, target=target)

    def share(self, copies: Copies, old: "Weights") -> "Weights":
        """Of the values that are not `old`'s, an equal copy serves if there is one."""
        new = {name: x for name, x in self.values.items() if x is not old.values.get(name)}
        return replace(self, values=self.values | {n: copies.share(n, x) for n, x in new.items()})

    def adopt(self, other: "Weights") -> "Weights":
        """With the values of `other`, which is of the same module. Itself if it has them."""
        # Export numbers the tensors that a trace makes, and two traces may differ in those.
        shared = (x for x in self.types if x in other.values and not x.startswith("lifted_tensor"))
        new = {x: other.values[x] for x in shared if other.values[x] is not self.values.get(x)}
        return replace(self, values=self.values | new) if new else self

    def list_constants(self) -> Iterator[tuple[str, Tensor]]:
        """The values that no state dict would replace."""
        for name, value in self.values.items():
            if not self.keys[name] and name not in self.views:
                yield name, load(value)

    def check_complete(self) -> None:
        if missing := [name for name in self.types if name not in self.values]:
            raise Error(
                f"the program has no values for the weights {_list_names(missing)}; "
                "give them to update_weights"
            )

    def _find(self, name: str, sources: list[Mapping[Any, object]]) -> Value | None:
        wanted = self.types[name]
        for source in sources:
            if keys := [key for key in dict.fromkeys([name, *self.keys[name]]) if key in source]:
                value = _take(source, keys, wanted, self.target)
                # A constant outlasts the next update, and so perhaps its file.
                return value if self.keys[name] else load(value).to(wanted.dtype)
        view = self.views.get(name)
        for source in sources:
            if view and view.key in source:
                whole = TensorType(wanted.dtype, (*view.base_shape,))
                base = load(_take(source, [view.key], whole, self.target))
                return _convert(name, view.take(base, wanted.shape), wanted.dtype, self.target)
        return None

    def _list_keys(self) -> set[str]:
        viewed = (view.key for view in self.views.values())
        return {*self.types, *itertools.chain(*self.keys.values()), *viewed}

    def resolve_keys(
        self, source: Mapping[Any, object], unused: Collection[str]
    ) -> dict[str, object]:
        """For some of the weights, where a key that names none would be lost in silence.

        `unused` are the module's other keys. peft saves an adapter's keys without its name, and
        DoRA's also without what follows.
        """
        known, by_short = self._list_keys(), defaultdict(list)
        for key in sorted({*known, *unused}):
            shorts = {_ADAPTER_NAME.sub(kept, key) for kept in (r"\1\2", r"\1")}
            for short in {key, *shorts, _SAVED_MODULE.sub("", key)}:
                by_short[short].append(key)
        resolved, unknown, prefix = {}, [], _find_prefix(source, by_short)
        for given, value in source.items():
            key = f"{prefix}{given}"
            meant = [key] if key in known or key in unused else by_short.get(key, [])
            meant = [each for each in meant if each in known] or meant[:1]
            if len(meant) > 1:
                raise Error(
                    f"the key '{key}' could be any of {_list_names(meant)}; name its adapter"
                )
            if not meant:
                unknown.append(key)
            elif meant[0] in known:
                resolved[meant[0]] = value
        if unknown:
            hint = f"; {_COMPILED_IN}" if self.types and not any(self.keys.values()) else ""
            raise Error(
                f"the program has no weight{'s' * (len(unknown) > 1)} {_list_names(unknown)}{hint}"
            )
        return resolved

    def _list_missing(self, missing: list[str], given: list[object]) -> Iterator[str]:
        shown = [self.views[name].key if name in self.views else name for name in missing]
        yield f"missing weight{'s' * (len(missing) > 1)} {_list_names(shown)}"
        used = self._list_keys()
        if unused := [str(key) for key in given if key not in used]:
            yield f"unused key{'s' * (len(unused) > 1)} {_list_names(unused)}"
        if absent := [name for name in missing if not self.keys[name] and name not in self.views]:
            yield f"no state dict holds {_list_names(absent)}, so pass them as buffers="

    def update(self, *sources: Mapping[Any, object], may_leave_gaps: bool = False) -> "Weights":
        """Takes each weight from the first of `sources` that has it. Tensors are copied."""
        found: dict[str, Value] = {}
        missing: list[str] = []
        problems: list[str] = []
        for name in self.types:
            try:
                value = self._find(name, list(sources))
            except Error as error:
                problems.append(str(error))
                continue
            if value is not None:
                found[name] = value
            elif self.keys[name] or name in self.views or name not in self.values:
                missing.append(name)
        if missing and not may_leave_gaps:
            problems += self._list_missing(missing, list(itertools.chain(*sources)))
        if problems:
            raise Error("\n".join(problems))
        if self.types and any(sources) and not found:
            raise Error(f"none of these keys names a weight of the program; {_COMPILED_IN}")
        return replace(self, values=self.values | found)
