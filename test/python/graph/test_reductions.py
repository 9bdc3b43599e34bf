"""graph.reduce and graph.norm, above all over dimensions that are split."""

import pytest
import torch

from harness.graph import REDUCTIONS, Graph

NORMS = [("layer", 1), ("layer", 2), ("rms", 1), ("rms", 2), ("group", 1), ("group", 3)]


@pytest.mark.parametrize("dims", [[0], [1], [2], [0, 2], [0, 1, 2]], ids=str)
def test_reduce(check, dims):
    g = Graph(y=2, x=3)
    x = g.input((4, 6, 37), "x . y")
    check(g, *(g.reduce(kind, x, dims) for kind in REDUCTIONS))


@pytest.mark.parametrize("dtype", ["f32", "i32"])
def test_an_empty_shard_adds_no_zero_to_an_extreme(check, dtype):
    g = Graph(h=4)
    positive = g.random((5, 19), dtype).abs() + 1
    above, below = g.input(positive, "h .", dtype), g.input(-positive, "h .", dtype)
    check(g, g.reduce("min", above, [0]), g.reduce("max", below, [0]), tolerance=0)


@pytest.mark.parametrize("dtype", ["f64", "bf16", "f16", "i32", "i64"])
def test_reduce_in_other_types(check, dtype):
    g = Graph(h=3)
    # Long enough, and of one sign, for a sum that accumulated in a narrow float to stall.
    x = g.input(g.random((3, 5003), dtype).abs(), ". h", dtype)
    check(g, *(g.reduce(kind, x, [1]) for kind in ("sum", "max", "min")))


def test_a_long_sum_stays_accurate(check):
    g = Graph(h=2)
    check(g, g.reduce("sum", g.input(g.random((1_000_003,)) + 300, "h"), [0]))


def test_a_partial_sum_is_completed_before_it_is_used(check):
    g = Graph(h=3)
    first, second = (g.reduce("sum", g.input((5, 7), ". h"), [1]) for _ in range(2))
    offset = g.add(g.add(first, second), g.input((5,), "."))
    check(g, offset, g.map("math.exp", torch.exp, first), g.mul(first, second))


@pytest.mark.parametrize("dims", ["y . . .", ". x . .", ". . x y"])
@pytest.mark.parametrize(("kind", "count"), NORMS)
def test_norm(check, kind, count, dims):
    g = Graph(y=2, x=3)
    x = g.input((3, 6, 4, 37), dims)
    shape = (6,) if kind == "group" else x.shape[-count:]
    weight, bias = g.weight(shape), g.weight(shape)
    check(g, g.norm(kind, count, x, eps=0.25), g.norm(kind, count, x, weight, bias))


def test_shards_cut_through_groups(check):
    g = Graph(h=4)
    check(g, g.norm("group", 2, g.input((2, 10, 7), ". h ."), bias=g.weight((10,))))


@pytest.mark.parametrize(("kind", "count"), [("layer", 2), ("group", 2)])
def test_norm_far_from_zero(check, kind, count):
    """A sum of squares would lose the variance, and be wrong by about 1e-2."""
    g = Graph(h=4)
    x = g.input(g.random((2, 4, 9, 211)) + 300, ". . h .")
    # Neighbouring floats are 3e-5 apart at 300.
    run = check(g, g.norm(kind, count, x), tolerance=1e-4)
    assert [collective["kind"] for collective in run.report["collectives"]] == ["all_reduce"]


def test_norm_of_shards_with_different_means(check):
    g = Graph(h=3)
    check(g, g.norm("layer", 1, g.input(g.random((2, 100)) + torch.arange(100), ". h")))


@pytest.mark.parametrize("dtype", ["f64", "bf16", "f16"])
def test_norm_in_other_types(check, dtype):
    g = Graph(h=3)
    x = g.input((2, 6, 5, 301), ". . . h", dtype)
    check(g, *(g.norm(kind, count, x) for kind, count in [("layer", 1), ("rms", 1), ("group", 3)]))


def test_a_chain_around_a_norm_is_one_kernel(check):
    g = Graph(h=2)
    x, branch = g.input((9, 100), "h ."), g.input((9, 100), "h .")
    gate = g.broadcast(g.input((100,), "."), [1], (9, 100))
    run = check(g, g.tanh(g.norm("layer", 1, g.add(x, g.mul(gate, branch)))))
    assert run.report["kernels"] == 1
    assert run.report["collectives"] == []
