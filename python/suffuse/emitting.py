"""Lets a traced module write ops of the IR, which pass through `torch.export` as one custom op.

The exported graph stays flat. The body of an op is what was traced since its arguments were made.
"""

import json
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from suffuse.errors import Error
from suffuse.tensors import DTYPE_NAMES, DTYPES, TensorType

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


@dataclass(frozen=True)
class Body:
    arguments: list[Tensor]
    yields: list[Tensor]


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
    body: Body | None = None,
    device: torch.device | None = None,
    kind: Kind = "op",
) -> list[Tensor]:
    """The results of the op that `words` spell, with the types of `results`."""
    operands = [word for word in words if isinstance(word, Tensor)]
    text = "".join(
        "{}" if isinstance(word, Tensor) else word.replace("{", "{{").replace("}", "}}")
        for word in words
    )
    body = body or Body([], [])
    recipe = {
        "kind": kind,
        "text": text,
        "results": [(_name_element(each.dtype), tuple(each.shape)) for each in results],
        "arguments": len(body.arguments),
        "yields": len(body.yields),
    }
    if device is None:
        tensors = [each for each in (*results, *operands) if isinstance(each, Tensor)]
        device = next((each.device for each in tensors if each.device.type != "cpu"), None)
    anchor = torch.empty(0, device=device)
    made: list[Tensor] = _emit(
        anchor, [*operands, *body.arguments, *body.yields], json.dumps(recipe)
    )
    return made


class _Watcher(TorchFunctionMode):
    """Notes the tensors that are made, without keeping them alive."""

    def __init__(self) -> None:
        self.made: list[weakref.ref[Tensor]] = []

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for each in result if isinstance(result, tuple | list) else [result]:
            if isinstance(each, Tensor) and not (args and each is args[0]):
                self.made.append(weakref.ref(each))
        return result


def trace_body(
    function: Callable[..., Sequence[Tensor]],
    arguments: Sequence[Tensor | TensorType],
    device: torch.device | None = None,
) -> Body:
    """The body serves for every call, so a function that keeps a tensor is traced again.

    A table that it has cached then stands outside the body. If it reads something that came from
    the first call's arguments, the importer refuses that.
    """

    def trace() -> tuple[Body, bool]:
        made = emit([], arguments, device=device, kind="arguments")
        # The function gets copies, which it may change or keep.
        with _Watcher() as watcher:
            results = function(*(each.clone() for each in made))
        yields = [each.clone() for each in results]
        del results
        return Body(made, yields), any(each() is not None for each in watcher.made)

    body, has_kept = trace()
    return trace()[0] if has_kept else body


def emit_formula(formula: Callable[[Tensor], Tensor | float]) -> Tensor:
    """A handle to a function of the IR, from one f64 to another."""

    def apply(x: Tensor) -> list[Tensor]:
        y = formula(x)
        return [y.to(x.dtype) if isinstance(y, Tensor) else torch.full_like(x, y)]

    body = trace_body(apply, [TensorType(torch.float64, ())])
    return emit([], [HANDLE], body, kind="function")[0]
