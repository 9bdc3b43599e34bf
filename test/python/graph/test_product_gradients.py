"""The gradients of attention and of convolutions, on one rank and on a mesh."""

import math

import pytest
import torch

from harness.graph import Graph
from harness.sweeps import slow_case

# In bf16, weights and their gradients are rounded before each of two products, as on tensor cores.
TOLERANCES = {"f32": 1e-5, "bf16": 2.0**-6}
TOKENS = ". . h ."


def check_gradients(check, graph, result, dims, dtype, flags=()):
    cotangent = graph.input(result.shape, dims, dtype)
    graph.leaves = graph.leaves[:-1]
    return check(graph, *graph.vjp([result], [cotangent]), tolerance=TOLERANCES[dtype], flags=flags)


def list_kinds(run):
    return {collective["kind"] for collective in run.report["collectives"]}


@pytest.mark.parametrize("dtype", [slow_case("f32"), "bf16"])
@pytest.mark.parametrize(
    ("heads", "key_heads", "queries", "keys", "depth", "hidden"),
    [
        (3, 3, 70, 70, 16, "nothing"),
        (4, 2, 37, 300, 24, "padding"),
        (1, 1, 130, 130, 8, "later keys"),
        (2, 1, 5, 2, 5, "nothing"),
    ],
)
@pytest.mark.parametrize("is_ring", [False, True], ids=["chosen", "ring"])
def test_attention(check, heads, key_heads, queries, keys, depth, hidden, dtype, is_ring):
    graph, mask, upto = Graph(h=3), None, None
    if hidden == "padding":
        is_seen = graph.input(torch.arange(keys).expand(2, 1, 1, keys) % 7 < 5, dtype="i1")
        zero = graph.constant(0.0, is_seen.shape, dtype)
        mask = graph.select(is_seen, zero, graph.map("math.log", torch.log, zero))
        assert mask.data.min() == -math.inf
    elif hidden == "later keys":
        upto = graph.iota((queries,), [1])
    graph.track()
    q = graph.input((2, heads, queries, depth), TOKENS, dtype)
    k, v = (graph.input((2, key_heads, keys, depth), TOKENS, dtype) for _ in range(2))
    y = graph.attention(q, k, v, mask, upto)
    run = check_gradients(check, graph, y, TOKENS, dtype, ["--strict"] * is_ring)
    assert not is_ring or "ring" in list_kinds(run)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    ("x", "w", "settings"),
    [
        ((2, 20, 49, 37), (24, 20, 3, 3), {"pad": [[1, 1], [1, 1]]}),
        ((1, 4, 22, 9), (6, 2, 3, 2), {"stride": [2, 3], "pad": [[0, 1], [1, 0]]}),
        ((1, 6, 31), (6, 1, 5), {"dilation": [3], "pad": [[6], [6]]}),
        ((1, 3, 7, 5, 4), (5, 3, 3, 3, 1), {"pad": [[2, 1, 0], [0, 1, 0]]}),
    ],
)
def test_a_convolution_with_halos(check, x, w, settings, dtype):
    graph, rows = Graph(h=3), ". . h" + " ." * (len(x) - 3)
    graph.track()
    operands = graph.input(x, rows, dtype), graph.weight(w, dtype), graph.weight(w[:1], dtype)
    run = check_gradients(check, graph, graph.conv(*operands, **settings), None, dtype)
    assert "halo_exchange" in list_kinds(run)
