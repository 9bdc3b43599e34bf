"""With --exact, sums and norms have the same bits however their terms are split, and lie."""

import math

import numpy as np
import pytest
import torch

from harness.compare import assert_same_bits
from harness.graph import Graph
from harness.sweeps import slow_case


def spread_over_exponents(graph, shape, low, high):
    exponents = torch.linspace(low, high, shape[-1], dtype=torch.float64)
    return graph.random(shape, "f64") * 2.0 ** exponents[torch.randperm(shape[-1])]


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("f32", -149, -120), ("f32", -60, 60), ("f32", 90, 118), ("f64", -1040, -1000),
     ("f64", -500, 500), ("f64", 980, 1010)],
)  # fmt: skip
def test_a_sum_is_within_one_rounding_of_the_true_one(execute, dtype, low, high):
    torch.manual_seed(0)
    graph = Graph(x=3)
    terms = spread_over_exponents(graph, (4, 9001), low, high)
    # Each rank then has a largest term of its own size.
    terms[1] = terms[1][terms[1].abs().argsort()]
    x = graph.input(terms, ". x", dtype)
    whole, split = execute(graph, graph.reduce("sum", x, [1]), exact=True)
    assert_same_bits(split.output, whole.output)
    want = np.array([math.fsum(row) for row in x.data.tolist()]).astype(whole.output.dtype)
    np.testing.assert_array_max_ulp(whole.output, want, 1)
    assert max(split.report["bytes_sent"]) <= 2 * 4 * 6 * 8


def test_terms_that_are_not_finite_count_as_in_any_sum(execute):
    inf, nan, big = math.inf, math.nan, 3e38
    rows = [
        [1, inf, 2, 3], [1, 2, 3, -inf], [inf, 1, 2, -inf], [1, 2, nan, 3], [-nan, 1, 2, inf],
        [big, big, -big, -big], [big, big, big, 0], [-0.0, -0.0, -0.0, -0.0],
    ]  # fmt: skip
    graph = Graph(x=3)
    x = graph.input(torch.tensor(rows).repeat_interleave(9, 1), ". x")
    for run in execute(graph, graph.reduce("sum", x, [1]), exact=True):
        assert_same_bits(run.output, [inf, -inf, nan, nan, nan, 0.0, inf, 0.0])


@pytest.mark.parametrize(
    ("shape", "dims", "split"),
    [
        ((2, 130, 260), [1, 2], ". x y"),
        ((2, 3, 110, 104), [1, 2, 3], ". . yx ."),
        ((33000, 3), [0], "x y"),
        ((2, 40009), [1], ". xy"),
        ((181, 2, 191), [0, 2], "y . x"),
    ],
)
def test_long_sums(check, shape, dims, split):
    graph = Graph(x=3, y=2)
    x = graph.input(shape, split)
    check(graph, graph.reduce("sum", x, dims), graph.reduce("mean", x, dims), exact=True)


def test_a_batch_of_one_may_be_among_the_summed_dimensions(execute):
    graph = Graph(x=2)
    x = graph.input((1, 9, 20, 3), ". x . .")
    for run in execute(graph, *(graph.reduce("sum", x, d) for d in ([2], [0, 2])), exact=True):
        assert_same_bits(run.outputs[0][0], run.outputs[1])


@pytest.mark.parametrize("length", [3, 17, 64, 131, 720])
def test_it_does_not_matter_how_a_tensor_lies(execute, length):
    graph = Graph(x=2)
    data = 3 + graph.random((5, length))
    rows, columns = graph.input(data, "x ."), graph.input(data.T, "x .")
    results = [graph.norm("layer", 1, x) for x in (rows, graph.transpose(columns, [1, 0]))]
    whole, split = execute(graph, *results, exact=True)
    for got in (whole.outputs[1], *split.outputs):
        assert_same_bits(got, whole.outputs[0])


@pytest.mark.parametrize("dtype", ["f32", "bf16", slow_case("f64")])
@pytest.mark.parametrize(
    ("kind", "count", "shape", "split"),
    [
        ("group", 2, (2, 4, 9, 11), ". . x y"),
        ("group", 1, (1, 2, 125, 270), ". . x y"),
        ("layer", 2, (3, 7, 19), ". x y"),
        ("layer", 1, (2, 16500), ". yx"),
        ("rms", 1, (5, 130), "y x"),
    ],
)
def test_norms_of_a_field_far_from_zero(check, kind, count, shape, split, dtype):
    graph = Graph(x=3, y=2)
    x = graph.input(30 + graph.random(shape), split, dtype)
    tolerance = 1e-12 if dtype == "f64" else None
    check(graph, graph.norm(kind, count, x), tolerance=tolerance, exact=True)


def test_a_function_of_padding_has_the_same_bits_by_default(execute):
    graph = Graph(x=2)
    results = []
    for number in (0.3, 0.7, 1.1, 1.3, 1.7, 2.3):
        joined = graph.concat([graph.input((4,), "."), graph.constant(number, (4,))], 0)
        results.append(graph.tanh(graph.constrain(joined, "x")).pinned("x"))
    whole, split = execute(graph, *results)
    assert_same_bits(split.outputs, whole.outputs)
