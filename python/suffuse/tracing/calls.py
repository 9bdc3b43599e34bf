"""Watches the calls of PyTorch while tracing, and stops those that would act outside it."""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NoReturn
from unittest import mock

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake
from torch.overrides import TorchFunctionMode

from suffuse import _runtime
from suffuse.errors import Error, StateError
from suffuse.tracing.repeats import NO_STATE

_AUTOCAST_DEVICES = ("cpu", "cuda")
_DATA: Any = Tensor.data
# With a real tensor and a number, tracing carries these out.
_IN_PLACE = ("add_", "sub_", "mul_", "div_", "floor_divide_", "true_divide_")

singular_events: ContextVar[int] = ContextVar("singular_events", default=0)


class TakesGradients(BaseException):
    """Ends a trace that has not followed autograd. It must pass the user's handlers."""


def _ask_for_autograd(*_: Any, **__: Any) -> NoReturn:
    raise TakesGradients


def forbid_repeating() -> None:
    """For something that the graph does not show, and that the calls under way have done."""
    singular_events.set(singular_events.get() + 1)


def _note_running_averages(func: Any, args: Any, kwargs: Any) -> None:
    """A norm changes them in place, and tells no one."""
    if args[5] if len(args) > 5 else kwargs.get("training", kwargs.get("use_input_stats")):
        given = args[1:3] if inspect.isfunction(func) else args[3:5]
        for each in (*given, kwargs.get("running_mean"), kwargs.get("running_var")):
            if each is not None:
                _require_fake(each)
                torch.autograd.graph.increment_version(each)
                forbid_repeating()


def _require_fake(changed: object) -> None:
    if isinstance(changed, Tensor) and not is_fake(changed):
        raise StateError(
            f"this changes in place a tensor that outlives the call, but {NO_STATE}",
            needs_line=True,
        )


class _Watcher(TorchFunctionMode):
    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.autograd.grad:
            raise TakesGradients
        if func == _DATA.__get__:
            return args[0].detach()
        if func == _DATA.__set__:
            raise Error("a compiled module cannot assign to .data; compute a new tensor instead")
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in ("batch_norm", "instance_norm"):
            _note_running_averages(func, args, kwargs)
        _require_fake(args[0] if name in _IN_PLACE else kwargs.get("out"))
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        return _runtime.call_unprofiled(func, tuple(args), kwargs)


@contextmanager
def patching(owner: Any, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Replaces a function of a module, or a class method, for this thread alone."""
    thread, is_class = threading.get_ident(), isinstance(owner, type)
    original: Any = inspect.getattr_static(owner, name, None)

    def choose(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == thread:
            return replacement(*args, **kwargs)
        return (original.__get__(None, args[0]) if is_class else original)(
            *args[is_class:], **kwargs
        )

    with mock.patch.object(owner, name, classmethod(choose) if is_class else choose, create=True):
        yield


def _refuse_seed(_: int) -> NoReturn:
    raise Error("a compiled module cannot set a seed; set it before the call")


@contextmanager
def watching_calls() -> Iterator[None]:
    transforms = torch._functorch.eager_transforms
    with (
        _Watcher(),
        # Every way to `torch.manual_seed` leads here first.
        patching(torch.cuda, "manual_seed_all", _refuse_seed),
        patching(transforms, "_vjp_with_argnums", _ask_for_autograd),
        patching(transforms, "grad_and_value_impl", _ask_for_autograd),
    ):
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


def has_saving_hooks() -> bool:
    """As within a checkpoint."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("they are in use"):
            return False
    except RuntimeError:
        return True


def without_saving_hooks() -> AbstractContextManager[object]:
    """For ops that are no part of the caller's autograd graph."""
    if not has_saving_hooks():
        return nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x)
