"""The CPU's own kernels for matmul and convolution, at sizes that take many ragged tiles."""

import platform

import numpy as np
import pytest
import torch

from harness.compare import assert_near
from harness.graph import Graph
from harness.sweeps import slow_case
from harness.targets import Target
from harness.tools import Program, attempt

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
    "six_points_in_chunks": ((1, 147, 13, 19), (131, 3, 3), {"pad": ([0, 2], [1, 3])}),
    "six_points_dilated": (
        (1, 19, 39, 53),
        (5, 3, 3),
        {"dilation": [3, 4], "pad": ([3, 4], [3, 4])},
    ),
    "six_points_in_depth": ((1, 17, 4, 14, 13), (5, 3, 3, 3), {"pad": ([2, 1, 1], [0, 1, 1])}),
    "six_points_of_two_taps": ((2, 33, 23, 17), (21, 2, 2), {"pad": ([1, 0], [0, 1])}),
    "six_points_of_two_plain_taps": ((1, 150, 13, 14), (131, 2, 2), {"pad": ([0, 1], [1, 0])}),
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


@pytest.mark.parametrize(
    ("extent", "taps", "flags", "tolerance"),
    [(10, 3, [], 5e-7), (20, 3, ["--exact"], 5e-7), (20, 3, [], 4e-6), (20, 2, [], 4e-6)],
)
def test_winograd_keeps_its_bound_and_a_nan_local(compile_ir, extent, taps, flags, tolerance):
    g = Graph(h=1)
    x = g.input((1, 64, extent, extent))
    y = g.conv(x, g.weight((32, 64, taps, taps)), pad=SAME)
    program = compile_ir(g.ir(y), *flags)
    assert_near(program.run(g.inputs, g.weights).output, y.data.numpy(), tolerance)

    reached = np.zeros(y.shape, bool)
    reached[:, :, 9 - taps : 9, 10 - taps : 10] = True
    for flaw, has_flaw in ((np.nan, np.isnan), (np.inf, np.isinf)):
        g.inputs[x.name][0, 3, 7, 8] = flaw
        got = program.run(g.inputs, g.weights).output
        np.testing.assert_array_equal(has_flaw(got), reached)
        assert_near(got[~reached], y.data.numpy()[~reached], tolerance)


@pytest.mark.parametrize("taps", [2, 3])
def test_winograd_keeps_its_bound_on_many_channels_of_one_sign(check, taps):
    g = Graph(h=2)
    x = g.input(torch.nn.functional.silu(g.random((1, 512, 27, 22)) + 1), ". . h .")
    check(g, g.conv(x, g.weight((96, 512, taps, taps)), pad=SAME), tolerance=4e-6)


def test_an_upsampling_is_folded_into_the_convolution(check):
    g = Graph(h=3)
    x = g.resize(g.input((1, 24, 33, 37), ". . h ."), (1, 24, 66, 74))
    run = check(g, g.conv(x, g.weight((19, 24, 3, 3)), g.weight((19,)), pad=SAME), tolerance=4e-6)
    assert sum(run.report["flops"]) == 2 * 66 * 74 * 24 * 19 * 4


@pytest.mark.parametrize("window", [(3, 3), (1, 1), (3, 3, 3)], ids=str)
@pytest.mark.parametrize("batch", [slow_case(1), 2])
def test_a_group_norm_between_convolutions(check, window, batch):
    g = Graph(h=2)
    space = (3, 71, 67) if len(window) == 3 else (131, 109)
    x = g.input((batch, 42, *space), ". ." + " ." * (len(space) - 2) + " h .")
    margins = [taps // 2 for taps in window]
    hidden = g.add(g.conv(x, g.weight((42, 42, *window)), pad=(margins, margins)), x)
    hidden = g.tanh(g.norm("group", 6, hidden, g.weight((42,)), g.weight((42,))))
    check(g, g.conv(hidden, g.weight((18, 42, *window)), pad=(margins, margins)))


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(1, 300, 1100), (531, 778, 403), (40, 2, 70), (99, 137, 37)]
)
def test_matmul_in_bf16(check, rows, inputs, outputs):
    g = Graph(h=1)
    x = g.input((rows, inputs), dtype="bf16")
    plain = g.matmul(x, g.weight((inputs, outputs), "bf16"))
    check(g, plain, g.matmul(x, g.transpose(g.weight((outputs, inputs), "bf16"), [1, 0])))


def test_integers_are_multiplied_exactly(compile_ir):
    g = Graph(h=1)
    x, weight = (torch.randint(-127, 128, (rows, 1028), generator=torch.manual_seed(rows)).float()
                 for rows in (531, 131))  # fmt: skip
    # With these in each row, all scales are 1.
    x[:, 0], weight[:, 1] = -127, 127
    y = g.matmul(g.input(x), g.transpose(g.weight((131, 1028)), [1, 0]))
    program = compile_ir(g.ir(y), "--quantize", "int8", "--precision", "int8")
    run = program.run(g.inputs, {"w0": weight})
    np.testing.assert_array_equal(run.output, x.long() @ weight.long().T)
    assert [product["dtype"] for product in run.report["products"]] == ["i8"]


def test_a_pointwise_convolution_in_bf16(check):
    g = Graph(h=2)
    x = g.input((2, 150, 13, 17), ". . h .", "bf16")
    check(g, g.conv(x, g.weight((33, 150, 1, 1), "bf16"), stride=[2, 2], pad=SAME))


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


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are names of x86-64")
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cpu:zen", "unknown processor 'zen'"),
        ("cpu:x86-64-v2", "kernels need AVX2, FMA and F16C"),
        ("cpu:x86-64-v4+egpr", "unknown extension 'egpr'"),
        ("cpu:+", "unknown extension ''"),
    ],
)
def test_a_processor_is_refused(tmp_path, name, message):
    g = Graph(h=1)
    source = tmp_path / "program.mlir"
    source.write_text(g.ir(g.tanh(g.input((3,)))))
    failed = attempt("suffuse-compile", source, "--target", name, "-o", tmp_path / "program.sfb")
    assert message in failed.stderr
