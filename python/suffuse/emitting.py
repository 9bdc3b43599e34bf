"""Lets a traced module write ops of the IR, which pass through `torch.export` as one custom op.

The exported graph stays flat. The body of an op is what was traced since its arguments were made.
"""

import json
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

from suffuse.errors import Error
from suffuse.tensors import DTYPE_NAMES, DTYPES, TensorType
from suffuse.tracing.repeats import Call, trace_repeatable

# The text of an op, with its operands in their places.
Words = list[str | Tensor]
Kind = Literal["op", "arguments", "function"]
# Stands for a result that is no tensor, such as the times of a loop.
HANDLE = TensorType(torch.int32, ())

# PyTorch 2.6 cannot tell exporting from compiling.
is_exporting = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)


@torch.library.custom_op("suffuse::emit", mutates_args=())
def _emit(anchor: Tensor, operands: Sequence[Tensor], recipe: str) -> list[Tensor]:
    raise Error("a graph that holds Suffuse's sampling ops runs only by suffuse.compile")


@_emit.register_fake
def _make_results(anchor: Tensor, operands: Sequence[Tensor], recipe: str) -> list[Tensor]:
    results = json.loads(recipe)["results"]
    return [anchor.new_empty(shape, dtype=DTYPES[dtype]) for dtype, shape in results]


EMIT = torch.ops.suffuse.emit.default


def _name_element(dtype: torch.dtype) -> str:
    if dtype not in DTYPE_NAMES:
        raise Error(f"expected a tensor of {', '.join(DTYPE_NAMES.values())}, given {dtype}")
    return DTYPE_NAMES[dtype]


def spell_types(*tensors: Tensor | TensorType) -> str:
    def spell(tensor: Tensor | TensorType) -> str:
        element = _name_element(tensor.dtype).replace("bool", "i1")
        return f"tensor<{'x'.join([*map(str, tensor.shape), element])}>"

    return ", ".join(map(spell, tensors))


def separate(tensors: Sequence[Tensor]) -> Words:
    """With commas between them."""
    return [part for tensor in tensors for part in (", ", tensor)][1:]


def emit(
    words: Sequence[str | Tensor],
    results: Sequence[Tensor | TensorType],
    body: Call | None = None,
    device: torch.device | None = None,
    kind: Kind = "op",
) -> list[Tensor]:
    """The results of the op that `words` spell, with the types of `results`."""
    operands = [word for word in words if isinstance(word, Tensor)]
    text = "".join(
        "{}" if isinstance(word, Tensor) else word.replace("{", "{{").replace("}", "}}")
        for word in words
    )
    body = body or Call([], [])
    recipe = {
        "kind": kind,
        "text": text,
        "results": [(_name_element(each.dtype), tuple(each.shape)) for each in results],
        "arguments": len(body.arguments),
        "yields": len(body.results),
    }
    if device is None:
        tensors = [each for each in (*results, *operands) if isinstance(each, Tensor)]
        device = next((each.device for each in tensors if each.device.type != "cpu"), None)
    anchor = torch.empty(0, device=device)
    made: list[Tensor] = _emit(
        anchor, [*operands, *body.arguments, *body.results], json.dumps(recipe)
    )
    return made


def trace_body(
    function: Callable[..., Sequence[Tensor]],
    arguments: Sequence[Tensor | TensorType],
    device: torch.device | None = None,
) -> Call:
    """The body serves for every call. A table that the first has cached stands outside it."""

    def call() -> Call:
        made = emit([], arguments, device=device, kind="arguments")
        # The function gets copies, which it may change or keep.
        results = function(*(each.clone() for each in made))
        return Call(made, [each.clone() for each in results])

    return trace_repeatable(call, {"call": function}, is_first_kept=False)


def emit_formula(formula: Callable[[Tensor], Tensor | float]) -> Tensor:
    """A handle to a function of the IR, from one f64 to another."""

    def apply(x: Tensor) -> list[Tensor]:
        y = formula(x)
        return [y.to(x.dtype) if isinstance(y, Tensor) else torch.full_like(x, y)]

    body = trace_body(apply, [TensorType(torch.float64, ())])
    return emit([], [HANDLE], body, kind="function")[0]
