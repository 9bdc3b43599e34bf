"""The gradients that a traced module takes itself, each of which becomes a `grad.vjp`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only, tree_unflatten

from suffuse.errors import Error
from suffuse.support.syntax import Segments
from suffuse.support.tensors import describe
from suffuse.tracing.emitting import emit


def _find_used(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[bool]:
    """Whether autograd's graph leads from the outputs to each input."""
    pending = [(x.grad_fn, x.output_nr) for x in outputs]
    edges: set[Any] = set()
    leaves = set(map(id, outputs))
    while pending:
        if (edge := pending.pop()) not in edges and edge[0] is not None:
            edges.add(edge)
            leaves.add(id(getattr(edge[0], "variable", None)))
            pending += edge[0].next_functions
    return [id(x) in leaves or (x.grad_fn, x.output_nr) in edges for x in inputs]


def _emit_vjp(
    outputs: Sequence[Tensor], cotangents: Sequence[Tensor | None], inputs: Sequence[Tensor]
) -> list[Tensor]:
    if any(each.is_complex() for each in (*outputs, *inputs)):
        raise Error("a gradient cannot be taken of a complex tensor or for one; view it as real")
    given = []
    for output, cotangent in zip(outputs, cotangents, strict=True):
        if cotangent is None and output.numel() != 1:
            raise Error(f"a gradient needs a scalar or a cotangent, given {describe(output)}")
        if cotangent is not None and cotangent.shape != output.shape:
            raise Error(
                f"expected a cotangent like {describe(output)}, given {describe(cotangent)}"
            )
        given.append(torch.ones_like(output) if cotangent is None else cotangent.to(output.dtype))
    # They are named by their values here, which detaching would hide.
    with torch.enable_grad():
        return emit("grad.vjp", Segments([*outputs], given, [*inputs], None), inputs)


def _as_list(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def take_gradients(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor | None, ...]:
    """As `torch.autograd.grad`."""
    if is_grads_batched:
        raise Error("torch.autograd.grad: is_grads_batched is not supported")
    outputs, inputs = _as_list(outputs), _as_list(inputs)
    for each in (*outputs, *inputs):
        if not each.requires_grad:
            raise Error(f"torch.autograd.grad: {describe(each)} does not require gradients")
    used = [is_used or materialize_grads for is_used in _find_used(outputs, inputs)]
    if not all(used) and not allow_unused:
        raise Error("torch.autograd.grad: no output depends on an input; pass allow_unused=True")
    cotangents = [None] * len(outputs) if grad_outputs is None else _as_list(grad_outputs)
    gradients = _emit_vjp(outputs, cotangents, inputs)
    kept = gradients if create_graph else [each.detach() for each in gradients]
    return tuple(each if is_used else None for each, is_used in zip(kept, used, strict=True))


def _track(primal: Any) -> Tensor:
    if not isinstance(primal, Tensor) or not primal.is_floating_point():
        raise Error(f"torch.func: expected a tensor of floats, given {describe(primal)}")
    return primal.clone() if primal.requires_grad else primal.detach().requires_grad_()


def _unless_enabled(tree: Any) -> Any:
    """A transform has gradients on within, whatever its caller has."""
    return tree if torch.is_grad_enabled() else tree_map_only(Tensor, Tensor.detach, tree)


def _vjp(
    function: Callable[..., Any], *primals: Any, argnums: Any = None, has_aux: bool = False
) -> tuple[Any, ...]:
    args, is_one = list(_unless_enabled(primals)), isinstance(argnums, int)
    chosen = [argnums] if is_one else range(len(args)) if argnums is None else argnums
    with torch.enable_grad():
        for index in chosen:
            args[index] = tree_map(_track, args[index])
        inputs, tree = tree_flatten(args[argnums] if is_one else tuple(args[i] for i in chosen))
        result = function(*args)
    output, *aux = result if has_aux else (result,)

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: Any = None) -> Any:
        gradients = _emit_vjp(tree_leaves(output), tree_leaves(cotangents), inputs)
        return _unless_enabled(tree_unflatten(gradients, tree))

    return _unless_enabled(output), pull_back, *_unless_enabled(aux)


def _grad_and_value(
    function: Callable[..., Any], argnums: Any, has_aux: bool, args: Any, kwargs: Any
) -> tuple[Any, Any]:
    output, pull_back, *aux = _vjp(
        lambda *given: function(*given, **kwargs), *args, argnums=argnums, has_aux=has_aux
    )
    if not isinstance(output, Tensor) or output.ndim:
        raise Error(f"torch.func.grad: expected a scalar result, given {describe(output)}")
    return pull_back(torch.ones_like(output)), (output, *aux) if has_aux else output


# What `torch.func.vjp`, `grad` and `grad_and_value` call, by its name there.
TRANSFORMS: dict[str, Callable[..., Any]] = {
    "_vjp_with_argnums": _vjp,
    "grad_and_value_impl": _grad_and_value,
}
