"""graph.attention."""

import pytest
import torch

from harness.graph import Graph
from harness.sweeps import slow_case

DTYPES = ["f32", "bf16", "f16"]


@pytest.mark.parametrize("dtype", ["f32", "bf16", slow_case("f16")])
@pytest.mark.parametrize(
    ("queries", "keys", "depth", "value_depth"),
    [(1, 1, 1, 1), (70, 103, 16, 16), (19, 5, 21, 9), (5, 50, 8, 139), (67, 35, 784, 32)],
)
def test_sizes_that_fill_no_block(check, dtype, queries, keys, depth, value_depth):
    g = Graph(h=3)
    q = g.input((2, 2, queries, depth), ". . h .", dtype)
    k = g.input((2, 2, keys, depth), ". . h .", dtype)
    check(g, g.attention(q, k, g.input((2, 2, keys, value_depth), ". . h .", dtype)))


@pytest.mark.parametrize("dims", ["h . . .", ". h . ."])
def test_samples_and_groups_of_heads_send_nothing(check, dims):
    g = Graph(h=2)
    k, v = g.input((3, 2, 9, 8)), g.input((3, 2, 9, 8))
    run = check(g, g.attention(g.input((3, 6, 7, 8), dims), k, v))
    assert run.report["bytes_sent"] == [0, 0]
    assert sum(run.report["flops"]) == 2 * 2 * 3 * 6 * 7 * 9 * 8


@pytest.mark.parametrize("dtype", DTYPES)
def test_causal_positions_are_global(check, dtype):
    g = Graph(h=3)
    q, k, v = (g.input((1, 2, 107, 8), ". . h .", dtype) for _ in range(3))
    check(g, g.attention(q, k, v, upto=g.iota((107,), [1])))


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("shape", [(2, 1, 1, 60), (1, 3, 18, 60), (2, 3, 18, 1)])
def test_masks_hide_whole_blocks_and_whole_rows(check, dtype, shape):
    g = Graph(h=2)
    mask = g.random(shape)
    mask[..., :50] = mask[..., :50].masked_fill(g.random((*shape[:3], 1), "i1"), -torch.inf)
    mask[0, 0, 0] = -torch.inf
    k, v = (g.input((2, 3, 60, 4), None, dtype) for _ in range(2))
    q = g.input((2, 3, 18, 4), ". . h .", dtype)
    check(g, g.attention(q, k, v, g.input(mask, None, dtype)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_deep_heads_take_groups_masks_and_last_keys(check, dtype):
    g = Graph(h=2)
    mask = g.random((2, 1, 18, 21))
    mask[0, 0, 3], mask[1, 0, :, 0] = -torch.inf, -torch.inf
    k, v = (g.input((2, 2, 21, depth), None, dtype) for depth in (264, 5))
    q, upto = g.input((2, 4, 18, 264), ". . h .", dtype), g.iota((18,), [1])
    check(g, g.attention(q, k, v, g.input(mask, None, dtype), upto, scale=0.0625))


def test_the_memory_of_deep_heads_grows_with_the_tokens_alone(compile_ir):
    def measure(tokens):
        heads = f"tensor<1x1x{tokens}x264xf16>"
        ir = f"""
          func.func @main(%x: {heads}) -> {heads} {{
            %y = graph.attention %x, %x, %x scale 0.125 : ({heads}, {heads}, {heads}) -> {heads}
            return %y : {heads}
          }}"""
        return compile_ir(ir).report["arena_bytes"][0]

    assert measure(32768) <= 2 * measure(16384)


@pytest.mark.parametrize("depth", [4, 256])
def test_an_infinity_in_the_last_value_stays_one(execute, depth):
    g = Graph(h=1)
    value = g.random((1, 1, 5, depth))
    value[0, 0, -1, 1] = torch.inf
    q, k = g.input((1, 1, 3, depth)), g.input((1, 1, 5, depth))
    result = g.attention(q, k, g.input(value), scale=0.0625)
    got = torch.from_numpy(execute(g, result)[0].output).double()
    torch.testing.assert_close(got, result.data, rtol=1e-5, atol=1e-5)


def test_large_scores_do_not_overflow(check):
    g = Graph(h=2)
    q, k, v = (g.input((1, 1, 70, 4), ". . h .") for _ in range(3))
    mask = g.input(500 + torch.arange(70.0).reshape(1, 1, 1, 70))
    check(g, g.attention(q, k, v, mask), tolerance=1e-4)


def test_heads_are_split_and_joined_without_a_copy(check):
    g = Graph(h=1)
    q, k, v = (
        g.transpose(g.reshape(g.input((2, 11, 24)), (2, 11, 3, 8)), [0, 2, 1, 3]) for _ in range(3)
    )
    run = check(g, g.reshape(g.transpose(g.attention(q, k, v), [0, 2, 1, 3]), (2, 11, 24)))
    assert run.report["kernels"] == 1


def test_scores_take_no_memory(compile_ir):
    g = Graph(h=1)
    x = g.input((1, 1, 4096, 8))
    assert compile_ir(g.ir(g.attention(x, x, x))).report["peak_bytes"] == [0]
