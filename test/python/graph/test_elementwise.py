"""Each elementwise op, element by element, on rows that no vector width divides."""

import math
from functools import partial

import numpy as np
import pytest
import torch

from harness.graph import DTYPES, Graph

SHAPE = (5, 37)
# On four ranks, five rows are 2, 2, 1 and none.
ROWS = "h ."
SPECIALS = torch.tensor([0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e4, -1e4, math.inf, -math.inf, math.nan])
# Relative to each element: a few units in the last place, or one for the narrow floats.
RELATIVE = {"f32": 2.0**-21, "f64": 2.0**-49, "bf16": 2.0**-7, "f16": 2.0**-10}

UNARY = {
    "arith.negf": torch.neg,
    "math.absf": torch.abs,
    "math.ceil": torch.ceil,
    "math.cos": torch.cos,
    "math.erf": torch.erf,
    "math.exp": torch.exp,
    "math.exp2": torch.exp2,
    "math.expm1": torch.expm1,
    "math.floor": torch.floor,
    "math.log": torch.log,
    "math.log10": torch.log10,
    "math.log1p": torch.log1p,
    "math.log2": torch.log2,
    "math.roundeven": torch.round,
    "math.rsqrt": torch.rsqrt,
    "math.sin": torch.sin,
    "math.sqrt": torch.sqrt,
    "math.tan": torch.tan,
    "math.tanh": torch.tanh,
}
BINARY = {
    "arith.addf": torch.add,
    "arith.subf": torch.sub,
    "arith.mulf": torch.mul,
    "arith.divf": torch.div,
    "arith.maximumf": torch.maximum,
    "arith.minimumf": torch.minimum,
    "arith.maxnumf": torch.fmax,
    "arith.minnumf": torch.fmin,
    "math.copysign": torch.copysign,
    "math.powf": torch.pow,
}
BITWISE = {
    "arith.andi": torch.bitwise_and,
    "arith.ori": torch.bitwise_or,
    "arith.xori": torch.bitwise_xor,
}
INTEGER = BITWISE | {
    "arith.addi": torch.add,
    "arith.subi": torch.sub,
    "arith.muli": torch.mul,
    "arith.divsi": partial(torch.div, rounding_mode="trunc"),
    "arith.remsi": torch.fmod,
    "arith.maxsi": torch.maximum,
    "arith.minsi": torch.minimum,
}
ORDERS = {"lt": torch.lt, "le": torch.le, "gt": torch.gt, "ge": torch.ge}


def floats(g, dtype, specials=SPECIALS):
    data = 3 * g.random(SHAPE, "f64").flatten()
    data[: len(specials)] = specials
    x = g.input(data.reshape(SHAPE), ROWS, dtype)
    # Rounding gives a NaN any sign, and a GPU's differs from PyTorch's.
    return g.select(g.compare("uno", torch.ne, x, x), g.map("math.absf", torch.abs, x), x)


def float_pair(g, dtype):
    """Two inputs in which every special value meets every other."""
    return [floats(g, dtype, s) for s in torch.cartesian_prod(SPECIALS, SPECIALS).T]


@pytest.fixture
def check_elements(execute):
    def check_elements(graph, results):
        for run in execute(graph, *results):
            for result, got in zip(results, run.outputs, strict=True):
                dtype = DTYPES[result.dtype]
                np.testing.assert_allclose(
                    got.astype(np.float64),
                    result.data.to(dtype).double().numpy(),
                    rtol=RELATIVE[result.dtype],
                    # Subnormal numbers have less precision.
                    atol=RELATIVE[result.dtype] * torch.finfo(dtype).smallest_normal,
                    err_msg=result.dtype,
                )

    return check_elements


@pytest.mark.parametrize("op", UNARY)
def test_unary(check_elements, op):
    g = Graph(h=4)
    check_elements(g, [g.map(op, UNARY[op], floats(g, dtype)) for dtype in RELATIVE])


@pytest.mark.parametrize("op", BINARY)
def test_binary(check_elements, op):
    g = Graph(h=4)
    check_elements(g, [g.map(op, BINARY[op], *float_pair(g, dtype)) for dtype in RELATIVE])


def test_fma_rounds_once(check):
    g = Graph(h=4)
    a, b = g.input(SHAPE, ROWS), g.input(SHAPE, ROWS)
    # All that is left is the rounding error of the product.
    c = g.input(-a.data * b.data, ROWS)
    check(g, g.map("math.fma", lambda a, b, c: a * b + c, a, b, c), tolerance=0)


