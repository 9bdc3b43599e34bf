"""Watches the calls of PyTorch while tracing, and stops those that would act outside it."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake
from torch.overrides import TorchFunctionMode

from suffuse import _runtime
from suffuse.errors import Error
from suffuse.tracing.repeats import NO_STATE

_AUTOCAST_DEVICES = ("cpu", "cuda")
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
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        return _runtime.call_unprofiled(func, tuple(args), kwargs)


@contextmanager
def watching_calls() -> Iterator[None]:
    # Every way to `torch.manual_seed` leads here first.
    seed_all, thread = torch.cuda.manual_seed_all, threading.get_ident()

    def refuse_seed(seed: int) -> None:
        if threading.get_ident() == thread:
            raise Error("a compiled module cannot set a seed; set it before the call")
        seed_all(seed)

    with _Watcher(), mock.patch.object(torch.cuda, "manual_seed_all", refuse_seed):
        yield


@contextmanager
def intercepting_modules(
    handle: Callable[[nn.Module, Callable[[], Any], Any, Any], Any],
) -> Iterator[None]:
    """`handle` gets each module that this thread calls, the call, and its arguments."""
    call: Any = nn.Module._call_impl
    thread = threading.get_ident()

    def intercept(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        # Dynamo reads the branches of `torch.cond`.
        if torch.compiler.is_dynamo_compiling() or threading.get_ident() != thread:
            return call(module, *args, **kwargs)
        return handle(module, lambda: call(module, *args, **kwargs), args, kwargs)

    with mock.patch.object(nn.Module, "_call_impl", intercept):
        yield


def find_autocast() -> dict[str, torch.dtype]:
    """By the type of device, for those where it is on."""
    casting = filter(torch.is_autocast_enabled, _AUTOCAST_DEVICES)
    return {device: torch.get_autocast_dtype(device) for device in casting}


@contextmanager
def autocasting(dtypes: Mapping[str, torch.dtype]) -> Iterator[None]:
    """Makes that what `find_autocast` gives."""
    with ExitStack() as stack:
        for device in sorted({*find_autocast(), *dtypes}):
            stack.enter_context(torch.autocast(device, dtypes.get(device), device in dtypes))
        yield
