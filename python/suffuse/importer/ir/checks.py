"""Conditions on data that fail a call, where PyTorch would raise."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

import torch

from suffuse.importer.ir.value import Effect, Value, broadcast, cast
from suffuse.support.syntax import spell_attributes


@dataclass(frozen=True)
class _Scope:
    made: list[Effect]
    # Where this is true, PyTorch would not have come here.
    is_skipped: Value | bool = False


_scope: ContextVar[_Scope] = ContextVar("checks")


@contextmanager
def _entering(scope: _Scope) -> Iterator[None]:
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)


@contextmanager
def collecting(made: list[Effect]) -> Iterator[None]:
    with _entering(_Scope(made)):
        yield


@contextmanager
def unless(condition: Value | bool) -> Iterator[None]:
    """The checks that are made within do not count if `condition` holds."""
    scope = _scope.get()
    with _entering(replace(scope, is_skipped=_either(scope.is_skipped, condition))):
        yield


def _either(a: Value | bool, b: Value | bool) -> Value | bool:
    if isinstance(a, Value) and isinstance(b, Value):
        return a | b
    return True if a is True or b is True else b if a is False else a


def require(holds: Value, message: str, *shown: Value) -> None:
    """Each "{}" in `message` stands for one of `shown`, at the first element that is false."""
    scope = _scope.get()
    excused = _either(holds, scope.is_skipped)
    if not isinstance(excused, Value) or excused.size == 0:
        return
    operands = (excused, *(broadcast(cast(each, torch.float64), holds.shape) for each in shown))
    attributes = spell_attributes({"message": message})
    scope.made.append(Effect((), torch.bool, "graph.check", operands, attributes))
