"""Attention whose keys stay split. Strict mode forbids the other two plans, and so forces a ring.

The harness holds each CUDA program to assembling without spills.
"""

import pytest
import torch

from harness.graph import Graph

SEQUENCE = ". . h ."
BOTH_TYPES = pytest.mark.parametrize("dtype", ["f32", "bf16"])


@pytest.fixture
def check_ring(check):
    def check_ring(g, result):
        run = check(g, result, flags=["--strict"])
        assert run.collective_kinds == {"ring"}
        return run

    return check_ring


def inputs(g, dtype, queries, keys, heads=(2, 2), depths=(8, 8), dims=SEQUENCE):
    """`heads` are the query's and the key's, and `depths` the key's and the value's."""
    return (
        g.input((2, heads[0], queries, depths[0]), dims, dtype),
        g.input((2, heads[1], keys, depths[0]), dims, dtype),
        g.input((2, heads[1], keys, depths[1]), dims, dtype),
    )


def test_even_shards_go_round_once(check_ring):
    g = Graph(h=4)
    run = check_ring(g, g.attention(*inputs(g, "f32", 24, 40)))
    assert run.report["bytes_sent"] == [3 * 2 * (2 * 2 * 10 * 8) * 4] * 4
    assert run.report["flops"] == [2 * 2 * (2 * 2 * 6 * 40 * 8)] * 4


@BOTH_TYPES
@pytest.mark.parametrize(
    ("ranks", "queries", "keys"),
    [(3, 70, 103), (4, 5, 9), (4, 9, 2), (11, 23, 47)],
    ids=["uneven", "empty", "fewer_keys_than_ranks", "more_ranks_than_turns"],
)
def test_awkward_sizes(check_ring, dtype, ranks, queries, keys):
    g = Graph(h=ranks)
    check_ring(g, g.attention(*inputs(g, dtype, queries, keys)))


@pytest.mark.parametrize(
    "shards", ["[],[0:17],[17:19]", "[0:2,7:11],[2:5,11:15],[5:7,15:19]", "[12:19],[0:3],[3:12]"]
)
def test_keys_in_any_intervals(check, shards):
    g = Graph(ranks=[2, 0, 1], h=3)
    q, k, v = inputs(g, "f32", 19, 19, dims=f". . h={shards} .")
    y = g.attention(q, k, v, g.input((1, 1, 1, 19)), g.iota((19,), [1]))
    kinds = check(g, y, flags=["--strict"]).collective_kinds
    assert {"ring"} <= kinds <= {"ring", "halo_exchange"}


@BOTH_TYPES
@pytest.mark.parametrize("shape", [(2, 1, 1, 59), (1, 2, 17, 59), (2, 2, 17, 1)])
def test_masks_hide_whole_blocks_and_all_keys(check_ring, dtype, shape):
    g = Graph(h=3)
    mask = g.random(shape)
    for block in mask.split(20, dim=3):
        block.masked_fill_(g.random((*shape[:3], 1), "i1"), -torch.inf)
    mask[0, 0, 0] = -torch.inf
    mask[-1, -1, -1, -1] = 0
    check_ring(g, g.attention(*inputs(g, dtype, 17, 59), g.input(mask, None, dtype)))


@BOTH_TYPES
@pytest.mark.parametrize("ranks", [3, 10])
def test_causal_positions_are_global(check_ring, dtype, ranks):
    g = Graph(h=ranks)
    check_ring(g, g.attention(*inputs(g, dtype, 53, 53), upto=g.iota((53,), [1])))


def test_last_keys_may_lie_outside(check_ring):
    g = Graph(h=4)
    upto = torch.tensor([-(2**63), -1, 0, 5, 6, 12, 20, 21, 22, 2**63 - 1])
    check_ring(g, g.attention(*inputs(g, "f32", 10, 22), upto=g.input(upto, "h", "i64")))


def test_a_later_block_may_have_far_larger_or_smaller_scores(check):
    g = Graph(h=3)
    mask = g.input(torch.tensor([0.0, 300.0, -300.0]).repeat_interleave(7).reshape(1, 1, 1, 21))
    y = g.attention(*inputs(g, "f32", 9, 21), mask)
    # A score near 300 is itself rounded by 1.5e-5.
    assert check(g, y, tolerance=1e-4, flags=["--strict"]).collective_kinds == {"ring"}


@BOTH_TYPES
def test_grouped_heads(check_ring, dtype):
    g = Graph(h=3)
    check_ring(g, g.attention(*inputs(g, dtype, 13, 29, heads=(6, 2))))


@BOTH_TYPES
@pytest.mark.parametrize("depths", [(160, 139), (5, 256), (128, 128), (264, 8)])
def test_deep_heads(check_ring, dtype, depths):
    g = Graph(h=2)
    check_ring(g, g.attention(*inputs(g, dtype, 7, 21, (1, 1), depths), scale=0.0625))


@BOTH_TYPES
@pytest.mark.parametrize("dims", [". w h .", ". . wh ."])
def test_two_axes(check_ring, dtype, dims):
    g = Graph(h=3, w=2)
    check_ring(g, g.attention(*inputs(g, dtype, 20, 31, heads=(6, 2), dims=dims)))


def attend_on_two_axes(tokens):
    g = Graph(h=3, w=4)
    q, k, v = (g.input((1, 4, tokens, 16), ". . hw .") for _ in range(3))
    return g, g.attention(q, k, v).pinned(". . hw .")


@pytest.mark.parametrize("tokens", [192, 1536])
def test_heads_are_exchanged_along_the_only_axis_that_divides_them(compile_ir, tokens):
    g, y = attend_on_two_axes(tokens)
    report = compile_ir(g.ir(y)).report
    assert "all_to_all" in {collective["kind"] for collective in report["collectives"]}
    assert report["flops"] == [2 * 2 * 4 * tokens * tokens * 16 // 12] * 12
    # Four shards are exchanged among 4 ranks, and two go on to 2 more. Gathering would send 22.
    shard = 4 * (tokens // 12) * 16 * 4
    assert max(report["bytes_sent"]) <= (4 * 3 / 4 + 2 * 2) * shard


def test_the_default_plan_on_two_axes(check):
    check(*attend_on_two_axes(187))


@pytest.mark.parametrize("depth", [8, 12, 260])
@pytest.mark.parametrize("is_causal", [False, True])
def test_a_query_whose_keys_are_all_hidden_by_the_least_number(check_ring, depth, is_causal):
    g = Graph(h=5)
    mask, least = g.random((2, 1, 13, 13)), torch.finfo(torch.bfloat16).min
    mask[0, 0, 3:7], mask[0, 0, 5, 2:5], mask[1, 0, :, :9] = least, -torch.inf, least
    mask[1, 0, 11] = -8192
    upto = g.iota((13,), [1]) if is_causal else None
    q, k, v = inputs(g, "bf16", 13, 13, depths=(depth, depth))
    check_ring(g, g.attention(q, k, v, g.input(mask, None, "bf16"), upto))
