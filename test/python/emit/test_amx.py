"""Products of bf16 that oneDNN puts on AMX's tiles.

They run on test/amx-stand-in where that can be, and otherwise on the best that oneDNN finds.
"""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from harness.compare import TOLERANCES, assert_near
from harness.graph import Graph
from harness.targets import Target
from harness.tools import BIN, attempt

SAME = ([1, 1], [1, 1])
STAND_IN = {"LD_PRELOAD": str(BIN.parent / "lib" / "libamx-stand-in.so")}

pytestmark = pytest.mark.skipif(
    "avx512f" not in Path("/proc/cpuinfo").read_text(), reason="oneDNN's bf16 needs AVX-512"
)


@pytest.fixture
def target():
    return Target("cpu:+amx-bf16")


@pytest.fixture(scope="module")
def has_stand_in():
    probe = subprocess.run(["true"], env=os.environ | STAND_IN, capture_output=True, check=False)
    return b"products of tiles" in probe.stderr


@pytest.fixture
def run_on_tiles(compile_ir, has_stand_in):
    def run_on_tiles(g, result, *flags, weights=None):
        program = compile_ir(g.ir(result), *flags)
        run = program.run(
            g.inputs, weights or g.weights, environment=STAND_IN if has_stand_in else {}
        )
        assert {product["dtype"] for product in run.report["products"]} == {"bf16"}
        assert not has_stand_in or re.search("[1-9][0-9]* products of tiles", run.stderr)
        return run.output

    return run_on_tiles


def multiply(g, layout):
    x = g.input((2, 67, 192), layout, "bf16")
    return g.matmul(x, g.transpose(g.weight((80, 192), "bf16"), [1, 0]))


def multiply_batches(g, layout):
    x = g.transpose(g.input((3, 128, 37), layout, "bf16"), [0, 2, 1])
    return g.matmul(x, g.input((3, 128, 48), layout, "bf16"))


def convolve(g, layout, window=(3, 3), **options):
    x = g.input((2, 64, *(23, 19, 5)[: len(window)]), layout, "bf16")
    return g.conv(x, g.weight((48, 64, *window), "bf16"), g.weight((48,), "bf16"), **options)


PRODUCTS = {
    "split_rows": lambda g: multiply(g, ". h ."),
    "split_terms": lambda g: multiply(g, ". . h"),
    "transposed_batches": lambda g: multiply_batches(g, ". h ."),
    "split_pixels": lambda g: convolve(g, ". . h .", pad=SAME),
    "split_channels": lambda g: convolve(g, ". h . .", pad=SAME),
    "padded_pointwise": lambda g: convolve(g, ". . h .", (1, 1), pad=SAME),
    "deep": lambda g: convolve(g, ". . h . .", (3, 3, 3), pad=([2, 1, 1], [0, 1, 1])),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product(run_on_tiles, name):
    g = Graph(h=2)
    y = PRODUCTS[name](g)
    assert_near(run_on_tiles(g, y), y.data.numpy(), TOLERANCES["bf16"])


@pytest.mark.parametrize(
    ("shape", "window", "options"),
    [
        ((3, 48, 8, 1, 49), (1, 1, 1), {}),
        ((1, 96, 4, 4, 62), (2, 1, 1), {"dilation": [3, 1, 1], "pad": ([2, 0, 0], [2, 0, 0])}),
        ((2, 96, 15, 15), (1, 3), {"stride": [2, 2]}),
    ],
    ids=["ragged_terms", "dilated", "strided"],
)
def test_what_onednn_would_get_wrong(compile_ir, has_stand_in, shape, window, options):
    g = Graph(h=1)
    y = g.conv(g.input(shape, dtype="bf16"), g.weight((64, shape[1], *window), "bf16"), **options)
    environment = STAND_IN if has_stand_in else {}
    run = compile_ir(g.ir(y)).run(g.inputs, g.weights, environment=environment)
    assert_near(run.output, y.data.numpy(), TOLERANCES["bf16"])


def test_a_nan_reaches_only_the_windows_that_hold_it(run_on_tiles):
    g = Graph(h=2)
    y = convolve(g, ". . h .", pad=SAME)
    (x,) = g.inputs.values()
    x[1, 0, 12, 8] = np.nan
    reached = np.zeros(y.shape, bool)
    reached[1, :, 11:14, 7:10] = True
    np.testing.assert_array_equal(np.isnan(run_on_tiles(g, y)), reached)


def test_integers_are_multiplied_exactly(run_on_tiles):
    g = Graph(h=1)
    draws = torch.Generator().manual_seed(0)
    x, weight = torch.randint(-127, 128, (2, 144, 1024), generator=draws).float()
    # With these in each row, all scales are 1.
    x[:, 0], weight[:, 1] = -127, 127
    y = g.matmul(g.input(x), g.transpose(g.weight((144, 1024)), [1, 0]))
    got = run_on_tiles(g, y, "--quantize", "int8", "--precision", "int8", weights={"w0": weight})
    np.testing.assert_array_equal(got, x.long() @ weight.long().T)


def test_a_limit_on_onednn_is_named(compile_ir, tmp_path):
    g = Graph(h=1)
    x = g.input((32, 32), dtype="bf16")
    program = compile_ir(g.ir(g.matmul(x, x)))
    np.save(tmp_path / "x.npy", g.inputs["in0"])
    files = ["--input", f"in0={tmp_path / 'x.npy'}", "-o", tmp_path / "y.npy"]
    limit = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    failed = attempt("suffuse-run", program.bundle, *files, environment=limit)
    assert "compiled for AMX" in failed.stderr
    assert "ONEDNN_MAX_CPU_ISA" in failed.stderr
