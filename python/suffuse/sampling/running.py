"""Compiles plain functions, and runs them outside any module."""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.overrides import _pop_mode_temporarily
from torch.utils._python_dispatch import _disable_current_modes

from suffuse.compiling import compile
from suffuse.errors import Error
from suffuse.program import Program
from suffuse.support.tensors import TensorType, describe, find_device
from suffuse.tracing.emitting import is_exporting
from suffuse.tracing.wrapper import Wrapper


def require_tracing(name: str) -> None:
    if not is_exporting():
        raise Error(
            f"suffuse.{name} works only inside a module that suffuse.compile is compiling; "
            "suffuse.Sampler makes such a module"
        )


@contextmanager
def on_real_tensors() -> Iterator[None]:
    """Out of the sight of a trace that may be under way."""
    with ExitStack() as stack:
        for _ in range(torch._C._len_torch_function_stack()):
            stack.enter_context(_pop_mode_temporarily())
        with _disable_current_modes(), unset_fake_temporarily():
            yield


def check_tensor(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise Error(f"{name}: expected a tensor, given {describe(value)}")
    if value.numel() == 0:
        raise Error(f"{name}: expected a batch that is not empty, given {describe(value)}")
    return value


def check_function(name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise Error(f"{name}: expected a function, given {describe(value)}")
    return value


@dataclass(frozen=True)
class _Task:
    key: Hashable
    types: tuple[TensorType, ...]
    device: torch.device
    function: Callable[..., Any] = field(compare=False)
    options: Mapping[str, Any] = field(compare=False)


@functools.lru_cache(maxsize=32)
def _compile(task: _Task) -> Program:
    example = [torch.empty(each.shape, dtype=each.dtype, device="meta") for each in task.types]
    place = {"target": "cuda", "devices": [task.device.index]} if task.device.type == "cuda" else {}
    return compile(Wrapper(task.function), example, **{**place, **task.options})


def prepare(
    key: Hashable,
    function: Callable[..., Any],
    tensors: Sequence[Tensor],
    options: Mapping[str, Any] | None = None,
) -> Program:
    """Calls with equal keys and types share a program, so the key must determine all else."""
    device = find_device({str(i): tensor for i, tensor in enumerate(tensors)})
    return _compile(_Task(key, tuple(map(TensorType.of, tensors)), device, function, options or {}))


def run(
    key: Hashable,
    function: Callable[..., Any],
    tensors: Sequence[Tensor],
    generator: torch.Generator | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """`function(*tensors)`: as part of the module being traced, or else compiled by itself."""
    if is_exporting():
        return function(*tensors)
    return prepare(key, function, tensors, options)(*tensors, generator=generator)
