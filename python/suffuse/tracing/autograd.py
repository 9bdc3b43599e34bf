"""Follows autograd while tracing, so that the graph shows where gradients stop and are taken.

PyTorch keeps its own books on the fake tensors, and never runs a backward pass on them. A tensor
that is used where gradients are off is detached in the graph, so the graph has no modes.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
import torch.utils.checkpoint
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from suffuse.errors import Error
from suffuse.tracing.calls import patching
from suffuse.tracing.custom_gradients import apply_function, checkpoint
from suffuse.tracing.inner_gradients import TRANSFORMS, take_gradients

_REQUIRES_GRAD: Any = Tensor.requires_grad
_GRAD: Any = Tensor.grad
_VIEWS = [getattr(Tensor, name).__get__ for name in ("T", "mT", "H", "mH", "real", "imag", "data")]
_REFUSED = {
    Tensor.backward: "call backward(); use torch.autograd.grad",
    torch.autograd.backward: "call backward(); use torch.autograd.grad",
    Tensor.register_hook: "register a hook on a tensor",
    _GRAD.__set__: "assign to .grad",
    Tensor.retain_grad: "retain the gradient of a tensor",
}


@dataclass(frozen=True)
class Tracked:
    """What a caller takes gradients of, and whether it has them on."""

    inputs: tuple[str, ...] = ()
    has_weights: bool = False
    is_enabled: bool = True

    @property
    def is_empty(self) -> bool:
        return not self.inputs and not self.has_weights


def _is_foreign(node: object) -> bool:
    """A function whose `apply` was looked up before tracing has passed us by."""
    return isinstance(node, BackwardCFunction) and "GeneratedBackwardFor" not in type(node).__name__


class Follower(TorchFunctionMode):
    def __init__(self, tracked: Tracked) -> None:
        super().__init__()
        self._tracked = tracked
        # By `id`, each with the tensor that it stands for since `requires_grad` was set.
        self._leaves: dict[int, tuple[Tensor, Tensor]] = {}

    def resolve(self, tensor: Tensor) -> Tensor:
        with torch._C.DisableTorchFunction():
            while id(tensor) in self._leaves:
                tensor = self._leaves[id(tensor)][1]
            if _is_foreign(tensor.grad_fn):
                raise Error(
                    f"{type(tensor.grad_fn).__name__} cannot be followed; call it as "
                    "`TheFunction.apply(...)`, and not by another name"
                )
        return tensor

    def _set_requires_grad(self, given: Tensor, requires_grad: bool = True) -> Tensor:
        tensor = self.resolve(given)
        if tensor.requires_grad == requires_grad:
            return given
        if isinstance(tensor, nn.Parameter) or not is_fake(tensor):
            raise Error("a compiled module cannot set requires_grad of a tensor that outlives it")
        leaf = tensor.detach()
        with torch._C.DisableTorchFunction():
            leaf.requires_grad_(requires_grad)
        self._leaves[id(tensor)] = tensor, leaf
        return given

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch._C._set_grad_enabled:
            with torch._C.DisableTorchFunction():
                return func(*args)
        if func is Tensor.requires_grad_ or func == _REQUIRES_GRAD.__set__:
            return self._set_requires_grad(*args, **kwargs)
        if func is Tensor.detach_:
            tensor = self.resolve(args[0])
            self._leaves[id(tensor)] = tensor, tensor.detach()
            return args[0]
        if func is torch.autograd.grad:
            with self:
                return take_gradients(*_map_tensors(self.resolve, args), **kwargs)
        if func in _REFUSED:
            raise Error(f"a compiled module cannot {_REFUSED[func]}")
        if func is nn.functional.embedding and kwargs.get("sparse") and args[1].requires_grad:
            raise Error("a compiled module gives no sparse gradients")
        computes = getattr(func, "__name__", "") not in ("__get__", "__set__") or func in _VIEWS
        is_off = computes and not torch.is_grad_enabled()
        # What an op gives back as it is, is the caller's own tensor.
        originals: dict[int, Tensor] = {}

        def substitute(given: Tensor) -> Tensor:
            tensor = self.resolve(given)
            if tensor.requires_grad and is_off:
                tensor = tensor.detach()
            elif (
                tensor.requires_grad
                and computes
                and self._tracked.has_weights
                and not is_fake(tensor)
            ):
                raise Error("this reads a tensor that requires gradients, but not as a parameter")
            originals[id(tensor)] = given
            return tensor

        args, kwargs = _map_tensors(substitute, (args, kwargs))
        result = func(*args, **kwargs)
        return originals.get(id(result), result)


def _map_tensors(function: Any, value: Any) -> Any:
    """Other containers, such as a `torch.Size`, must keep their classes."""
    if isinstance(value, Tensor):
        return function(value)
    if type(value) in (tuple, list):
        return type(value)(_map_tensors(function, each) for each in value)
    if type(value) is dict:
        return {key: _map_tensors(function, each) for key, each in value.items()}
    return value


def _refuse_cond(*_: Any, **__: Any) -> NoReturn:
    raise Error("no gradient passes through torch.cond; use torch.where")


def _refuse_backward_hooks(model: nn.Module) -> None:
    for path, module in model.named_modules():
        if module._backward_hooks or module._backward_pre_hooks:
            raise Error(f"the module '{path}' has a backward hook, which a program cannot call")


@contextmanager
def following_autograd(model: nn.Module, tracked: Tracked) -> Iterator[Follower]:
    _refuse_backward_hooks(model)
    with ExitStack() as stack:
        for name, transform in TRANSFORMS.items():
            stack.enter_context(patching(torch._functorch.eager_transforms, name, transform))
        stack.enter_context(patching(torch.utils.checkpoint, "_checkpoint_impl", checkpoint))
        stack.enter_context(patching(torch.autograd.Function, "apply", apply_function))
        stack.enter_context(patching(torch, "cond", _refuse_cond))
        follower = stack.enter_context(Follower(tracked))
        stack.enter_context(torch.set_grad_enabled(tracked.is_enabled))
        yield follower
