"""The EDM scheduler and the solvers against numbers from PhysicsNeMo."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness.graph import layout, tensor_type

# The dimensions that are split have 3 or 6 entries, so four ranks leave one with nothing.
on_each_mesh = pytest.mark.parametrize("ranks", [1, 2, 4])
ROWS = layout(". . h .")


def cases(file, kind):
    golden = json.loads((Path(__file__).parent / "golden" / f"{file}.json").read_text())
    chosen = [case for case in golden["cases"] if case["kind"] == kind]
    assert chosen
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case["name"])


def arrays(tensors, dtype):
    return {name: np.array(t["data"], dtype).reshape(t["shape"]) for name, t in tensors.items()}


def type_of(case, name):
    return tensor_type(case["inputs"][name]["shape"])


def assert_golden(case, outputs):
    for got, want in zip(outputs, arrays(case["expected"], np.float64).values(), strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, **case["tol"])


@pytest.fixture
def run_case(compile_ir, case, ranks):
    """Runs a @main that may use the case's scheduler as #edm, and returns its results."""

    def run_case(main, inputs=None):
        config = ", ".join(f"{k.lower()} = {v}" for k, v in case["params"]["config"].items())
        ir = f'#edm = #sampler.edm<{config}>\ndist.mesh @mesh = <["h" = {ranks}]>\n{main}'
        inputs = inputs or arrays(case["inputs"], np.float32)
        return compile_ir(ir).run(inputs, results=len(case["expected"])).outputs

    return run_case


@on_each_mesh
@cases("schedulers", "timesteps")
def test_timesteps(run_case, case):
    """Entry k of the state has slope 1 from time k on, and so ends as minus that time."""
    times = np.array(case["expected"]["t"]["data"])
    thresholds = (times + np.append(2 * times[0], times[:-1])) / 2
    row, flags = tensor_type((1, len(times))), tensor_type((1, len(times)), "i1")
    main = f"""
      func.func @main(%thresholds: {row} {{dist.layout = {layout(". h")}}}) -> {row} {{
        %zero = arith.constant dense<0.0> : {row}
        %times = sampler.timesteps #edm steps {case["params"]["num_steps"]}
        %sum = sampler.loop #edm, #sampler.euler over %times from %zero predicts epsilon : {row} {{
        ^bb0(%x: {row}, %t: tensor<1xf32>):
          %now = graph.broadcast %t dims [0] : tensor<1xf32> -> {row}
          %reached = arith.cmpf olt, %now, %thresholds : {row}
          %slope = arith.uitofp %reached : {flags} to {row}
          sampler.yield %slope : {row}
        }}
        return %sum : {row}
      }}"""
    (sums,) = run_case(main, {"thresholds": thresholds[None].astype(np.float32)})
    assert_golden(case, [-sums[0]])


@on_each_mesh
@cases("schedulers", "sample_time")
def test_sample_time(run_case, case):
    batch = type_of(case, "noise")
    main = f"""
      func.func @main(%noise: {batch} {{dist.layout = {layout("h")}}}) -> {batch} {{
        %t = sampler.sample_time #edm noise %noise -> {batch}
        return %t : {batch}
      }}"""
    assert_golden(case, run_case(main))


@on_each_mesh
@cases("schedulers", "loss_weight")
def test_loss_weight(run_case, case):
    batch = type_of(case, "t")
    main = f"""
      func.func @main(%t: {batch} {{dist.layout = {layout("h")}}}) -> {batch} {{
        %weight = sampler.loss_weight #edm, %t : {batch}
        return %weight : {batch}
      }}"""
    assert_golden(case, run_case(main))


@on_each_mesh
@cases("schedulers", "noising")
def test_noising(run_case, case):
    field, batch = type_of(case, "x0"), type_of(case, "t")
    main = f"""
      func.func @main(%x0: {field} {{dist.layout = {layout(". . . h")}}}, %t: {batch},
                      %noise: {field}) -> ({field}, {field}) {{
        %noisy = sampler.add_noise #edm, %x0, %t noise %noise : {field}, {batch}
        %latents = sampler.init_latents #edm, %t noise %noise : {batch} -> {field}
        return %noisy, %latents : {field}, {field}
      }}"""
    assert_golden(case, run_case(main))


def sampler(case):
    """The model of the golden file's notes, under the case's solver."""
    params, field = case["params"], type_of(case, "xN")
    batch = tensor_type(case["inputs"]["xN"]["shape"][:1])
    solver = "#sampler.euler"
    if params["solver"] == "heun":
        solver = f"#sampler.heun<alpha = {params['solver_options'].get('alpha', 1.0)}>"
    argument, times = "", f"sampler.timesteps #edm steps {params['num_steps']}"
    if "time_steps" in case["inputs"]:
        argument = f", %time_steps: {type_of(case, 'time_steps')}"
        times = f"sampler.given_times %time_steps : {type_of(case, 'time_steps')}"
    return f"""
      func.func @main(%xN: {field} {{dist.layout = {ROWS}}}{argument}) -> {field} {{
        %times = {times}
        %sample = sampler.loop #edm, {solver} over %times from %xN
            predicts {params["predictor"]} : {field} {{
        ^bb0(%x: {field}, %now: {batch}):
          %t = graph.broadcast %now dims [0] : {batch} -> {field}
          %one = arith.constant dense<1.0> : {field}
          %a = arith.constant dense<0.75> : {field}
          %b = arith.constant dense<0.25> : {field}
          %variance = math.fma %t, %t, %one : {field}
          %scale = math.sqrt %variance : {field}
          %z = arith.divf %x, %scale : {field}
          %successor = arith.addf %one, %t : {field}
          %ratio = arith.divf %t, %successor : {field}
          %shifted = arith.addf %z, %ratio : {field}
          %bent = math.tanh %shifted : {field}
          %linear = arith.mulf %a, %z : {field}
          %epsilon = math.fma %b, %bent, %linear : {field}
          %x0 = arith.divf %epsilon, %scale : {field}
          %score = arith.negf %x0 : {field}
          sampler.yield %{params["predictor"]} : {field}
        }}
        return %sample : {field}
      }}"""


@on_each_mesh
@cases("solvers", "sample")
def test_sample(run_case, case):
    assert_golden(case, run_case(sampler(case)))
