"""Puts the call of a program into PyTorch's autograd graph."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from suffuse import _runtime
from suffuse.errors import Error
from suffuse.importer import Backward
from suffuse.tracing.calls import has_saving_hooks

_SECOND = "a second derivative of a compiled program is not supported; call the module itself here"


class _WithoutGradient(torch.autograd.Function):
    """Stands in the graph where there is none to be had, so that none is lost in silence."""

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


@dataclass
class Pullback:
    """The backward pass of one call, with the weights and the seed that the call had."""

    ports: Backward
    # From what was saved, and a tensor for each input of the backward pass.
    run: Callable[[_runtime.Saved, Sequence[Tensor]], list[Tensor]]
    # Makes the call again, on these inputs.
    save_again: Callable[[Mapping[str, Tensor]], _runtime.Saved]
    saved: _runtime.Saved | None


def _is_batched(x: Tensor) -> bool:
    functorch: Any = torch._C._functorch
    return bool(functorch.is_batchedtensor(x) or functorch.is_legacy_batchedtensor(x))


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        pullback: Pullback,
        inputs: Mapping[str, Tensor],
        outputs: list[Tensor],
        *sources: Tensor,
    ) -> tuple[Tensor, ...]:
        # As an output it leads to all sources, without keeping any.
        anchor = outputs[0].new_empty(0)
        # They cannot reach what is saved on the ranks.
        if has_saving_hooks():
            pullback.saved = None
        kept = {} if pullback.saved else inputs
        ctx.save_for_backward(anchor, *kept.values())
        ctx.set_materialize_grads(False)
        ctx.pullback, ctx.names = pullback, list(kept)
        ctx.outputs = [(x.shape, x.dtype, x.device) for x in outputs]
        ctx.devices = [x.device for x in sources]
        return anchor, *outputs

    @staticmethod
    def backward(
        ctx: Any, _: Tensor | None, *cotangents: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        # PyTorch raises here if an earlier pass has freed the graph.
        (anchor, *inputs), pullback = ctx.saved_tensors, ctx.pullback
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.pullback = None
        present = [each is not None for each in cotangents]
        if not any(present):
            return (None,) * len(ctx.needs_input_grad)
        if any(x is not None and _is_batched(x) for x in cotangents):
            raise Error("a compiled program takes no batch of cotangents; pass vectorize=False")
        given = [
            torch.zeros(shape, dtype=dtype, device=device) if each is None else each
            for each, (shape, dtype, device) in zip(cotangents, ctx.outputs, strict=True)
        ]
        flags = [torch.tensor(present, device=given[0].device)] * (len(given) > 1)
        saved = pullback.saved or pullback.save_again(dict(zip(ctx.names, inputs, strict=True)))
        found = zip(
            pullback.run(saved, given + flags), pullback.ports.sources, ctx.devices, strict=True
        )
        gradients = [
            x.to(device) if any(present[i] for i in sources) else None
            for x, sources, device in found
        ]
        if torch.is_grad_enabled():
            gradients = [
                x if x is None else refuse_gradient(x, [anchor, *given], _SECOND) for x in gradients
            ]
        return None, None, None, *gradients


def track(
    outputs: Sequence[Tensor],
    pullback: Pullback,
    inputs: Mapping[str, Tensor],
    weights: Sequence[Tensor] = (),
) -> list[Tensor]:
    """`outputs` as autograd is to see them. `weights` are those that `pullback` gives gradients."""
    ports = pullback.ports
    given = [*(inputs[name] for name in ports.wanted.inputs), *weights]
    sources = [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in given]
    _, *made = _Call.apply(pullback, inputs, [outputs[i] for i in ports.results], *sources)
    by_index = dict(zip(ports.results, made, strict=True))
    return [by_index.get(index, output) for index, output in enumerate(outputs)]
