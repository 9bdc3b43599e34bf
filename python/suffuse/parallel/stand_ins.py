"""Weights that are only aliases of the user's, to which their gradients belong."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

_originals: ContextVar[dict[int, Tensor] | None] = ContextVar("originals", default=None)


@contextmanager
def standing_in(aliases: Sequence[Tensor], originals: Sequence[Tensor]) -> Iterator[None]:
    token = _originals.set(dict(zip(map(id, aliases), originals, strict=True)))
    try:
        yield
    finally:
        _originals.reset(token)


def find_original(weight: Tensor) -> Tensor:
    return (_originals.get() or {}).get(id(weight), weight)
