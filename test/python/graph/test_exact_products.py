"""With --exact, products have the same bits however they are split, and no library does them."""

import math

import numpy as np
import pytest
import torch

from harness.compare import assert_same_bits
from harness.graph import Graph
from harness.sweeps import slow_case

TYPES = ["f32", "bf16"]


def assert_by_kernels(run):
    assert {product["by"] for product in run.report["products"]} <= {"kernel"}


@pytest.mark.parametrize("dtype", [*TYPES, slow_case("f16")])
@pytest.mark.parametrize(
    ("left", "right", "left_split", "right_split"),
    [
        ((70, 300), (300, 37), ". x", "x y"),
        ((2, 65, 136), (136, 72), "y x .", ". ."),
        ((3, 19, 140), (3, 140, 21), "x y .", "x . ."),
        ((2, 2, 5, 33), (2, 2, 33, 1), ". y . x", ". . . ."),
        ((1, 7), (7, 130), ". .", ". xy"),
    ],
)
def test_matmuls(check, left, right, left_split, right_split, dtype):
    graph = Graph(x=3, y=2)
    lhs, rhs = graph.input(left, left_split, dtype), graph.input(right, right_split, dtype)
    swap = [*range(len(right) - 2), len(right) - 1, len(right) - 2]
    stored = graph.weight(tuple(right[dim] for dim in swap), dtype)
    results = graph.matmul(lhs, rhs), graph.matmul(lhs, graph.transpose(stored, swap))
    assert_by_kernels(check(graph, *results, exact=True))


@pytest.mark.parametrize("dtype", TYPES)
def test_a_matmul_that_fills_a_gpu_has_the_bits_of_its_parts(check, dtype):
    graph = Graph(x=3)
    lhs, rhs = graph.input((37, 70, 24), "x . .", dtype), graph.weight((37, 24, 260), dtype)
    check(graph, graph.matmul(lhs, rhs), exact=True)


TILES, SAME = ". . x y", {"pad": ([1, 1], [1, 1])}
CONVOLUTIONS = {
    "odd_starts": ((1, 16, 9, 7), (8, 16, 3, 3), TILES, SAME),
    "dilated": ((1, 17, 15, 6), (4, 17, 3, 3), TILES, {"dilation": [2, 1], "pad": ([2, 1],) * 2}),
    "volume": ((1, 16, 3, 9, 6), (3, 16, 2, 3, 3), ". . y x .", {"pad": ([1, 1, 1], [0, 1, 1])}),
    "packed_in_parts": ((2, 72, 6, 6), (72, 72, 3, 3), "y x . .", SAME),
    "grouped": ((2, 12, 8, 5), (6, 4, 3, 2), "y x . .", {"pad": ([1, 0], [0, 1])}),
    "depthwise": ((1, 6, 9, 8), (12, 1, 3, 5), ". x y .", SAME | {"stride": [2, 1]}),
    "sparse": ((1, 5, 17, 9), (4, 5, 3, 2), TILES, SAME | {"stride": [2, 2], "dilation": [3, 1]}),
    "pointwise": ((3, 136, 11), (9, 136, 1), "x y .", {}),
}


def convolve(graph, name, dtype):
    shape, filter_shape, split, geometry = CONVOLUTIONS[name]
    x = graph.input(shape, split, dtype)
    filter_, bias = graph.weight(filter_shape, dtype), graph.weight(filter_shape[:1], dtype)
    return graph.conv(x, filter_, bias, **geometry).pinned(split)


@pytest.mark.parametrize("dtype", [slow_case("f32"), "bf16"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_and_their_gradients(check, name, dtype):
    graph = Graph(x=3, y=2)
    graph.track()
    result = convolve(graph, name, dtype)
    cotangent = graph.input(result.shape, CONVOLUTIONS[name][2], dtype)
    graph.leaves.pop()
    gradients = graph.vjp([result], [cotangent])
    result.data = result.data.detach()
    tolerance = 2.0**-7 if dtype == "bf16" else None
    assert_by_kernels(check(graph, result, *gradients, tolerance=tolerance, exact=True))


@pytest.mark.parametrize("target", ["cpu"], indirect=True)
@pytest.mark.parametrize("name", ["odd_starts", "dilated", "volume"])
def test_winograd_tiles_lie_on_the_whole_grid_by_default(execute, name):
    graph = Graph(x=3, y=2)
    whole, split = execute(graph, convolve(graph, name, "f32"))
    assert_same_bits(split.output, whole.output)


@pytest.mark.parametrize("target", ["cpu"], indirect=True)
def test_a_filter_gradient_over_many_pixels(check):
    graph = Graph(x=3)
    x = graph.input((2, 3, 50, 40), ". . x .")
    graph.track()
    result = graph.conv(x, graph.weight((100, 3, 3, 3)))
    check(graph, *graph.vjp([result], [graph.input(result.shape, ". . x .")]), exact=True)


@pytest.mark.parametrize("target", ["cuda"], indirect=True)
def test_the_libraries_alone_would_not_do(execute):
    graph = Graph(x=3, y=2)
    product = graph.matmul(graph.input((9, 300), "x ."), graph.weight((300, 8)))
    whole, split = execute(graph, product, convolve(graph, "odd_starts", "f32"))
    for one, many in zip(whole.outputs, split.outputs, strict=True):
        assert not np.array_equal(one, many)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("queries", "keys", "depth", "hiding"),
    [(70, 75, 72, ""), (21, 50, 8, "mask"), (40, 40, 16, "upto"), (9, 35, 8, "mask upto"),
     (7, 11, 264, "mask")],
)  # fmt: skip
def test_attention(check, queries, keys, depth, hiding, dtype):
    graph = Graph(x=3)
    q, k, v = (graph.input((1, 2, n, depth), ". . x .", dtype) for n in (queries, keys, keys))
    mask = upto = None
    if "mask" in hiding:
        hidden = graph.random((1, 1, queries, keys), "i1") & (torch.arange(keys) > 0)
        mask = graph.input(torch.zeros(hidden.shape).masked_fill(hidden, -1e4), ". . . x", dtype)
    if "upto" in hiding:
        upto = graph.iota((queries,), [1])
    result = graph.attention(q, k, v, mask, upto, scale=0.125)
    assert_by_kernels(check(graph, result, exact=True))


@pytest.mark.parametrize("dtype", TYPES)
def test_a_hidden_value_that_is_not_finite_spoils_the_same_queries(execute, dtype):
    graph = Graph(x=3)
    values = graph.random((1, 1, 150, 8))
    values[0, 0, 140] = math.inf
    q, v = (graph.input(data, ". . x .", dtype) for data in ((1, 1, 150, 8), values))
    whole, split = execute(
        graph, graph.attention(q, q, v, upto=graph.iota((150,), [1])), exact=True
    )
    assert_same_bits(split.output, whole.output)
