"""Classifier-free guidance, for use inside a compiled module."""

import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from suffuse.errors import Error
from suffuse.sampling.loop import unwrap_prediction
from suffuse.sampling.running import require_tracing
from suffuse.support.syntax import Segments
from suffuse.support.tensors import describe
from suffuse.tracing.emitting import emit, trace_body
from suffuse.tracing.nesting import are_alike, flatten, unflatten


def as_factor(name: str, value: object) -> Tensor:
    if isinstance(value, bool) or not isinstance(value, Tensor | numbers.Real):
        raise Error(f"{name}: expected a number or a tensor, given {describe(value)}")
    return torch.as_tensor(value, dtype=torch.float32)


def guide(
    model: Callable[[Any], Any],
    cond: object,
    uncond: object,
    scale: Tensor | float,
    *,
    rescale: Tensor | float | None = None,
    axis: str | None = None,
) -> Tensor:
    """Classifier-free guidance: u + scale * (c - u), for c = model(cond) and u = model(uncond).

    If `cond` and `uncond` differ only in the values of their tensors, the two run as one batch, or
    one on each rank of the mesh axis `axis`. Otherwise they are two calls. What they share, such as
    the latents, `model` takes from its closure.
    """
    require_tracing("guide")
    if not isinstance(axis, str | None):
        raise Error(f"the axis of guidance: expected a mesh axis, given {describe(axis)}")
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
    else:
        tensors = [unwrap_prediction(model(cond)).clone()]
        opposites = [unwrap_prediction(model(uncond), like=tensors[0])]
        body, axis = trace_body(lambda prediction: [prediction], tensors), None

    factor = as_factor("scale", scale)
    share = None if rescale is None else as_factor("rescale", rescale)
    operands = Segments(opposites, tensors, factor, share)
    return emit("sampler.guidance", operands, body.results, body, axis=axis)[0]
