"""Takes the derivative of an op from PyTorch, where that of its lowering would not do.

The compiler differentiates products, attention, norms and all that only moves elements. For the
rest, PyTorch's formula settles ties and kinks, and stays finite where a lowering's steps do not.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from suffuse.importer.table import TABLE

_LINEAR = """
    add sub rsub mul div neg where masked_fill clone copy fill _to_copy convert_element_type
"""
_NOT_POINTWISE = """
    amax amin max min cummax cummin cumprod logcumsumexp prod var var_mean std linalg_vector_norm
    logsumexp _cdist_forward softmax _softmax _safe_softmax log_softmax _log_softmax embedding
    scatter_reduce index_reduce median floor_divide
    relu leaky_relu elu gelu silu mish softplus hardtanh
"""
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


def _list_floats(tree: Any) -> list[Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor) and x.is_floating_point()]


def pull_back(op: OpOverload) -> Callable[..., Sequence[Tensor | None]]:
    """From the op's arguments, and a cotangent for each float result, to those of the arguments."""

    def apply(args: Any, kwargs: Any, cotangents: Sequence[Tensor]) -> Sequence[Tensor | None]:
        inputs = _list_floats((args, kwargs))
        with torch.enable_grad():
            for name, each in zip((x.name for x in op._schema.arguments), args, strict=False):
                for tensor in () if name.startswith("running_") else _list_floats(each):
                    tensor.requires_grad_()
            pairs = zip(_list_floats(op(*args, **kwargs)), cotangents, strict=True)
        used = {output: cotangent for output, cotangent in pairs if output.requires_grad}
        tracked = [each for each in inputs if each.requires_grad]
        found = torch.autograd.grad([*used], tracked, [*used.values()], allow_unused=True)
        return list(map(dict(zip(tracked, found, strict=True)).get, inputs))

    return apply
