"""Stops the calls of PyTorch that would act outside the trace."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.overrides import TorchFunctionMode

from suffuse.errors import Error
from suffuse.tracing.repeats import NO_STATE

_DATA: Any = Tensor.data
# With a real tensor and a number, tracing carries these out.
_IN_PLACE = ("add_", "sub_", "mul_", "div_", "floor_divide_", "true_divide_")


class _Watcher(TorchFunctionMode):
    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == _DATA.__get__:
            return args[0].detach()
        if func == _DATA.__set__:
            raise Error("a compiled module cannot assign to .data; compute a new tensor instead")
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        changed = args[0] if name in _IN_PLACE else kwargs.get("out")
        if isinstance(changed, Tensor) and not is_fake(changed):
            raise Error(f"this changes in place a tensor that outlives the call, but {NO_STATE}")
        return func(*args, **kwargs)


@contextmanager
def watching_calls() -> Iterator[None]:
    # Every way to `torch.manual_seed` leads here first.
    seed_all, thread = torch.cuda.manual_seed_all, threading.get_ident()

    def refuse_seed(seed: int) -> None:
        if threading.get_ident() == thread:
            raise Error("a compiled module cannot set a seed; pass seed= to the program's call")
        seed_all(seed)

    with _Watcher(), mock.patch.object(torch.cuda, "manual_seed_all", refuse_seed):
        yield
