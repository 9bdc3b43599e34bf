"""Makes what a call returns from the runtime's outputs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from suffuse.calling import structure
from suffuse.calling.convention import Convention
from suffuse.calling.shards import as_complex
from suffuse.errors import Error


def _explain(name: str) -> str:
    return (
        f"a compiled program gives no gradients, but its input '{name}' requires them; detach "
        "that input, or call the module itself here"
    )


class _WithoutGradient(torch.autograd.Function):
    """Stands in the graph where a program was called, so that no gradient is lost in silence."""

    @staticmethod
    def forward(ctx: Any, result: list[Tensor], message: str, *_: Tensor) -> Tensor:
        ctx.message = message
        # Autograd would not let a view be changed in place.
        return result[0].detach()

    @staticmethod
    def backward(ctx: Any, *_: Any) -> NoReturn:
        raise Error(ctx.message)


def refuse_gradient(result: Tensor, sources: Iterable[Tensor], message: str) -> Tensor:
    """`result`, as if it came from `sources` by an op that raises in `backward`."""
    tracked: Tensor = _WithoutGradient.apply([result], message, *sources)
    return tracked


def build_result(
    convention: Convention,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[Tensor],
    device: torch.device,
) -> Any:
    for name, tensor in inputs.items():
        if unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
            raise Error(_explain(name))
    tracked = [name for name, tensor in inputs.items() if tensor.requires_grad]

    def get_tensor(slot: structure.Slot) -> Tensor:
        if not isinstance(slot.port, int):
            return torch.empty(slot.type.shape, dtype=slot.type.dtype, device=device)
        output = outputs[slot.port]
        if slot.type.dtype.is_complex:
            output = as_complex(output)
        output = output.to(device, slot.type.dtype)
        sources = convention.sources
        names = [name for name in tracked if sources is None or name in sources[slot.port]]
        if names and torch.is_grad_enabled():
            output = refuse_gradient(output, map(inputs.__getitem__, names), _explain(names[0]))
        return output

    return structure.build(convention.result, get_tensor)
