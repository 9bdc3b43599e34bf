"""What recorded numbers cannot show of the schedulers and solvers: their own draws, and edges."""

import math

import numpy as np
import pytest
import torch

from harness import philox
from harness.compare import assert_near
from harness.graph import layout, tensor_type
from harness.sampling import FORMULAS, STEP_STREAM, attribute, formula, read_times
from harness.tools import attempt

SHAPE = (2, 7, 3)
FIELD = tensor_type(SHAPE)
START = np.random.default_rng(0).standard_normal(SHAPE).astype(np.float32)
# The Kolmogorov-Smirnov statistic, times the root of the count, passes this once in a million.
KS_BOUND = 2.7


def module(arguments, types, body):
    return f"""{FORMULAS}
      dist.mesh @mesh = <["h" = 3]>
      func.func @main({arguments}) -> ({", ".join(types.values())}) {{
        {body}
        return {", ".join(types)} : {", ".join(types.values())}
      }}"""


def ladder(sigma_min=0.002, sigma_max=81, levels=1000):
    signal = np.sin(np.pi * np.arange(levels + 1) / (2 * levels * 1.008)) ** 2
    kept = np.maximum(signal[:-1] / signal[1:], 0.001)
    sigmas = np.sqrt(1 / np.cumprod(kept[::-1]) - 1)[::-1]
    return sigmas[(sigmas >= sigma_min) & (sigmas <= sigma_max)]


