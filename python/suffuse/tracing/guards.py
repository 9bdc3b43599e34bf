"""Tells whether a module is still the one that a program was traced from, weights aside."""

import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

from torch import Tensor, nn

from suffuse.errors import Error
from suffuse.meta import has_values
from suffuse.tensors import are_equal, as_real, is_dense
from suffuse.tracing.state import State, summarise
from suffuse.tracing.wrapper import Wrapper, find_model, find_roots


def _find_numbers(state: State) -> Iterator[tuple[str, Tensor]]:
    """The tensors of one element, whose values tracing works with."""
    for path, slot in state.slots.items():
        value = slot.value
        is_real = isinstance(value, Tensor) and is_dense(value) and has_values(value)
        if isinstance(value, Tensor) and is_real and value.numel() == 1:
            yield path, value


@contextmanager
def keeping_numbers(state: State) -> Iterator[None]:
    """Tracing carries out a change in place, if the tensor has one element."""
    saved = [(tensor, tensor.detach().clone()) for _, tensor in _find_numbers(state)]
    try:
        yield
    finally:
        for tensor, old in saved:
            if not _holds(tensor, old):
                tensor.detach().copy_(old)


def _holds(live: Tensor, value: Tensor) -> bool:
    """Whether `live` is `value`, perhaps moved or converted."""
    live = as_real(live).cpu()
    return are_equal(live, as_real(value).to(live))


class Guards:
    def __init__(
        self,
        module: nn.Module,
        written: Collection[str],
        constants: Mapping[str, tuple[Tensor, Tensor]],
        is_unchanged: Callable[[nn.Module], bool],
    ) -> None:
        """`constants` has, by name, each tensor that is in no state dict and the program's copy.

        `is_unchanged` traces a module again, and says whether that gives the same program.
        """
        # No one else keeps a wrapper alive.
        self._wrapper = module if isinstance(module, Wrapper) else None
        self._module = weakref.ref(module)
        self._written = set(written)
        self._is_unchanged = is_unchanged
        state = State(find_roots(module))
        self._summary = self._summarise(module, state)
        paths = {id(slot.value): path for path, slot in state.slots.items()}
        self._constants = {
            name: (paths[id(live)], copy)
            for name, (live, copy) in constants.items()
            if paths.get(id(live)) in self._summary
        }

    def _summarise(self, module: nn.Module, state: State) -> dict[str, object]:
        """Leaves out the caches that tracing fills, and the values of weights."""
        ignored, summary = set(self._written), {}
        for path, slot in state.slots.items():
            if slot.is_volatile or path in ignored or slot.parent in ignored:
                ignored.add(path)
            else:
                summary[path] = summarise(slot.value)
        weights = {*map(id, find_model(module).state_dict(keep_vars=True).values())}
        for path, tensor in _find_numbers(state):
            if path in summary and id(tensor) not in weights:
                summary[path] = f"a tensor of {tensor.item()}"
        return summary

    def check(self, values: Mapping[str, object], replaced: Collection[object]) -> None:
        """`values` are the program's weights, of which those in `replaced` are about to change."""
        if (module := self._module()) is None:
            return
        state = State(find_roots(module))
        summary = self._summarise(module, state)
        if summary != self._summary and not self._is_unchanged(module):
            raise Error(
                f"the module has changed in more than its weights: {self._compare(summary)}; "
                "change that back, or compile it again"
            )
        self._summary = summary
        for name, (path, copy) in self._constants.items():
            live = state.slots[path].value if path in state.slots else None
            if name in replaced or not isinstance(live, Tensor) or not has_values(live):
                continue
            if not any(isinstance(x, Tensor) and _holds(live, x) for x in (copy, values[name])):
                raise Error(
                    f"{path} has changed since compiling, and is in no state dict; pass it as "
                    f"buffers={{{name!r}: ...}}, or compile again"
                )

    def _compare(self, summary: Mapping[str, object]) -> str:
        changes = []
        for path in {**self._summary, **summary}:
            old, new = (each.get(path, "not there") for each in (self._summary, summary))
            if old != new:
                is_array = isinstance(old, bytes) or isinstance(new, bytes)
                changes.append(f"{path} differs" if is_array else f"{path} was {old}, and is {new}")
        more = f", and {len(changes) - 3} more" if len(changes) > 3 else ""
        return "; ".join(changes[:3]) + more
