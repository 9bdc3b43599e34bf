"""Tells whether a module is still the one that a program was traced from, weights aside."""

import itertools
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from suffuse.distributed.wrappers import as_plain
from suffuse.errors import Error
from suffuse.support.meta import has_values
from suffuse.support.tensors import are_equal, as_real, find_memory, is_dense
from suffuse.tracing.state import State, summarise
from suffuse.tracing.wrapper import Wrapper, find_model, find_roots
from suffuse.weights.checkpoints import load
from suffuse.weights.values import Weights

# Code does not turn a larger tensor into Python's numbers.
_MOST_NUMBERS = 1 << 12


def _find_tensors(state: State) -> Iterator[tuple[str, Tensor]]:
    for path, slot in state.slots.items():
        value: Any = slot.value
        is_tensor = issubclass(type(value), Tensor) and not is_lazy(value)
        if is_tensor and is_dense(value) and has_values(value):
            yield path, value


@contextmanager
def keeping_numbers(state: State) -> Iterator[None]:
    """Tracing carries out a change in place, if the tensor has one element."""
    saved = [(x, x.detach().clone()) for _, x in _find_tensors(state) if x.numel() == 1]
    try:
        yield
    finally:
        for tensor, old in saved:
            if not _holds(tensor, old):
                tensor.detach().copy_(old)


def _holds(live: Tensor, value: Tensor) -> bool:
    """Whether `live` is `value`, perhaps moved or converted."""
    live, value = as_real(live).cpu(), as_real(value)
    return live.shape == value.shape and are_equal(live, value.to(live))


@dataclass(frozen=True, eq=False)
class _Numbers:
    """The summary of a small tensor, whose values tracing may have worked with."""

    tensor: Tensor

    def __eq__(self, old: object) -> bool:
        return isinstance(old, _Numbers) and _holds(self.tensor, old.tensor)

    def __str__(self) -> str:
        return f"a tensor of {self.tensor.item()}" if self.tensor.numel() == 1 else "a tensor"


class Guards:
    def __init__(
        self,
        module: nn.Module,
        state: State,
        filled: Collection[str],
        weights: Weights,
        tensors: Mapping[str, Tensor],
        retrace: Callable[[nn.Module], Mapping[str, Tensor] | None],
    ) -> None:
        """`weights` are the program's copies of the module's `tensors`.

        `retrace` gives those tensors as a new trace finds them, or None if it has other ops.
        """
        # No one else keeps a wrapper alive.
        self._wrapper = module if isinstance(module, Wrapper) else None
        self._module = weakref.ref(module)
        self._filled = set(filled)
        self._retrace = retrace
        self._functions = state.functions
        self._summary = self._summarise(module, state)
        self._copies = dict(weights.list_constants())
        paths = {id(slot.value): path for path, slot in state.slots.items()}
        self._paths = {
            name: paths[id(tensors[name])]
            for name in self._copies
            if paths.get(id(tensors[name])) in self._summary
        }

    def _summarise(self, module: nn.Module, state: State) -> dict[str, object]:
        """Leaves out the caches that tracing fills, and the values of weights."""
        ignored, summary = set(self._filled), {}
        for path, slot in state.slots.items():
            if slot.holder.is_volatile or path in ignored or slot.parent in ignored:
                ignored.add(path)
            else:
                summary[path] = summarise(slot.value)
        weights = find_model(module).state_dict(keep_vars=True).values()
        own = {*map(id, weights)}
        memory = {find_memory(x) for x in weights if isinstance(x, Tensor) and not is_lazy(x)}
        for path, tensor in _find_tensors(state):
            if path not in summary or id(tensor) in own:
                continue
            if tensor.numel() and find_memory(tensor) in memory:
                summary[path] = "a view of a weight"
            elif tensor.numel() <= _MOST_NUMBERS:
                summary[path] = _Numbers(tensor.detach().clone())
        return summary

    def list_keys(self) -> Collection[str]:
        """Those of the module's state dict, while there is a module."""
        module = self._module()
        return () if module is None else find_model(module).state_dict(keep_vars=True).keys()

    def check(self, old: Weights, new: Weights) -> None:
        """For a program whose weights are about to change from `old` to `new`."""
        if (module := self._module()) is not None:
            with as_plain(find_model(module)):
                self._check(module, old, new)

    def _check(self, module: nn.Module, old: Weights, new: Weights) -> None:
        state = State(find_roots(module), None, self._functions)
        for name, path in self._paths.items():
            live = state.slots[path].value if path in state.slots else None
            if isinstance(live, Tensor) and not self._is_known(name, live, old, new):
                raise Error(
                    f"{path} has changed since compiling, and is in no state dict; pass it as "
                    f"buffers={{{name!r}: ...}}, or compile again"
                )
        summary = self._summarise(module, state)
        changes = list(self._compare(summary))
        if changes and not self._is_traced_alike(module, old, new):
            more = f", and {len(changes) - 3} more" if len(changes) > 3 else ""
            raise Error(
                f"the module has changed in more than its weights: {'; '.join(changes[:3])}{more}; "
                "change that back, or compile it again"
            )
        self._summary = summary

    def _is_known(self, name: str, live: Tensor, old: Weights, new: Weights) -> bool:
        """Whether the program has this value of a constant, or has been given one in its place."""
        if not has_values(live) or name not in new.values:
            return True
        value = new.values[name]
        if name not in self._copies:
            return _holds(live, load(value))
        is_replaced = value is not old.values[name]
        return is_replaced or _holds(live, self._copies[name]) or _holds(live, load(value))

    def _is_traced_alike(self, module: nn.Module, old: Weights, new: Weights) -> bool:
        if (tensors := self._retrace(module)) is None:
            return False
        now = Weights.describe(find_model(module), tensors)
        return all(
            now.keys[name] == new.keys[name]
            and (
                now.views.get(name) == new.views.get(name)
                if now.keys[name] or name in now.views
                else self._is_known(name, tensor, old, new)
            )
            for name, tensor in tensors.items()
        )

    def _compare(self, summary: Mapping[str, object]) -> Iterator[str]:
        for path in {**self._summary, **summary}:
            old, new = (each.get(path, "not there") for each in (self._summary, summary))
            # A tensor on the meta device has lost its numbers.
            if new != old and not (isinstance(old, _Numbers) and new == "a tensor"):
                is_data = isinstance(old, bytes) or isinstance(new, bytes) or str(old) == str(new)
                yield f"{path} differs" if is_data else f"{path} was {old}, and is {new}"
        if self._summary.keys() == summary.keys():
            moved = (a for a, b in zip(self._summary, summary, strict=True) if a != b)
            yield from (f"{path} has moved" for path in itertools.islice(moved, 1))
