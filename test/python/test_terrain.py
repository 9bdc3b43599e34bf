"""The terrain example against the same network and solver in PyTorch float64."""

import functools
import subprocess
import sys

import numpy as np
import pytest
import torch
from matplotlib.image import imread
from safetensors.torch import load_file

from harness import edm, philox
from harness.compare import assert_near
from harness.sweeps import quick_on_cpu_only
from harness.tools import ROOT, Program
from model import Denoiser
from settings import COARSE, DILATIONS, GROUPS, RHO, SIGMA_MAX, SIGMA_MIN, STEPS
from write_ir import write_ir

EXAMPLE = ROOT / "examples" / "terrain"
WEIGHTS = EXAMPLE / "terrain.safetensors"
# Two ranks cut at an odd row. Seven have uneven shards, thinner than the widest halo.
HEIGHT, WIDTH = 46, 38
SHAPE = (1, 1, HEIGHT, WIDTH)
TOLERANCE = 1e-4


@pytest.fixture(scope="module")
def compile_example(tmp_path_factory):
    @functools.cache
    def compile_example(target, entry, ranks):
        ir = write_ir(HEIGHT, WIDTH, entry)
        return Program(tmp_path_factory.getbasetemp(), ir, {"h": ranks}, target)

    return compile_example


@pytest.fixture
def example(compile_example, target):
    return functools.partial(compile_example, target)


@pytest.fixture(scope="module")
def denoise():
    model = Denoiser().requires_grad_(False)
    model.load_state_dict(load_file(WEIGHTS))
    model.double()
    return lambda x, t: model(torch.from_numpy(x), torch.tensor([t], dtype=torch.float64)).numpy()


def solve(denoise, latents, steps=STEPS):
    times = edm.timesteps(steps, SIGMA_MIN, SIGMA_MAX, RHO)
    return edm.heun(denoise, latents.astype(np.float64), times)


def test_the_committed_ir_is_what_the_script_writes():
    # Without site-packages, since the script may use the standard library alone.
    command = [sys.executable, "-S", EXAMPLE / "write_ir.py"]
    assert subprocess.check_output(command, text=True) == (EXAMPLE / "terrain.mlir").read_text()


def test_the_script_refuses_an_odd_size():
    with pytest.raises(ValueError, match=r"width .* 15"):
        write_ir(16, 15)


def test_the_weights_are_under_a_megabyte():
    assert WEIGHTS.stat().st_size < 1_000_000


@pytest.mark.parametrize("ranks", [1, 2, 7])
def test_denoiser_agrees_with_float64(example, denoise, ranks):
    for t in (2.0**-7, 0.5, 32.0):
        x = ((0.5 + t) * philox.normal(SHAPE, seed=1)).astype(np.float32)
        run = example("denoiser", ranks).run({"x": x, "t": np.float32([t])}, WEIGHTS)
        assert_near(run.output, denoise(x.astype(np.float64), t), TOLERANCE)


def test_every_mesh_starts_from_the_same_noise(example):
    one, two, seven = (example("latents", ranks).run(seed=3).output for ranks in (1, 2, 7))
    assert one.tobytes() == two.tobytes() == seven.tobytes()
    assert_near(one, SIGMA_MAX * philox.normal(SHAPE, seed=3), 1e-6)


def test_every_mesh_ends_where_float64_does(example, denoise):
    want = solve(denoise, example("latents", 1).run().output)
    runs = {n: example("sampler", n).run(weights=WEIGHTS) for n in (1, 2, 7)}
    one, two, seven = (run.output for run in runs.values())
    for got in (one, two, seven):
        assert_near(got, want, TOLERANCE)
    for a, b in ((two, one), (seven, one), (seven, two)):
        assert_near(a, b, TOLERANCE)

    # What was sent on the way is what the compiler foretold.
    measured = runs[7].report["measured"]["bytes_sent"]
    assert example("sampler", 7).report["bytes_sent"] == measured
    assert min(measured) > 0