def test_training_times_come_from_the_documented_draws(compile_ir):
    count = 1001
    batch = tensor_type([count])
    schedulers = [attribute(name) for name in ("edm_log_uniform", "ve", "vp", "iddpm")]
    schedulers += [attribute("cosine", sample_time="@cosine_sigma"), attribute("student_t_edm")]
    body = "\n".join(
        f"""%drawn{i} = sampler.sample_time {scheduler} -> {batch}
            %t{i} = dist.constrain %drawn{i} : {batch} to {layout("h")}"""
        for i, scheduler in enumerate(schedulers)
    )
    ir = module("", {f"%t{i}": batch for i in range(6)}, body)
    u = [philox.uniform([count], seed=5, stream=i) for i in range(5)]
    expected = [
        0.002 * (80 / 0.002) ** u[0],
        (0.02 * (100 / 0.02) ** u[1]) ** 2,
        0.001 + 0.999 * u[2],
        ladder()[(u[3] * len(ladder())).astype(int)],
        np.sin(np.pi / 2 * u[4]),
        np.exp(-1.2 + 1.2 * philox.normal([count], seed=5, stream=5)),
    ]
    for got, want in zip(compile_ir(ir).run(results=6, seed=5).outputs, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize("nu", [2.1, 5, 300])
def test_student_t_noise_has_one_chi_squared_draw_for_each_sample(compile_ir, nu):
    shape = (100_000, 3)
    field, batch = tensor_type(shape), tensor_type(shape[:1])
    body = f"""
      %t = arith.constant dense<1.0> : {batch}
      %drawn = sampler.init_latents {attribute("student_t_edm", nu=nu)}, %t : {batch} -> {field}
      %x = dist.constrain %drawn : {field} to {layout(". h")}"""
    ir = module("", {"%x": field}, body)
    whole, split = compile_ir(ir, h=1).run(), compile_ir(ir).run()
    np.testing.assert_array_equal(whole.output, split.output)
    assert not any(split.report["bytes_sent"])

    normal = philox.normal(shape, seed=0)
    chi2 = nu * (normal / whole.output) ** 2
    np.testing.assert_allclose(chi2, chi2[:, [0, 0, 0]], rtol=1e-5)
    count = shape[0]
    assert abs(np.corrcoef(chi2[:, 0], normal[:, 0] ** 2)[0, 1]) < 5 / math.sqrt(count)
    ordered = torch.from_numpy(np.sort(chi2[:, 0]))
    shares = torch.special.gammainc(torch.tensor(nu / 2).double(), ordered / 2).numpy()
    assert np.abs(shares - np.arange(count) / count).max() < KS_BOUND / math.sqrt(count)
    for tail in (shares < 0.001, shares > 0.999):
        assert abs(tail.sum() - count / 1000) < 5 * math.sqrt(count / 1000)


# The ladder has an even number of levels, so the middle of an odd number of steps is a tie.
@pytest.mark.parametrize("steps", [1, 2, 5, 11])
def test_a_call_chooses_its_steps_on_the_ladder(compile_ir, steps):
    levels = ladder(levels=41)
    assert len(levels) % 2 == 0
    times = [*levels[np.linspace(0, len(levels) - 1, steps).round().astype(int)], 0]
    body = read_times(attribute("iddpm", M=41), 18, steps + 3)
    program = compile_ir(module("", {"%t": tensor_type([steps + 3])}, body))
    np.testing.assert_allclose(program.run(steps=steps).output, [*times, 0, 0], rtol=1e-6)


def test_a_schedule_and_a_weight_of_ones_own(compile_ir):
    own = attribute("rectified", timesteps="@spacing", loss_weight="@cosine_alpha")
    spacing = formula("spacing", ["n = arith.negf %t", "y = math.exp %n"])
    vector, times = tensor_type([5]), np.append(np.exp(-np.linspace(0, 1, 4)), 0)
    body = f"{read_times(own, 4, 5)} %weight = sampler.loss_weight {own}, %given : {vector}"
    ir = spacing + module(f"%given: {vector}", {"%t": vector, "%weight": vector}, body)
    given = np.float32(times) / 2
    got, weight = compile_ir(ir).run({"given": given}, results=2).outputs
    np.testing.assert_allclose(got, times, rtol=1e-5)
    np.testing.assert_allclose(weight, np.cos(np.pi / 2 * np.float64(given)), rtol=1e-6)


def loop(scheduler, solver, results="%y", ending=f": {FIELD}"):
    """A loop over %times from %start, with a model that predicts no noise."""
    return f"""
      {results} = sampler.loop {scheduler}, {solver} over %times from %start
          predicts epsilon {ending} {{
      ^bb0(%x: {FIELD}, %t: tensor<2xf32>):
        %none = arith.constant dense<0.0> : {FIELD}
        sampler.yield %none : {FIELD}
      }}"""


def sampler(scheduler, types, *loops):
    start = f"%start: {FIELD} {{dist.layout = {layout('. h .')}}}"
    return module(start, types, f"%times = sampler.timesteps {scheduler} steps 6 {''.join(loops)}")


@pytest.mark.parametrize("solver", ["edm_stochastic_euler", "edm_stochastic_heun"])
def test_churn_draws_new_noise_at_each_step(compile_ir, solver):
    even = attribute("edm", sigma_min=1, sigma_max=6, rho=1)
    ir = sampler(even, {"%y": FIELD}, loop(even, attribute(solver, S_churn=4.5, S_min=1.5)))
    whole, split = (compile_ir(ir, h=n).run({"start": START}, seed=9, steps=4) for n in (1, 3))
    np.testing.assert_array_equal(whole.output, split.output)
    # The solver's own 18 steps make gamma 1/4, and the last time is outside the window.
    times = np.linspace(6, 1, 4)[:-1]
    added = sum(
        0.75 * t * philox.normal(SHAPE, 9, step, STEP_STREAM) for step, t in enumerate(times)
    )
    assert_near(whole.output, START + added, 1e-6)


def test_churn_in_the_sigma_of_vp(compile_ir):
    vp = attribute("vp", t_max=0.4, epsilon_s=0.1)
    churned = attribute("edm_stochastic_euler", S_churn=1.8, S_max=0.8, churn_in_sigma=True)
    idle = attribute("edm_stochastic_euler", S_churn=1.8, S_max=0.1, churn_in_sigma=True)
    loops = loop(vp, churned), loop(vp, idle, "%idle"), loop(vp, "#sampler.euler", "%plain")
    ir = sampler(vp, dict.fromkeys(["%y", "%idle", "%plain"], FIELD), *loops)
    got, outside, plain = compile_ir(ir).run({"start": START}, results=3).outputs
    np.testing.assert_array_equal(outside, plain)

    x, times = np.float64(START), [*np.linspace(0.4, 0.1, 6), 0]
    for step in range(6):
        t = times[step]
        sigma = math.sqrt(1 - math.exp(-9.55 * t**2 - 0.1 * t))
        if sigma <= 0.8:
            earlier = max(np.roots([9.55, 0.1, math.log(1 - (1.1 * sigma) ** 2 + 1e-8)]))
            variance = (earlier**2 - t**2) * (0.1 + 19.1 * t) / (2 * t)
            x, t = x + math.sqrt(variance) * philox.normal(SHAPE, 0, step, STEP_STREAM), earlier
        x = x - (times[step + 1] - t) * (0.1 + 19.1 * t) / 2 * x
    assert_near(got, x, 1e-5)


def test_a_call_must_reach_the_states_that_are_kept(compile_ir):
    vp, stack = attribute("vp"), tensor_type((2, 2, 7, 3))
    body = loop(vp, "#sampler.euler", "%y, %states", f"time_eval [5, 0] : {FIELD} -> {stack}")
    program = compile_ir(sampler(vp, {"%y": FIELD, "%states": stack}, body))
    run = program.run({"start": START}, results=2)
    last, states = run.outputs
    np.testing.assert_array_equal(states[:, 1], last)
    assert_near(states[:, 0], START * (1 + 0.999 / 5 * 19.2 / 2), 1e-6)
    assert not any(run.report["bytes_sent"])
    longer = program.run({"start": START}, results=2, steps=11).outputs[1]
    assert_near(longer[:, 0], START * (1 + 0.999 / 10 * 19.2 / 2), 1e-6)

    start = f"start={run.files[0]}"
    arguments = program.bundle, "--input", start, "--steps", 3
    refused = attempt("suffuse-run", *arguments, environment=program.target.environment)
    assert "time_eval has 5, outside [0, 3)" in refused.stderr


def test_the_root_draws_the_bits_that_each_rank_would(compile_ir):
    shape = (5, 7, 3)
    field, batch, scheduler = tensor_type(shape), "tensor<5xf32>", attribute("student_t_edm")

    def draw(times, latents):
        body = f"""
          %drawn = sampler.sample_time {scheduler} -> {batch}
          %t = dist.constrain %drawn : {batch} to {times}
          %noise = sampler.init_latents {scheduler}, %t : {batch} -> {field}
          %placed = dist.constrain %noise : {field} to {latents}
          %x = dist.constrain %placed : {field} to {layout(". h .")}"""
        return compile_ir(module("", {"%t": batch, "%placed": field, "%x": field}, body)).run(
            results=3, seed=3
        )

    own = draw(layout("."), layout(". h ."))
    assert not any(own.report["bytes_sent"])
    for other in (
        draw(layout(".", root="h"), layout(". . .", root="h")),
        draw(layout("h"), layout("h . .")),
    ):
        for got, want in zip(other.outputs, own.outputs, strict=True):
            np.testing.assert_array_equal(got, want)
