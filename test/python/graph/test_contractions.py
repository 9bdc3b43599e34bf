"""graph.matmul and graph.conv."""

import pytest

from harness.graph import Graph

SAME = ([1, 1], [1, 1])


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("x .", ". ."),
        (". .", ". x"),
        (". x", "x ."),
        ("y x", "x ."),
        ("y .", ". x"),
        ("x y", "x y"),
    ],
)
def test_matmul(check, left, right):
    g = Graph(y=2, x=3)
    check(g, g.tanh(g.matmul(g.input((7, 11), left), g.input((11, 4), right))))


@pytest.mark.parametrize("dims", ["h . .", ". h .", ". . h"])
def test_batched_matmul(check, dims):
    g = Graph(h=4)
    a = g.input((3, 5, 6), dims)
    check(g, g.matmul(a, g.weight((6, 17))), g.matmul(a, g.input((3, 6, 17), dims)))


def test_matmul_of_transposed_operands(check):
    g = Graph(h=3)
    a, b = g.input((11, 7), ". h"), g.weight((5, 11))
    check(g, g.matmul(g.transpose(a, [1, 0]), g.transpose(b, [1, 0])))


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("dims", [". h .", ". . h"])
def test_matmul_with_a_bias(check, dims, dtype, target):
    g = Graph(h=3)
    product = g.matmul(g.input((2, 7, 11), dims, dtype), g.weight((11, 5), dtype))
    run = check(g, g.add(product, g.broadcast(g.weight((5,), dtype), [2], product.shape)))
    # cuBLASLt would add the bias to a product that is not rounded, and so hide an overflow.
    if dims == ". h ." and (dtype == "f32" or target.name == "cpu"):
        assert run.report["kernels"] == 1


def test_a_split_contraction_shares_out_the_work(check):
    g = Graph(h=2)
    run = check(g, g.matmul(g.input((3, 64), ". h"), g.input((64, 5), "h .")))
    assert run.report["flops"] == [2 * 3 * 32 * 5] * 2


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_narrow_floats_accumulate_in_f32(check, dtype):
    g = Graph(h=3)
    a = g.input(g.random((4, 2000)).abs(), ". h", dtype)
    b = g.input(g.random((2000, 5)).abs(), "h .", dtype)
    x, w = g.input((1, 8, 7, 9), ". . h .", dtype), g.weight((4, 8, 3, 3), dtype)
    check(g, g.matmul(a, b), g.conv(x, w, pad=SAME))


WINDOWS = {
    "same": ((3, 3), {"pad": SAME}),
    "valid": ((3, 3), {}),
    "pointwise": ((1, 1), {}),
    "strided": ((3, 3), {"stride": [2, 2], "pad": SAME}),
    "patches": ((2, 2), {"stride": [2, 2]}),
    "stride_beyond_the_window": ((1, 2), {"stride": [3, 5]}),
    "lopsided": ((4, 2), {"pad": ([3, 0], [0, 1])}),
    "halo_wider_than_a_shard": ((3, 3), {"dilation": [6, 2], "pad": ([6, 2], [6, 2])}),
    "padding_wider_than_the_window": ((2, 2), {"pad": ([5, 0], [7, 3])}),
}


@pytest.mark.parametrize("dims", [". . yx .", ". . x y"])
@pytest.mark.parametrize("window", WINDOWS)
def test_conv(check, window, dims):
    g = Graph(y=2, x=3)
    size, options = WINDOWS[window]
    # On six ranks, nine rows leave one shard short and one empty.
    x = g.input((2, 3, 9, 13), dims)
    check(g, g.conv(x, g.weight((5, 3, *size)), g.weight((5,)), **options))


@pytest.mark.parametrize("dims", ["h . . .", ". h . .", ". . h ."])
@pytest.mark.parametrize("groups", [1, 2, 8])
def test_grouped_conv(check, groups, dims):
    g = Graph(h=3)
    x = g.input((2, 8, 7, 5), dims)
    check(g, g.conv(x, g.weight((16, 8 // groups, 3, 3)), g.weight((16,)), pad=SAME))


def test_conv_in_one_and_three_dimensions(check):
    g = Graph(y=2, x=3)
    line = g.conv(g.input((1, 2, 23), ". . yx"), g.weight((3, 2, 5)), stride=[2], pad=([2], [2]))
    volume = g.input((1, 2, 5, 4, 7), ". . x . y")
    check(g, line, g.conv(volume, g.weight((3, 2, 3, 3, 3)), pad=([2, 1, 1], [0, 1, 1])))


def test_conv_with_a_filter_that_is_an_input(check):
    g = Graph(h=3)
    x, w = g.input((1, 4, 7, 5), ". . h ."), g.input((5, 4, 3, 3), "h . . .")
    check(g, g.conv(x, g.tanh(w), pad=SAME))


def test_conv_trades_only_its_halo(check):
    g = Graph(h=3)
    run = check(g, g.conv(g.input((1, 4, 30, 32), ". . h ."), g.weight((4, 4, 3, 3)), pad=SAME))
    row = 4 * 32 * 4
    assert run.collective_kinds == {"halo_exchange"}
    assert run.report["bytes_sent"] == [row, 2 * row, row]


def test_one_value_feeds_halos_of_two_widths(check):
    g = Graph(h=3)
    x = g.tanh(g.input((1, 4, 11, 6), ". . h ."))
    near = g.conv(x, g.weight((4, 4, 3, 3)), pad=SAME)
    far = g.conv(x, g.weight((4, 4, 3, 3)), dilation=[3, 1], pad=([3, 1], [3, 1]))
    check(g, g.add(g.add(near, far), x))