@pytest.mark.parametrize(("seed", "steps"), [(1, STEPS), (2**40 + 1, 6), (0, 4), (0, 24)])
@quick_on_cpu_only
def test_one_bundle_serves_other_seeds_and_step_counts(example, denoise, seed, steps):
    got = example("sampler", 2).run(weights=WEIGHTS, seed=seed, steps=steps).output
    assert_near(got, solve(denoise, SIGMA_MAX * philox.normal(SHAPE, seed), steps), TOLERANCE)


def test_given_latents(example, denoise):
    latents = SIGMA_MAX * np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    got = example("solver", 3).run({"latents": latents}, WEIGHTS, threads=2).output
    assert_near(got, solve(denoise, latents), TOLERANCE)


@pytest.mark.parametrize(("ranks", "threads"), [(1, 2), (2, 1), (7, 1)])
@quick_on_cpu_only
def test_the_same_command_gives_the_same_bytes(example, ranks, threads):
    program = example("sampler", ranks)
    runs = [program.run(weights=WEIGHTS, threads=threads, steps=5) for _ in range(2)]
    assert runs[0].files[0].read_bytes() == runs[1].files[0].read_bytes()


@pytest.mark.slow
def test_an_exact_terrain_has_the_same_bytes_on_every_mesh(compile_ir, denoise):
    ir = write_ir(HEIGHT, WIDTH, "sampler")
    tiled = ir.replace('{"h"}, {}]', '{"h"}, {"w"}]').replace('"h" = 2', '"h" = 2, "w" = 3')
    programs = [compile_ir(ir, "--exact", h=ranks) for ranks in (1, 2, 3, 7)]
    programs.append(compile_ir(tiled, "--exact"))
    assert len(programs[-1].report["bytes_sent"]) == 6
    runs = [program.run(weights=WEIGHTS, seed=1, steps=4) for program in programs]
    assert len({run.files[0].read_bytes() for run in runs}) == 1
    assert_near(runs[0].output, solve(denoise, SIGMA_MAX * philox.normal(SHAPE, 1), 4), TOLERANCE)


def test_compiling_twice_gives_the_same_bundle(example):
    program = example("sampler", 2)
    again = program.folder / "again.sfb"
    program.compile(program.target.name, again)
    assert again.read_bytes() == program.bundle.read_bytes()


def test_the_preview_has_a_pixel_for_each_element(example, tmp_path):
    example("sampler", 2).run(weights=WEIGHTS, steps=5, png=tmp_path / "terrain.png")
    picture = imread(tmp_path / "terrain.png")
    assert picture.shape[:2] == (HEIGHT, WIDTH)
    assert picture.std(axis=(0, 1)).max() > 0.05


@pytest.mark.parametrize("ranks", [2, 7])
@quick_on_cpu_only
def test_ranks_trade_only_halos_and_norm_statistics(compile_ir, ranks):
    report = compile_ir((EXAMPLE / "terrain.mlir").read_text(), h=ranks).report
    evaluations = 2 * STEPS - 1
    sent = {"halo_exchange": 0, "all_reduce": 0}
    for collective in report["collectives"]:
        assert collective["kind"] in sent
        # Seven ranks cut at odd rows, and move those cuts to even ones before the loop.
        assert collective["in_loop"] or (ranks, collective["kind"]) == (7, "halo_exchange")
        sent[collective["kind"]] += collective["bytes"] * collective["count"]
    assert sum(sent.values()) == sum(report["bytes_sent"])

    # Each norm sends at most three doubles for each group to each peer.
    norms = len(DILATIONS) + 3
    assert 0 < sent["all_reduce"] <= evaluations * norms * GROUPS * 24 * ranks * (ranks - 1)
    # Each convolution takes as many rows as it is dilated by from either side of each cut.
    # A row at full resolution has up to twice the bytes of one at half.
    rows, row_bytes = sum(DILATIONS) + 2 * 4, COARSE * 720 * 4
    assert 0 < sent["halo_exchange"] <= evaluations * 2 * (ranks - 1) * rows * row_bytes
