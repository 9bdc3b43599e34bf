"""Makes what a call returns from the runtime's outputs."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from suffuse.calling import structure
from suffuse.calling.convention import Convention
from suffuse.calling.shards import as_complex
from suffuse.errors import Error


def _refuse(name: str) -> Error:
    return Error(
        f"a compiled program gives no gradients, but its input '{name}' requires them; detach "
        "that input, or call the module itself here"
    )


class _WithoutGradient(torch.autograd.Function):
    """Stands in the graph where a program was called, so that no gradient is lost in silence."""

    @staticmethod
    def forward(ctx: Any, result: list[Tensor], name: str, *_: Tensor) -> Tensor:
        ctx.input_name = name
        # Autograd would not let a view be changed in place.
        return result[0].detach()

    @staticmethod
    def backward(ctx: Any, *_: Any) -> NoReturn:
        raise _refuse(ctx.input_name)


def build_result(
    convention: Convention,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[Tensor],
    device: torch.device,
) -> Any:
    for name, tensor in inputs.items():
        if unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
            raise _refuse(name)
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
            output = _WithoutGradient.apply([output], names[0], *map(inputs.get, names))
        return output

    return structure.build(convention.result, get_tensor)