@pytest.mark.parametrize("dtype", ["i32", "i64"])
def test_integer_arithmetic(check, dtype):
    g = Graph(h=4)
    a, b = g.input(SHAPE, ROWS, dtype), g.input(g.random(SHAPE, dtype) | 1, ROWS, dtype)
    check(
        g,
        *(g.map(op, function, a, b) for op, function in INTEGER.items()),
        g.map("math.absi", torch.abs, a),
    )


def test_logic(check):
    g = Graph(h=4)
    a, b = g.input(SHAPE, ROWS, "i1"), g.input(SHAPE, ROWS, "i1")
    check(g, *(g.map(op, function, a, b) for op, function in BITWISE.items()))


@pytest.mark.parametrize("dtype", RELATIVE)
def test_float_comparisons(check, dtype):
    g = Graph(h=4)
    a, b = float_pair(g, dtype)
    predicates = {f"o{name}": f for name, f in ORDERS.items()} | {"oeq": torch.eq, "une": torch.ne}
    check(g, *(g.compare(name, function, a, b) for name, function in predicates.items()))


@pytest.mark.parametrize("dtype", ["i32", "i64"])
def test_integer_comparisons(check, dtype):
    g = Graph(h=4)
    a, b = (g.input(g.random(SHAPE, dtype) // 30, ROWS, dtype) for _ in range(2))
    predicates = {f"s{name}": f for name, f in ORDERS.items()} | {"eq": torch.eq, "ne": torch.ne}
    check(g, *(g.compare(name, function, a, b) for name, function in predicates.items()))


def test_select(check):
    g = Graph(h=4)
    condition = g.input(SHAPE, ". h", "i1")
    pairs = [(g.input(SHAPE, ROWS, dtype), g.input(SHAPE, ROWS, dtype)) for dtype in DTYPES]
    check(g, *(g.select(condition, a, b) for a, b in pairs), tolerance=0)


@pytest.mark.parametrize(
    ("op", "source", "targets"),
    [
        ("truncf", "f64", ["f32"]),
        ("truncf", "f32", ["bf16", "f16"]),
        ("extf", "f32", ["f64"]),
        ("extf", "f16", ["f32", "f64"]),
        ("extf", "bf16", ["f32", "f64"]),
        ("fptosi", "f32", ["i32", "i64"]),
        ("sitofp", "i32", ["f32", "f64", "bf16", "f16"]),
        ("sitofp", "i64", ["f32", "f64"]),
        ("uitofp", "i1", ["f32"]),
        ("extui", "i1", ["i32", "i64"]),
        ("extsi", "i32", ["i64"]),
        ("trunci", "i64", ["i32"]),
    ],
)
def test_cast(check, op, source, targets):
    g = Graph(h=4)
    x = g.input(9 * g.random(SHAPE, source), ROWS, source)
    check(g, *(g.cast(x, target, op) for target in targets), tolerance=0)


@pytest.mark.parametrize("narrow", ["bf16", "f16"])
def test_fusion_keeps_a_narrowing_cast(check, narrow):
    g = Graph(h=4)
    x = g.input(SHAPE, ROWS)
    rounded = g.cast(g.cast(x, narrow), "f32")
    check(g, g.map("arith.subf", torch.sub, x, rounded), tolerance=0)


def test_constants(check):
    g = Graph(h=4)
    x = g.input((3, 2), ROWS)
    table = g.constant([[1.0, -2.0], [0.5, 4.0], [8.0, 0.25]], (3, 2))
    check(g, g.mul(x, table), g.add(x, g.constant(1.5, (3, 2))), g.constant(7, (2,), "i32"))


def test_many_tasks_with_a_ragged_end(check):
    g = Graph(h=2)
    a, b = g.input((301, 1009), ROWS), g.input((301, 1009), ROWS)
    check(g, g.add(g.tanh(a), g.mul(a, b)))


@pytest.mark.parametrize(("source", "dtype"), [("f32", "i32"), ("f64", "i64"), ("f16", "bf16")])
def test_bitcast(check, source, dtype):
    graph = Graph(h=4)
    x = graph.input(SHAPE, ROWS, source)
    bits = x.data.to(DTYPES[source]).view(DTYPES[dtype])
    check(graph, graph.emit(f"arith.bitcast {x} : {x.type} to RESULT", dtype, bits), tolerance=0)
