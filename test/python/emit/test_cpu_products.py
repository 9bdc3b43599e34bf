"""The CPU's own kernels for matmul and convolution, at sizes that take many ragged tiles."""

import platform

import numpy as np
import pytest

from harness.compare import assert_near
from harness.graph import Graph
from harness.targets import Target
from harness.tools import Program

SAME = ([1, 1], [1, 1])
# Narrower registers take other tiles.
TARGETS = ["cpu", "cpu:x86-64-v3"] if platform.machine() == "x86_64" else ["cpu"]


@pytest.fixture(params=TARGETS)
def target(request):
    return Target(request.param)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"),
    [(1, 300, 1100), (1031, 261, 403), (700, 256, 1024), (999, 137, 37), (530, 1, 1), (40, 3, 70)],
)
def test_matmul(check, rows, inputs, outputs):
    g = Graph(h=1)
    x = g.input((rows, inputs))
    plain = g.matmul(x, g.weight((inputs, outputs)))
    check(g, plain, g.matmul(x, g.transpose(g.weight((outputs, inputs)), [1, 0])))


CONVOLUTIONS = {
    "winograd": ((2, 16, 37, 53), (21, 3, 3), {"pad": SAME}),
    "winograd_in_chunks": ((1, 147, 11, 9), (131, 3, 3), {"pad": ([0, 2], [1, 3])}),
    "winograd_dilated": ((1, 19, 29, 23), (1, 3, 3), {"dilation": [3, 4], "pad": ([3, 4], [3, 4])}),
    "winograd_in_depth": (
        (1, 17, 7, 9, 6),
        (5, 3, 3, 3),
        {"dilation": [2, 1, 1], "pad": ([2, 1, 1], [0, 1, 1])},
    ),
    "strided_in_chunks": ((1, 83, 19, 41), (77, 3, 5), {"stride": [2, 3], "pad": SAME}),
    "winograd_of_a_large_filter": ((1, 64, 9, 12), (128, 3, 3), {"pad": SAME}),
    "deep_and_large": ((1, 70, 3, 6, 7), (40, 2, 3, 3), {"pad": ([1, 1, 1], [0, 1, 1])}),
    "one_channel": ((1, 1, 45, 131), (16, 3, 3), {"pad": SAME}),
    "pointwise": ((3, 150, 13, 17), (33, 1, 1), {}),
    "pointwise_strided": ((1, 150, 13, 17), (33, 1, 1), {"stride": [2, 2], "pad": SAME}),
    "long": ((2, 20, 1001), (9, 7), {"dilation": [5], "pad": ([30], [0])}),
    "strided_and_dilated": ((1, 5, 13, 17), (3, 3, 3), {"stride": [2, 1], "dilation": [2, 1]}),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_conv(check, name):
    shape, (outputs, *window), options = CONVOLUTIONS[name]
    g = Graph(h=3)
    x = g.input(shape, ". . h" + " ." * (len(shape) - 3))
    check(g, g.conv(x, g.weight((outputs, shape[1], *window)), g.weight((outputs,)), **options))


def test_the_input_and_the_epilogue_join_the_kernel(check):
    g = Graph(h=1)
    joined = g.concat([g.tanh(g.input((211, 40))), g.input((211, 7))], 1)
    hidden = g.add(g.matmul(joined, g.weight((47, 13))), g.input((211, 13)))
    run = check(g, hidden, g.tanh(hidden), tolerance=1e-5)
    assert run.report["kernels"] == 1
    assert run.report["flops"] == [2 * 211 * 47 * 13]
    assert run.report["arena_bytes"] == [0]


def test_winograd_is_as_accurate_as_a_direct_sum_and_keeps_a_nan_local(tmp_path, target):
    g = Graph(h=1)
    x = g.input((1, 64, 20, 20))
    y = g.conv(x, g.weight((32, 64, 3, 3)), pad=SAME)
    program = Program(tmp_path, g.ir(y), target=target)
    assert_near(program.run(g.inputs, g.weights).output, y.data.numpy(), 5e-7)

    g.inputs[x.name][0, 3, 7, 8] = np.nan
    reached = np.zeros(y.shape, bool)
    reached[:, :, 6:9, 7:10] = True
    np.testing.assert_array_equal(np.isnan(program.run(g.inputs, g.weights).output), reached)


def test_threads_change_no_bit(tmp_path, target):
    g = Graph(h=1)
    hidden = g.conv(g.input((1, 80, 31, 45)), g.weight((70, 80, 3, 3)), pad=SAME)
    program = Program(tmp_path, g.ir(g.matmul(hidden, g.weight((45, 150)))), target=target)
    one, five = (program.run(g.inputs, g.weights, threads=n).output for n in (1, 5))
    assert one.tobytes() == five.tobytes()


def test_a_large_filter_is_not_copied(compile_ir):
    g = Graph(h=1)
    y = g.conv(g.input((1, 256, 8, 8)), g.weight((256, 256, 3, 3)), pad=SAME)
    assert compile_ir(g.ir(y)).report["arena_bytes"] == [2 * 4 * 256 * 8 * 8]
