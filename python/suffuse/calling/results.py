"""Makes what a call returns from the runtime's outputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from suffuse.calling import structure
from suffuse.calling.convention import Convention
from suffuse.calling.gradients import refuse_gradient
from suffuse.calling.shards import as_complex
from suffuse.errors import Error


def build_result(
    convention: Convention,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[Tensor],
    device: torch.device,
    refusal: str,
    place: Callable[[int, Tensor], Tensor] | None,
) -> Any:
    """`refusal` says why the outputs lack the gradients that an input requires, if they do.

    `place` makes a DTensor of the output with that index.
    """
    for name, tensor in inputs.items():
        if unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
            raise Error(f"a compiled program has no forward-mode gradients, but '{name}' is dual")
    tracked = [name for name, tensor in inputs.items() if refusal and tensor.requires_grad]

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
            message = f"the input '{names[0]}' requires gradients, but {refusal}"
            output = refuse_gradient(output, map(inputs.__getitem__, names), message)
        return place(slot.port, output) if place else output

    return structure.build(convention.result, get_tensor)
