"""How a traced module shapes its backward pass: by its own functions, and by checkpoints."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx, _SingleLevelFunction
from torch.utils._pytree import tree_map_only

from suffuse.errors import Error
from suffuse.support.syntax import Segments
from suffuse.tracing.emitting import emit
from suffuse.tracing.repeats import Call


def _is_tracked(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad and value.numel() > 0


class _Context(FunctionCtx):
    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.materialize_grads = True
        self.to_save = self.non_differentiable = self.dirty_tensors = ()

    @property
    def saved_tensors(self) -> Any:
        return self.to_save


def apply_function(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As `Function.apply`. The backward method becomes the body of a `grad.custom`."""
    if cls.__name__.startswith("GeneratedBackwardFor"):
        # An op from `torch.library`, which is in the graph already.
        return super(torch.autograd.Function, cls).apply(*args, **kwargs)
    needs = tuple(torch.is_grad_enabled() and _is_tracked(each) for each in args)
    context = _Context(needs)
    with torch.no_grad():
        if cls.setup_context is _SingleLevelFunction.setup_context:
            result = cls.forward(context, *args, **kwargs)
        else:
            bound = inspect.signature(cls.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            cls.setup_context(context, bound.args, result := cls.forward(*bound.args))
        if not any(needs):
            return result
        if context.dirty_tensors:
            raise Error(f"{cls.__name__} changes an argument in place, and has a backward method")
        outputs = list(result) if isinstance(result, tuple) else [result]
        places = [
            place
            for place, each in enumerate(outputs)
            if isinstance(each, Tensor) and each.dtype.to_real().is_floating_point
            if not any(each is other for other in context.non_differentiable)
        ]
        if not places:
            return result
        if len(outputs) > 1 and not context.materialize_grads:
            raise Error(f"{cls.__name__} asks which of its results are used, which may change")
        values = [outputs[place].detach() for place in places]
        arguments = emit("arguments", [], values)
        cotangents = [torch.zeros_like(x) if isinstance(x, Tensor) else None for x in outputs]
        for place, argument in zip(places, arguments, strict=True):
            cotangents[place] = argument.clone()
        found = cls.backward(context, *cotangents)
        pairs = zip(
            args, found if isinstance(found, tuple | list) else [found], needs, strict=False
        )
        used = [
            (x, gradient) for x, gradient, is_needed in pairs if is_needed and gradient is not None
        ]
        gradients = [gradient.sum_to_size(x.shape).to(x.dtype) for x, gradient in used]
    operands = Segments(values, [x for x, _ in used])
    made = emit("grad.custom", operands, values, Call(arguments, gradients))
    for place, each in zip(places, made, strict=True):
        outputs[place] = each
    return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def checkpoint(
    function: Callable[..., Any],
    args: Any,
    kwargs: Any,
    use_reentrant: bool | None = None,
    **_: Any,
) -> Any:
    """As `torch.utils.checkpoint.checkpoint`. Marks what goes in and what comes out."""
    if use_reentrant is not False and not any(map(_is_tracked, args)):
        with torch.no_grad():
            return function(*args, **kwargs)
    marked: dict[int, Tensor] = {}

    def mark(x: Tensor, end: bool = False) -> Tensor:
        if not (torch.is_grad_enabled() and x.is_floating_point() and x.numel()):
            return x
        if id(x) not in marked:
            (marked[id(x)],) = emit("grad.checkpoint", [x], [x], end=end)
        return marked[id(x)]

    # A container may be changed in place, so it stays the caller's.
    args = [mark(x) if isinstance(x, Tensor) else x for x in args]
    kwargs = {name: mark(x) if isinstance(x, Tensor) else x for name, x in kwargs.items()}
    result = function(*args, **kwargs)
    if any(each._version for each in marked.values()):
        raise Error("a checkpointed function changes an argument in place")
    return tree_map_only(Tensor, lambda x: mark(x, end=True), result)
