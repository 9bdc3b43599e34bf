"""The weights that a program needs, and the values that it has for them."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from suffuse.checkpoints import Unreadable
from suffuse.errors import Error
from suffuse.meta import has_values
from suffuse.tensors import TensorType, as_real, check_readable, describe, is_dense


def _copy(name: str, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    check_readable(f"weight '{name}'", tensor)
    return as_real(tensor).to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)


def _fits(value: object, wanted: TensorType) -> bool:
    if not isinstance(value, Tensor) or not is_dense(value):
        return False
    shape = (*value.shape, 2) if value.is_complex() else tuple(value.shape)
    converts = wanted.dtype.is_floating_point and (value.is_floating_point() or value.is_complex())
    return shape == wanted.shape and (value.dtype == wanted.dtype or converts)


def _list_names(names: list[str], most: int = 20) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"'{name}'" for name in names[:most]) + more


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
    # Real, contiguous and on the CPU. Nothing else writes to them, since the runtime reads some in
    # place and keeps what it computed from others. A module on the meta device leaves gaps.
    values: dict[str, Tensor]
    # Each weight's keys in a state dict: several if it is tied, and none for a constant or a
    # non-persistent buffer.
    keys: dict[str, list[str]]

    @staticmethod
    def of_module(module: nn.Module, tensors: Mapping[str, Tensor]) -> "Weights":
        types = {name: TensorType.of(as_real(tensor)) for name, tensor in tensors.items()}
        values = {n: _copy(n, t, types[n].dtype) for n, t in tensors.items() if has_values(t)}
        return Weights(types, values, _find_keys(module, tensors))

    def check_complete(self) -> None:
        if missing := [name for name in self.types if name not in self.values]:
            raise Error(
                f"the program has no values for the weights {_list_names(missing)}; "
                "give them to update_weights"
            )

    def update(
        self, lent: Mapping[Any, object], mapped: Mapping[str, object], may_leave_gaps: bool = False
    ) -> "Weights":
        """Takes a caller's tensors, which it copies, and those of a file, which it need not."""
        values = dict(self.values)
        is_ignored = bool(self.types and (lent or mapped))
        missing: list[str] = []
        problems: list[str] = []
        for name, wanted in self.types.items():
            sources = itertools.product((lent, mapped), (name, *self.keys[name]))
            source, key = next(((s, k) for s, k in sources if k in s), (None, name))
            if source is None:
                if not may_leave_gaps and (self.keys[name] or name not in values):
                    missing.append(name)
                continue
            value, is_ignored = source[key], False
            if not isinstance(value, Tensor) or not _fits(value, wanted):
                given = value.dtype if isinstance(value, Unreadable) else describe(value)
                problems.append(f"weight '{key}': expected {wanted}, given {given}")
            else:
                values[name] = _copy(key, value, wanted.dtype) if source is lent else value
        if missing:
            problems.append(f"missing weight{'s' * (len(missing) > 1)} {_list_names(missing)}")
        if missing and is_ignored:
            problems.append(f"the given keys are {_list_names([*map(str, [*lent, *mapped])], 3)}")
        if absent := [name for name in missing if not self.keys[name]]:
            problems.append(f"no state dict holds {_list_names(absent)}, so pass them as buffers=")
        if problems:
            raise Error("\n".join(problems))
        if is_ignored:
            raise Error(
                "none of these keys names a weight of the program; a model that is reached "
                "through a function is compiled in, so make it a submodule of a torch.nn.Module"
            )
        return replace(self, values=values)
