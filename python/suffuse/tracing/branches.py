"""Traces the two sides of `torch.cond` as plain code.

PyTorch hands them to Dynamo, which is slow on a whole model, makes its sizes symbolic, and hides
its blocks from us.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from suffuse.errors import Error
from suffuse.support.tensors import TensorType, describe
from suffuse.tracing.calls import patching
from suffuse.tracing.emitting import close_body, emit, is_in_formula, open_body
from suffuse.tracing.repeats import Call, is_only_written, refuse_state
from suffuse.tracing.state import State
from suffuse.tracing.variables import find_variables

_COND = torch.cond


def _trace_side(
    function: Callable[..., Any], operands: Sequence[Any]
) -> tuple[Call, list[Any], TreeSpec]:
    opening, variables = open_body(), find_variables()
    before = variables.state if variables else State({"call": function})
    results, tree = tree_flatten(function(*operands))
    body = close_body(opening, [x for x in results if isinstance(x, Tensor) and x.numel()])
    after = variables.state if variables else before.refresh()
    changed = [variables.find_change(before)] if variables else before.find_written(after)
    for path in filter(None, changed):
        if not is_only_written(state := after if path in after.slots else before, path):
            fault = "changes on one side of torch.cond, where only the values of tensors may"
            raise refuse_state(state, path, fault)
    return body, results, tree


def _describe(results: list[Any]) -> list[object]:
    return [TensorType.of(x) if isinstance(x, Tensor) else x for x in results]


def _cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    # With gradients, the importer says what is wrong.
    is_plain = not (
        torch.is_grad_enabled() or is_in_formula.get() or torch.compiler.is_dynamo_compiling()
    )
    if not isinstance(pred, Tensor) or not is_plain:
        return _COND(pred, true_fn, false_fn, operands)
    if pred.numel() != 1:
        raise Error(
            f"torch.cond: all ranks and samples take one side, so expected one bool, given "
            f"{describe(pred)}; reduce it with any() or all(), or use torch.where"
        )
    predicate = pred.reshape(()).bool()
    (yes, results, tree), (no, others, other_tree) = (
        _trace_side(side, operands) for side in (true_fn, false_fn)
    )
    if tree != other_tree or _describe(results) != _describe(others):
        given = (", ".join(map(describe, each)) for each in (results, others))
        raise Error(
            "torch.cond: expected both sides to give the same types, given " + " and ".join(given)
        )
    if not yes.results:
        raise Error("torch.cond: expected its sides to give a tensor")
    joined = iter(emit("graph.if", [predicate], yes.results, [yes, no]))
    return tree_unflatten(
        [next(joined) if isinstance(x, Tensor) and x.numel() else x for x in results], tree
    )


@contextmanager
def tracing_branches() -> Iterator[None]:
    with patching(torch, "cond", _cond):
        yield
