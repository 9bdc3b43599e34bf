"""Activations."""

import math

from suffuse.importer.ir.reductions import reduce_and_restore
from suffuse.importer.ir.value import Value, apply, equal, maximum, where
from suffuse.importer.ops.arguments import axes, formula, wide
from suffuse.importer.ops.functions import exp, log, log1p
from suffuse.importer.table import Expected, lowers


@lowers("relu")
def relu(out: Expected, x: Value) -> Value:
    return maximum(x, 0)


@formula("leaky_relu")
def leaky_relu(x: Value, slope: Value) -> Value:
    return where(x > 0, x, x * slope)


@formula("elu")
def elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return where(x > 0, x, alpha * apply("math.expm1", x * input_scale)) * scale


@formula("sigmoid")
def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


@formula("silu")
def silu(x: Value) -> Value:
    return x / (1 + exp(-x))


@formula("silu_backward")
def silu_backward(cotangent: Value, x: Value) -> Value:
    gate = sigmoid(x)
    return cotangent * (gate * (1 + x * (1 - gate)))


@formula("softplus")
def softplus(x: Value, beta: Value, threshold: Value) -> Value:
    return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta)


@formula("mish")
def mish(x: Value) -> Value:
    return x * apply("math.tanh", log1p(exp(x)))


@formula("mish_backward")
def mish_backward(cotangent: Value, x: Value) -> Value:
    gate = apply("math.tanh", log1p(exp(x)))
    return cotangent * (gate + x * sigmoid(x) * (1 - gate * gate))


@lowers("gelu")
def gelu(out: Expected, x: Value, approximate: str) -> Value:
    (x,) = wide(out, x)
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is the sigmoid of 2u, which is cheaper and does not cancel.
        return x / (1 + exp(x * (1 + 0.044715 * x * x) * -math.sqrt(8 / math.pi)))
    return 0.5 * x * (1 + apply("math.erf", x * math.sqrt(0.5)))


@lowers("softmax.int _softmax")
def softmax(out: Expected, x: Value, dim: int, _: object) -> Value:
    (x,), dims = wide(out, x), axes(x, dim)
    weights = exp(x - reduce_and_restore("max", x, dims))
    return weights / reduce_and_restore("sum", weights, dims)


@lowers("_safe_softmax")
def softmax_or_zero(out: Expected, x: Value, dim: int, _: object) -> Value:
    """A row that is all hidden has no NaN on its way, which would get into a gradient."""
    hidden = equal(reduce_and_restore("max", x, axes(x, dim)), -math.inf)
    return where(hidden, 0, softmax(out, where(hidden, 0, x), dim, None))


@lowers("log_softmax.int _log_softmax")
def log_softmax(out: Expected, x: Value, dim: int, _: object) -> Value:
    (x,), dims = wide(out, x), axes(x, dim)
    shifted = x - reduce_and_restore("max", x, dims)
    return shifted - log(reduce_and_restore("sum", exp(shifted), dims))
