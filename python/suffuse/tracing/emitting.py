"""Lets a traced module write ops of the IR, which pass through `torch.export` as one custom op.

The exported graph stays flat. The body of an op is what was traced since its arguments were made.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from suffuse.errors import Error
from suffuse.support.syntax import Attribute, spell_attributes
from suffuse.support.tensors import DTYPE_NAMES, DTYPES, TensorType
from suffuse.tracing.repeats import Call, trace_repeatable
from suffuse.tracing.state import State
from suffuse.tracing.variables import find_variables

# Stands for a result that is no tensor, such as the times of a loop.
HANDLE = TensorType(torch.int32, ())
# The kinds of call that begin a body, with arguments and without.
OPENINGS = ("arguments", "opening")

is_in_formula: ContextVar[bool] = ContextVar("is_in_formula", default=False)

# PyTorch 2.6 cannot tell exporting from compiling.
is_exporting = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)


# PyTorch 2.6 cannot infer a schema from such annotations, here and in the other ops.
@torch.library.custom_op(
    "suffuse::emit",
    mutates_args=(),
    schema="(Tensor anchor, Tensor[] operands, str recipe) -> Tensor[]",
)
def _emit(anchor: Tensor, operands: Sequence[Tensor], recipe: str) -> list[Tensor]:
    raise Error("a graph that holds Suffuse's sampling ops runs only by suffuse.compile")


@_emit.register_fake
def _make_results(anchor: Tensor, operands: Sequence[Tensor], recipe: str) -> list[Tensor]:
    results = json.loads(recipe)["results"]
    return [anchor.new_empty(shape, dtype=DTYPES[dtype]) for dtype, shape, _ in results]


EMIT = torch.ops.suffuse.emit.default


def find_kind(node: Node) -> str:
    """Of a call of `EMIT`."""
    return str(json.loads(str(node.args[2]))["kind"])


def list_openings(node: Node) -> list[Node]:
    """Of a call of `EMIT`: the calls that its bodies begin with."""
    operands: Any = node.args[1]
    bodies = json.loads(str(node.args[2]))["bodies"]
    return [operands[arguments[0]].args[0] for arguments, _ in bodies]


def find_formulas(calls: Iterable[Node]) -> Iterator[Node]:
    """The nodes in the bodies of those that make a function."""
    for call in calls:
        if find_kind(call) == "function":
            (node,) = list_openings(call)
            while (node := node.next) is not call:
                yield node


def _name_element(dtype: torch.dtype) -> str:
    if dtype not in DTYPE_NAMES:
        raise Error(f"expected a tensor of {', '.join(DTYPE_NAMES.values())}, given {dtype}")
    return DTYPE_NAMES[dtype]


def emit(
    op: str,
    operands: Sequence[Tensor],
    results: Sequence[Tensor | TensorType],
    body: Call | Sequence[Call] | None = None,
    device: torch.device | None = None,
    /,
    **attributes: Attribute,
) -> list[Tensor]:
    """The results of `op`, with the types of `results`.

    Some names are no ops: the `OPENINGS` begin a body, and "function" makes one a function.
    """
    needed = list(operands)
    for operand in operands:
        _name_element(operand.dtype)

    def encode(part: str | Tensor) -> str | int:
        if isinstance(part, str):
            return part
        needed.append(part)
        return len(needed) - 1

    bodies = [body] if isinstance(body, Call) else body or []
    spelled = spell_attributes(attributes, operands)
    recipe = {
        "kind": op,
        "attributes": {name: list(map(encode, each.parts)) for name, each in spelled.items()},
        "results": [(_name_element(x.dtype), tuple(x.shape), x is HANDLE) for x in results],
        "inputs": len(operands),
        "bodies": [[[*map(encode, x.arguments)], [*map(encode, x.results)]] for x in bodies],
    }
    if device is None:
        tensors = [each for each in (*results, *needed) if isinstance(each, Tensor)]
        device = next((each.device for each in tensors if each.device.type != "cpu"), None)
    anchor = torch.empty(0, device=device)
    made: list[Tensor] = _emit(anchor, needed, json.dumps(recipe))
    if bodies and (variables := find_variables()):
        variables.load()
    return made


def open_body(
    arguments: Sequence[Tensor | TensorType] = (), device: torch.device | None = None
) -> list[Tensor]:
    """Gives the arguments, or if there are none a tensor that only marks the place."""
    if variables := find_variables():
        variables.store()
    made = emit(OPENINGS[not arguments], [], arguments or [HANDLE], (), device)
    if variables:
        variables.load()
    return made


def close_body(opening: list[Tensor], results: Sequence[Tensor]) -> Call:
    if variables := find_variables():
        variables.store()
    return Call(opening, [each.clone() for each in results])


def trace_body(
    function: Callable[..., Sequence[Tensor]],
    arguments: Sequence[Tensor | TensorType],
    device: torch.device | None = None,
) -> Call:
    """The body serves for every call. A table that the first has cached stands outside it."""

    def call() -> Call:
        made = open_body(arguments, device)
        # The function gets copies, which it may change or keep.
        return close_body(made, function(*(each.clone() for each in made)))

    if find_variables():
        return call()
    return trace_repeatable(call, State({"call": function}), is_first_kept=False)


def emit_formula(formula: Callable[[Tensor], Tensor | float]) -> Tensor:
    """A handle to a function of the IR, from one f64 to another."""

    def apply(x: Tensor) -> list[Tensor]:
        token = is_in_formula.set(True)
        try:
            y = formula(x)
        finally:
            is_in_formula.reset(token)
        return [y.to(x.dtype) if isinstance(y, Tensor) else torch.full_like(x, y)]

    body = trace_body(apply, [TensorType(torch.float64, ())])
    return emit("function", [], [HANDLE], body)[0]
