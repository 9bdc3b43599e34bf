"""Classifier-free guidance, with the same arithmetic in a sampler and in a trainer."""

import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from suffuse.errors import Error
from suffuse.sampling.loop import unwrap_prediction
from suffuse.sampling.running import run
from suffuse.support.syntax import Segments
from suffuse.support.tensors import TensorType, describe
from suffuse.tracing.emitting import close_body, emit, is_exporting, open_body, trace_body
from suffuse.tracing.nesting import are_alike, flatten, unflatten
from suffuse.tracing.phases import without_state

# From the predictions u and c to the guided one.
Combination: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def as_factor(name: str, value: object) -> Tensor:
    if isinstance(value, bool) or not isinstance(value, Tensor | numbers.Real):
        raise Error(f"{name}: expected a number or a tensor, given {describe(value)}")
    return torch.as_tensor(value, dtype=torch.float32)


def _emit_mixture(unguided: Tensor, guided: Tensor, scale: Tensor, *share: Tensor) -> Tensor:
    body = trace_body(lambda prediction: [prediction], [guided])
    operands = Segments(unguided, guided, scale, list(share), None)
    return emit("sampler.guidance", operands, body.results, body)[0]


def _mix(u: Tensor, c: Tensor, factors: list[Tensor]) -> Tensor:
    """The value is the compiler's, bit for bit. The gradient is PyTorch's, of the same formula."""
    tensors = [u, c, *factors]
    if c.ndim == 0 or any(x.ndim > 1 or (x.ndim and len(x) != len(c)) for x in factors):
        given = " and ".join(map(describe, factors))
        raise Error(
            f"guidance: expected one scale, or one for each sample of {describe(c)}, given {given}"
        )
    detached = [each.detach() for each in tensors]
    value: Tensor = run("guide", _emit_mixture, detached, options={"exact": True})
    if not _is_tracked(tensors):
        return value
    wide = torch.promote_types(c.dtype, torch.float32)
    u, c = u.to(wide), c.to(wide)
    scale, *share = (x.to(c).reshape(-1, *[1] * (c.ndim - 1)) for x in factors)
    mixed = u + scale * (c - u)
    if share:
        dims = list(range(1, c.ndim))
        own, wanted = (x.var(dims, correction=0, keepdim=True) for x in (mixed, c))
        is_flat = own == 0
        ratio = (wanted.masked_fill(is_flat, 1) / own.masked_fill(is_flat, 1)).sqrt()
        mixed = mixed * (1 - share[0] + share[0] * ratio)
    return value + (mixed - mixed.detach()).to(value.dtype)


def _is_tracked(tensors: list[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)


def _check_when(when: object) -> Tensor | bool:
    if isinstance(when, Tensor) and when.dtype == torch.bool and when.numel() == 1:
        return when.reshape(()) if is_exporting() else bool(when)
    if not isinstance(when, bool):
        raise Error(f"when to guide: expected one bool for all samples, given {describe(when)}")
    return when


def _apply(combine: Combination, u: Tensor, c: Tensor) -> Tensor:
    return unwrap_prediction(combine(u.clone(), c.clone()), c, "the function of guidance")


def _guide_in_two_calls(
    call: Callable[[object], Any],
    cond: object,
    uncond: object,
    mix: Combination,
    when: Tensor | bool,
) -> Tensor:
    guided = unwrap_prediction(call(cond)).clone()
    if when is True:
        return mix(unwrap_prediction(call(uncond), like=guided), guided)
    assert isinstance(when, Tensor)
    both = close_body(open_body(), [mix(unwrap_prediction(call(uncond), like=guided), guided)])
    return emit("graph.if", [when], [guided], [both, close_body(open_body(), [guided])])[0]


def guide(
    model: Callable[[Any], Any],
    cond: object,
    uncond: object,
    scale: Tensor | float | Combination,
    *,
    rescale: Tensor | float | None = None,
    when: Tensor | bool = True,
    axis: str | None = None,
) -> Tensor:
    """Classifier-free guidance: u + scale * (c - u), for c = model(cond) and u = model(uncond).

    `scale` may be a function of u and c that gives the result. If `when` is false the result is c,
    and u is not computed.

    Inside a compiled module, if `cond` and `uncond` differ only in the values of their tensors, the
    two run as one batch, or one on each rank of the mesh axis `axis`. Otherwise, and wherever the
    result has gradients, they are two calls. What they share, such as the latents, `model` takes
    from its closure.
    """
    if not isinstance(axis, str | None):
        raise Error(f"the axis of guidance: expected a mesh axis, given {describe(axis)}")
    combine = scale if callable(scale) else None
    if combine and rescale is not None:
        raise Error("rescale: expected a number as the scale, given a function; rescale in that")
    factors = [] if combine else [as_factor("scale", scale)]
    factors += [] if rescale is None else [as_factor("rescale", rescale)]
    if (when := _check_when(when)) is False:
        return unwrap_prediction(model(cond))
    if is_exporting():
        node, leaves = flatten(cond, "cond")
        other, others = flatten(uncond, "uncond")
        if are_alike(node, other):
            if not leaves:
                raise Error("cond: expected a tensor that differs between the branches, given none")
            tensors = list(leaves.values())
            opposites = [others["uncond", *place[1:]] for place in leaves]
            body = trace_body(
                lambda *parts: [unwrap_prediction(model(unflatten(node, parts)))], tensors
            )
            if not _is_tracked([*body.results, *tensors, *opposites, *factors]):
                flag, (c,) = when if isinstance(when, Tensor) else None, body.results
                operands = Segments(opposites, tensors, factors[:1], factors[1:], flag)
                if not combine:
                    return emit("sampler.guidance", operands, [c], body, axis=axis)[0]
                stacked = TensorType(c.dtype, (2, *c.shape))
                u, c = emit("sampler.guidance", operands, [stacked], body, c.device, axis=axis)[0]
                mixed = _apply(combine, u, c)
                return mixed if flag is None else torch.where(flag, mixed, c)

    def mix(u: Tensor, c: Tensor) -> Tensor:
        return _apply(combine, u, c) if combine else _mix(u, c, factors)

    return _guide_in_two_calls(
        lambda own: without_state(lambda: model(own)), cond, uncond, mix, when
    )
