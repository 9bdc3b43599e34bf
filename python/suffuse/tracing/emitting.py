"""Lets a traced module write ops of the IR, which pass through `torch.export` as one custom op.

The exported graph stays flat. The body of an op is what was traced since its arguments were made.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch.fx import Node

from suffuse.errors import Error
from suffuse.support.syntax import Attribute, spell_attributes
from suffuse.support.tensors import DTYPE_NAMES, DTYPES, TensorType
from suffuse.tracing.repeats import Call, trace_repeatable
from suffuse.tracing.state import State

# Stands for a result that is no tensor, such as the times of a loop.
HANDLE = TensorType(torch.int32, ())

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


def has_body(node: Node) -> bool:
    return bool(json.loads(str(node.args[2]))["arguments"])


def find_formulas(calls: Iterable[Node]) -> Iterator[Node]:
    """The nodes in the bodies of those that make a function."""
    for call in calls:
        if find_kind(call) == "function":
            node = call.args[1][0].args[0]  # type: ignore[index, union-attr]
            while (node := node.next) is not call:  # type: ignore[union-attr]
                yield node


def _name_element(dtype: torch.dtype) -> str:
    if dtype not in DTYPE_NAMES:
        raise Error(f"expected a tensor of {', '.join(DTYPE_NAMES.values())}, given {dtype}")
    return DTYPE_NAMES[dtype]


def emit(
    op: str,
    operands: Sequence[Tensor],
    results: Sequence[Tensor | TensorType],
    body: Call | None = None,
    device: torch.device | None = None,
    /,
    **attributes: Attribute,
) -> list[Tensor]:
    """The results of `op`, with the types of `results`.

    Two names are no ops: "arguments" opens a body, and "function" makes one a function.
    """
    needed = list(operands)
    for operand in operands:
        _name_element(operand.dtype)

    def encode(part: str | Tensor) -> str | int:
        if isinstance(part, str):
            return part
        needed.append(part)
        return len(needed) - 1

    body, spelled = body or Call([], []), spell_attributes(attributes, operands)
    recipe = {
        "kind": op,
        "attributes": {name: list(map(encode, each.parts)) for name, each in spelled.items()},
        "results": [(_name_element(x.dtype), tuple(x.shape), x is HANDLE) for x in results],
        "inputs": len(operands),
        "arguments": len(body.arguments),
        "yields": len(body.results),
    }
    if device is None:
        tensors = [each for each in (*results, *needed) if isinstance(each, Tensor)]
        device = next((each.device for each in tensors if each.device.type != "cpu"), None)
    anchor = torch.empty(0, device=device)
    made: list[Tensor] = _emit(
        anchor, [*needed, *body.arguments, *body.results], json.dumps(recipe)
    )
    return made


def trace_body(
    function: Callable[..., Sequence[Tensor]],
    arguments: Sequence[Tensor | TensorType],
    device: torch.device | None = None,
) -> Call:
    """The body serves for every call. A table that the first has cached stands outside it."""

    def call() -> Call:
        made = emit("arguments", [], arguments, None, device)
        # The function gets copies, which it may change or keep.
        results = function(*(each.clone() for each in made))
        return Call(made, [each.clone() for each in results])

    return trace_repeatable(call, State({"call": function}), is_first_kept=False)


def emit_formula(formula: Callable[[Tensor], Tensor | float]) -> Tensor:
    """A handle to a function of the IR, from one f64 to another."""

    def apply(x: Tensor) -> list[Tensor]:
        y = formula(x)
        return [y.to(x.dtype) if isinstance(y, Tensor) else torch.full_like(x, y)]

    body = trace_body(apply, [TensorType(torch.float64, ())])
    return emit("function", [], [HANDLE], body)[0]
