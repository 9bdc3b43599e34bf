"""Noise is the Philox stream that docs/numerics.md defines, whatever the mesh."""

import math
from itertools import combinations

import numpy as np
import pytest

from harness import philox
from harness.compare import assert_near
from harness.graph import layout, tensor_type
from harness.sampling import STEP_STREAM

# Rows of 11 put the edges of shards in the middle of Philox's blocks of four.
SHAPE = (3, 7, 11)
LARGE = (2, 250, 1001)
# The documented bound of 4 units in the last place.
NORMAL_ERROR = 4 * 2.0**-23
# How many standard errors a statistic may stray by.
SIGMAS = 5


def draws(kinds, shape=SHAPE, dims=". x y"):
    field = tensor_type(shape)
    types = ", ".join([field] * len(kinds))
    body = "\n".join(
        f"""%drawn{i} = sampler.noise {kind} : {field}
            %placed{i} = dist.constrain %drawn{i} : {field} to {layout(dims)}"""
        for i, kind in enumerate(kinds)
    )
    return f"""
      dist.mesh @mesh = <["y" = 2, "x" = 3]>
      func.func @main() -> ({types}) {{
        {body}
        return {", ".join(f"%placed{i}" for i in range(len(kinds)))} : {types}
      }}"""


def assert_uncorrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < SIGMAS / math.sqrt(a.size)


@pytest.mark.parametrize(
    ("counter", "key", "answer"),
    [
        ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_the_reference_gives_random123s_known_answers(counter, key, answer):
    assert philox.philox(counter, key).tolist() == answer


@pytest.mark.parametrize("seed", [0, 7, 0x1234_5678_9ABC_DEF0])
def test_draws_equal_the_reference(compile_ir, seed):
    run = compile_ir(draws(["uniform", "normal", "uniform"])).run(results=3, seed=seed)
    first, second, third = run.outputs
    np.testing.assert_array_equal(first, philox.uniform(SHAPE, seed, stream=0))
    np.testing.assert_allclose(second, philox.normal(SHAPE, seed, stream=1), rtol=NORMAL_ERROR)
    np.testing.assert_array_equal(third, philox.uniform(SHAPE, seed, stream=2))


@pytest.mark.parametrize("dims", ["x . y", ". yx .", ". . xy", "yx . .", ". . ."])
def test_the_layout_changes_no_bit_and_sends_nothing(compile_ir, dims):
    ir = draws(["normal", "uniform"], dims=dims)
    whole, split = compile_ir(ir, y=1, x=1).run(results=2), compile_ir(ir).run(results=2)
    assert [x.tobytes() for x in split.outputs] == [x.tobytes() for x in whole.outputs]
    assert split.report["bytes_sent"] == [0] * 6


def test_moments(compile_ir):
    outputs = compile_ir(draws(["normal", "uniform"], LARGE)).run(results=2, seed=1).outputs
    normal, uniform = (x.astype(np.float64) for x in outputs)
    assert 0 <= uniform.min() <= uniform.max() < 1
    expectations = [(normal, 0), (normal**2, 1), (normal**3, 0), (normal**4, 3)]
    expectations += [(uniform**power, 1 / (power + 1)) for power in (1, 2, 3)]
    for values, mean in expectations:
        assert abs(values.mean() - mean) < SIGMAS * values.std() / math.sqrt(values.size)


def test_seeds_streams_samples_and_neighbours_are_independent(compile_ir):
    program = compile_ir(draws(["normal", "normal"], LARGE))
    runs = [program.run(results=2, seed=seed) for seed in (0, 1)]
    samples = [sample for run in runs for stream in run.outputs for sample in stream]
    for a, b in combinations(samples, 2):
        assert_uncorrelated(a, b)
    flat = samples[0].ravel()
    for lag in (1, 2, 3, 4, LARGE[-1]):
        assert_uncorrelated(flat[lag:], flat[:-lag])
        assert_uncorrelated(flat[lag:] ** 2, flat[:-lag] ** 2)


def test_scheduler_ops_draw_streams_in_program_order(compile_ir):
    program = compile_ir(f"""
      !field = {tensor_type(SHAPE)}
      !time = tensor<3xf32>
      #edm = #sampler.edm<>
      dist.mesh @mesh = <["h" = 3]>
      func.func @main(%x0: !field {{dist.layout = {layout(". h .")}}}) -> (!time, !field, !field) {{
        %t = sampler.sample_time #edm -> !time
        %latents = sampler.init_latents #edm, %t : !time -> !field
        %noisy = sampler.add_noise #edm, %x0, %t : !field, !time
        return %t, %latents, %noisy : !time, !field, !field
      }}""")
    x0 = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    run = program.run({"x0": x0}, results=3, seed=5)
    t = np.exp(-1.2 + 1.2 * philox.normal((3,), 5, stream=0))
    latents, noise = (t[:, None, None] * philox.normal(SHAPE, 5, stream=s) for s in (1, 2))
    for got, want in zip(run.outputs, [t, latents, x0 + noise], strict=True):
        assert_near(got, want, 1e-5)
    assert run.report["collectives"] == []


def test_each_step_of_a_loop_draws_anew(compile_ir):
    program = compile_ir(f"""
      !field = {tensor_type(SHAPE)}
      dist.mesh @mesh = <["h" = 3]>
      func.func @main(%start: !field {{dist.layout = {layout(". h .")}}},
                      %given: tensor<4xf32>) -> !field {{
        %times = sampler.given_times %given : tensor<4xf32>
        %y = sampler.loop #sampler.edm<>, #sampler.euler over %times from %start
            predicts epsilon : !field {{
        ^bb0(%x: !field, %t: tensor<3xf32>):
          %slope = sampler.noise normal : !field
          sampler.yield %slope : !field
        }}
        return %y : !field
      }}""")
    times = np.float32([7, 3, 1, 0])
    run = program.run({"start": np.zeros(SHAPE, np.float32), "given": times}, seed=2)
    want = sum(h * philox.normal(SHAPE, 2, i, STEP_STREAM) for i, h in enumerate(np.diff(times)))
    assert_near(run.output, want, 1e-5)


@pytest.mark.parametrize("dims", [". . .", ". . x", ". y x"])
def test_long_rows_share_blocks_wherever_they_start(compile_ir, dims):
    shape = (2, 3, 1203)
    normal, uniform = compile_ir(draws(["normal", "uniform"], shape, dims)).run(results=2).outputs
    np.testing.assert_allclose(normal, philox.normal(shape, 0, stream=0), rtol=NORMAL_ERROR)
    np.testing.assert_array_equal(uniform, philox.uniform(shape, 0, stream=1))
