"""Takes the derivative of an op from PyTorch, where that of its lowering would not do.

The compiler differentiates products, attention, norms and all that only moves elements. For the
rest, PyTorch's formula settles ties and kinks, and stays finite where a lowering's steps do not.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from suffuse.importer.ir.compound import Argument, Body, emit_compound
from suffuse.importer.ir.pair import Pair
from suffuse.importer.ir.value import Value, cast, widened
from suffuse.importer.items import Item
from suffuse.importer.table import TABLE
from suffuse.support.syntax import Segments

_LINEAR = """
    add sub rsub mul div neg where masked_fill clone copy fill _to_copy convert_element_type
"""
_NOT_POINTWISE = """
    amax amin max min cummax cummin cumprod prod var var_mean std linalg_vector_norm
    logsumexp _cdist_forward softmax _softmax _safe_softmax log_softmax _log_softmax embedding
    scatter_reduce index_reduce median
    relu leaky_relu elu gelu silu mish softplus hardtanh
"""
_CLAMPS = {"aten.clamp.default", "aten.clamp_min.default", "aten.clamp_max.default"}
_OWN, _BORROWED = frozenset(_LINEAR.split()), frozenset(_NOT_POINTWISE.split())


def borrows_derivative(op: OpOverload) -> bool:
    if op.namespace != "aten" or torch.Tag.nondeterministic_seeded in op.tags:
        return False
    if op._overloadname.endswith("_mode"):
        return True
    if str(op) not in TABLE:
        # Autograd too looks only at the ops that a composite one is made of.
        return not op._can_decompose() and not op.is_view
    return op._opname in _BORROWED or (torch.Tag.pointwise in op.tags and op._opname not in _OWN)


def _distances(a: Tensor, b: Tensor, order: float, _: object) -> Tensor:
    distances: Tensor = torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), order, -1)
    return distances


def _fill_at(x: Tensor, dim: int, indices: Tensor, filler: Tensor) -> Tensor:
    return torch.where(
        torch.zeros_like(x, dtype=torch.bool).index_fill(dim, indices, True), filler, x
    )


# The same functions, for ops whose own formula needs one that the IR lacks.
_EQUIVALENTS: dict[Any, Any] = {
    torch.ops.aten._cdist_forward.default: _distances,
    torch.ops.aten.index_fill.int_Tensor: _fill_at,
}


@functools.cache
def _passes_ties(op: OpOverload) -> bool:
    """Releases of PyTorch differ in the gradient of an element that lies on its bound."""
    with _disable_current_modes(), torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), device="cpu", requires_grad=True)
        return bool(torch.autograd.grad(op(x, 0.0), x)[0])


def _bound_by_tensors(op: OpOverload) -> Callable[..., Tensor]:
    """Has the derivative of a clamp by numbers. That of one by tensors shares out its ties."""
    names, passes_ties = [formal.name for formal in op._schema.arguments[1:]], _passes_ties(op)

    def clamp(x: Tensor, *given: Any, **named: Any) -> Tensor:
        for name, bound in (dict(zip(names, given, strict=False)) | named).items():
            if bound is not None:
                low, high = (bound, x) if name == "min" else (x, bound)
                x = torch.where(low <= high if passes_ties else low < high, x, x.detach())
        return x

    return clamp


def _list_tensors(tree: Any) -> list[Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor) and x.is_floating_point()]


def _pull_back(
    op: OpOverload, function: Callable[..., Any]
) -> Callable[..., Sequence[Tensor | None]]:
    """From the op's arguments, and a cotangent for each float result, to those of the arguments."""

    def apply(args: Any, kwargs: Any, cotangents: Sequence[Tensor]) -> Sequence[Tensor | None]:
        args, kwargs = tree_map_only(Tensor, lambda x: x.to(widened(x.dtype)), (args, kwargs))
        inputs = _list_tensors((args, kwargs))
        with torch.enable_grad():
            for formal, each in zip(op._schema.arguments, args, strict=False):
                for tensor in () if formal.name.startswith("running_") else _list_tensors(each):
                    tensor.requires_grad_()
            pairs = zip(_list_tensors(function(*args, **kwargs)), cotangents, strict=True)
        used = {y: cotangent.to(y.dtype) for y, cotangent in pairs if y.requires_grad}
        tracked = [each for each in inputs if each.requires_grad]
        found = torch.autograd.grad([*used], tracked, [*used.values()], allow_unused=True)
        return list(map(dict(zip(tracked, found, strict=True)).get, inputs))

    return apply


def list_floats(tree: Any) -> list[Value]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Value) and leaf.is_float]


def attach_derivative(
    op: OpOverload, args: Any, kwargs: Any, result: Any, lower: Callable[..., Any]
) -> Any:
    """`result` as that of a `grad.custom`. `lower` takes the op, a function and its arguments."""
    function = _EQUIVALENTS.get(op, op)
    if str(op) in _CLAMPS and any(isinstance(x, Item) for x in tree_leaves((args, kwargs))):
        function = _bound_by_tensors(op)
        args, kwargs = tree_map_only(Item, lambda item: item.value, (args, kwargs))
    leaves, tree = tree_flatten(result)
    values, inputs = list_floats(leaves), list_floats((args, kwargs))
    is_plain = not any(isinstance(x, Pair | Item) for x in tree_leaves((args, kwargs, leaves)))
    if not is_plain or not values or all(x.splat is not None for x in inputs):
        return result
    cotangents = [Argument(x.shape, x.dtype) for x in values]
    found = lower(op, _pull_back(op, function), [args, kwargs, cotangents], {})
    used = [(x, g) for x, g in zip(inputs, found, strict=True) if g is not None and g.size]
    places = [place for place, x in enumerate(leaves) if x in values and x.size]
    own, arguments = [leaves[place] for place in places], [x for x in cotangents if x.size]
    gradients = [cast(gradient, x.dtype) for x, gradient in used]
    operands = Segments(own, [x for x, _ in used])
    for place, each in zip(
        places, emit_compound("grad.custom", operands, own, Body(arguments, gradients)), strict=True
    ):
        leaves[place] = each
    return tree_unflatten(leaves, tree)
