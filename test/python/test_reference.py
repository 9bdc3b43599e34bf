"""Compiled programs against numbers from the projects that Suffuse follows.

The cases come from golden/, or from the folder that SUFFUSE_REFERENCE_DIR names. Each becomes a
function that takes the case's inputs and returns what it expects, under the same names.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from harness.graph import layout, tensor_type
from harness.sampling import FORMULAS, attribute, diffusers_attribute, read_times
from harness.sweeps import slow_case
from infer import test_norm_layouts

FOLDER = Path(os.environ.get("SUFFUSE_REFERENCE_DIR", Path(__file__).parent / "golden"))
CASES = [
    case for file in sorted(FOLDER.glob("*.json")) for case in json.loads(file.read_text())["cases"]
]
CASES_IN_A_MODULE = 10


class Case:
    def __init__(self, case):
        self.name, self.kind, self.params = case["name"], case["kind"], case["params"]
        self.tolerance = case["tol"]
        self.inputs = arrays(case["inputs"], np.float32)
        self.expected = arrays(case["expected"], np.float64)

    @property
    def scheduler(self):
        return attribute(self.params["scheduler"], **self.params["config"])

    def type(self, name):
        return tensor_type((self.expected | self.inputs)[name].shape)


def arrays(tensors, dtype):
    return {name: np.array(t["data"], dtype).reshape(t["shape"]) for name, t in tensors.items()}


def coefficients(case):
    return "\n".join(
        f"%{name} = sampler.coefficient {name} {case.scheduler}, "
        f"%{'level' if name == 'sigma_inv' else 't'} : {case.type(name)}"
        for name in case.expected
    )


def timesteps(case):
    return read_times(case.scheduler, case.params["num_steps"], len(case.expected["t"]))


def sample_time(case):
    (drawn,) = case.inputs
    return f"%t = sampler.sample_time {case.scheduler} noise %{drawn} -> {case.type('t')}"


def loss_weight(case):
    types = f"{case.type('t')} -> {case.type('weight')}"
    return f"%weight = sampler.loss_weight {case.scheduler}, %t : {types}"


def noising(case):
    field, batch = case.type("x0"), case.type("t")
    draws = " ".join(f"{name} %{name}" for name in ("noise", "chi2") if name in case.inputs)
    return f"""
      %noisy = sampler.add_noise {case.scheduler}, %x0, %t {draws} : {field}, {batch}
      %latents = sampler.init_latents {case.scheduler}, %t {draws} : {batch} -> {field}"""


def model(field, batch):
    """The model of the files' notes, from %x and %t to each kind of prediction."""
    return f"""
      %now = graph.broadcast %t dims [0] : {batch} -> {field}
      %one = arith.constant dense<1.0> : {field}
      %a = arith.constant dense<0.75> : {field}
      %b = arith.constant dense<0.25> : {field}
      %variance = math.fma %now, %now, %one : {field}
      %scale = math.sqrt %variance : {field}
      %z = arith.divf %x, %scale : {field}
      %successor = arith.addf %one, %now : {field}
      %ratio = arith.divf %now, %successor : {field}
      %shifted = arith.addf %z, %ratio : {field}
      %bent = math.tanh %shifted : {field}
      %linear = arith.mulf %a, %z : {field}
      %epsilon = math.fma %b, %bent, %linear : {field}
      %x0 = arith.divf %epsilon, %scale : {field}
      %score = arith.negf %x0 : {field}"""


def denoiser(case):
    field, batch, predictor = case.type("x"), case.type("t"), case.params["predictor"]
    return f"""{model(field, batch)}
      %dx_dt = sampler.denoiser {case.scheduler}, %x, %t from {predictor} %{predictor}
          as {case.params["denoising_type"]} : {field}, {batch}"""


def by_step(case, name):
    """The type of %states, which lists each sample's, and the op that lists each step's."""
    steps, batch, *rest = case.expected[name].shape
    states, order = tensor_type((batch, steps, *rest)), [1, 0, *range(2, 2 + len(rest))]
    return states, f"%{name} = graph.transpose %states dims {order} : {states} -> {case.type(name)}"


def sample(case):
    params, field = case.params, case.type("xN")
    batch = tensor_type(case.inputs["xN"].shape[:1])
    space = {"churn_in_sigma": True} if params.get("churn_in_sigma") else {}
    solver = attribute(params["solver"], **params["solver_options"], **space)
    times = f"sampler.timesteps {case.scheduler} steps {params['num_steps']}"
    if "time_steps" in case.inputs:
        times = f"sampler.given_times %time_steps : {case.type('time_steps')}"
    noise = f"noise %noise : {case.type('noise')}" if "noise" in case.inputs else ""
    results, ending, reordering = "%sample", f": {field}", ""
    if "time_eval" in params:
        results += ", %states"
        states, reordering = by_step(case, "intermediates")
        ending = f"time_eval {params['time_eval']} : {field} -> {states}"
    return f"""
      %times = {times}
      {results} = sampler.loop {case.scheduler}, {solver} over %times from %xN {noise}
          predicts {params["predictor"]} as {params["denoising_type"]} {ending} {{
      ^bb0(%x: {field}, %t: {batch}):
        {model(field, batch)}
        sampler.yield %{params["predictor"]} : {field}
      }}
      {reordering}"""


def discrete_model(config, field, batch):
    """The model of diffusers' cases, from %x, %t and %c to %m."""
    return f"""
      %now = graph.broadcast %t dims [0] : {batch} -> {field}
      %all = arith.constant dense<{config.get("num_train_timesteps", 1000)}.0> : {field}
      %a = arith.constant dense<0.875> : {field}
      %b = arith.constant dense<0.25> : {field}
      %two = arith.constant dense<2.0> : {field}
      %u = arith.divf %now, %all : {field}
      %branch = graph.broadcast %c dims [] : tensor<f32> -> {field}
      %shifted = math.fma %two, %u, %x : {field}
      %inner = arith.subf %shifted, %branch : {field}
      %bent = math.tanh %inner : {field}
      %slope = arith.mulf %a, %u : {field}
      %linear = arith.mulf %slope, %x : {field}
      %m = math.fma %b, %bent, %linear : {field}"""


def loop(case):
    params, field = dict(case.params), case.type("latents")
    batch, number = tensor_type(case.inputs["latents"].shape[:1]), "tensor<f32>"
    config, steps = params.pop("config"), params.pop("num_steps")
    scale, rescale = params.pop("guidance_scale", None), params.pop("guidance_rescale", 0.0)
    scheduler = diffusers_attribute(config | params)
    body = f"{discrete_model(config, field, batch)} sampler.yield %m : {field}"
    if scale is None:
        body = f"%c = arith.constant dense<1.0> : {number} {body}"
    else:
        constants = {"off": 0.0, "on": 1.0, "scale": scale, "rescale": rescale}
        body = f"""
          {" ".join(f"%{k} = arith.constant dense<{v}> : {number}" for k, v in constants.items())}
          %guided = sampler.guidance (%off), (%on) scale %scale rescale %rescale
              : ({number}), ({number}), {number}, {number} -> {field} {{
          ^bb0(%c: {number}):
            {body}
          }}
          sampler.yield %guided : {field}"""
    given = noise = ""
    if "sigmas" in case.inputs:
        case.inputs["given"] = case.inputs.pop("sigmas")
        given = f"sigmas %given : {case.type('given')}"
    if "noise" in case.inputs:
        noise = f"noise %noise : {case.type('noise')}"
    parts = "\n".join(
        f"%{part} = sampler.schedule {part} {scheduler}, %times : {case.type(part)}"
        for part in ("timesteps", "sigmas", "init_noise_sigma")
        if part in case.expected
    )
    states, reordering = by_step(case, "trajectory")
    return f"""
      %times = sampler.timesteps {scheduler} steps {steps} {given}
      {parts}
      %deviation = graph.broadcast %init_noise_sigma dims [] : {number} -> {field}
      %start = arith.mulf %latents, %deviation : {field}
      %sample, %states = sampler.loop {scheduler} over %times from %start {noise}
          time_eval {list(range(steps))} : {field} -> {states} {{
      ^bb0(%x: {field}, %t: {batch}):
        {body}
      }}
      {reordering}"""


def flow_step(case):
    options = dict(case.params)
    kind = attribute(options.pop("sde_type"), **options)
    if "prev_sample" in case.inputs:
        case.inputs["given"] = case.inputs.pop("prev_sample")
    last, word = ("given", "prev_sample") if "given" in case.inputs else ("noise", "noise")
    operands = ("sigmas", "timesteps", "timestep", "sample", "model_output", last)
    return f"""
      %prev_sample, %log_prob, %prev_sample_mean, %std_dev_t, %sqrt_neg_dt, %sigma, %sigma_max,
      %grad_model_output, %others:3 = sampler.flow_step {kind} over %sigmas, %timesteps at %timestep
          from %sample, %model_output {word} %{last} : {", ".join(map(case.type, operands))}"""


BODIES = {
    body.__name__: body
    for body in (
        coefficients,
        timesteps,
        sample_time,
        loss_weight,
        noising,
        denoiser,
        sample,
        loop,
        flow_step,
    )
}


def split(array):
    """Splits the last of the longest dimensions among the final three."""
    last = range(array.ndim)[-3:]
    longest = max(reversed(last), key=lambda dim: array.shape[dim], default=None)
    return layout(" ".join("h" if dim == longest else "." for dim in range(array.ndim)))


def build_module(cases):
    """Returns a module whose @main gives the results of all `cases`, and its inputs."""
    functions, calls, inputs, results = [], [], {}, {}
    for i, case in enumerate(cases):
        body = BODIES[case.kind](case)
        takes, gives = (", ".join(map(case.type, names)) for names in (case.inputs, case.expected))
        arguments = ", ".join(f"%{name}: {case.type(name)}" for name in case.inputs)
        functions.append(f"""
          func.func private @case{i}({arguments}) -> ({gives}) {{
            {body}
            return {", ".join(f"%{name}" for name in case.expected)} : {gives}
          }}""")
        own_inputs = {f"in{i}_{name}": array for name, array in case.inputs.items()}
        own_results = {f"%out{i}_{name}": case.type(name) for name in case.expected}
        operands = ", ".join(f"%{name}" for name in own_inputs)
        calls.append(
            f"{', '.join(own_results)} = func.call @case{i}({operands}) : ({takes}) -> ({gives})\n"
        )
        inputs |= own_inputs
        results |= own_results
    arguments = ", ".join(
        f"%{name}: {tensor_type(array.shape)} {{dist.layout = {split(array)}}}"
        for name, array in inputs.items()
    )
    types = ", ".join(results.values())
    main = f"""
      dist.mesh @mesh = <["h" = 1]>
      func.func @main({arguments}) -> ({types}) {{
        {"".join(calls)}
        return {", ".join(results)} : {types}
      }}"""
    return FORMULAS + "".join(functions) + main, inputs


def modules():
    for kind in BODIES:
        cases = [case for case in CASES if case["kind"] == kind]
        for start in range(0, len(cases), CASES_IN_A_MODULE):
            yield pytest.param(cases[start : start + CASES_IN_A_MODULE], id=f"{kind}{start}")


def test_every_kind_of_case_is_known():
    assert CASES, f"{FOLDER} holds no cases"
    assert {case["kind"] for case in CASES} <= BODIES.keys() | test_norm_layouts.KINDS.keys()


# Most dimensions that are split have 3 or 6 entries, so four ranks leave one with nothing.
@pytest.mark.parametrize("ranks", [slow_case(1), 4])
@pytest.mark.parametrize("group", list(modules()))
def test_numbers(compile_ir, group, ranks):
    cases = [Case(case) for case in group]
    ir, inputs = build_module(cases)
    expected = [(case, name) for case in cases for name in case.expected]
    outputs = compile_ir(ir, h=ranks).run(inputs, results=len(expected)).outputs
    for got, (case, name) in zip(outputs, expected, strict=True):
        want, context = case.expected[name], f"{name} of {case.name}"
        assert got.shape == want.shape, context
        np.testing.assert_allclose(got, want, **case.tolerance, err_msg=context)


def test_layouts(tmp_path):
    cases = [case for case in CASES if case["kind"] in test_norm_layouts.KINDS]
    if not cases:
        pytest.skip(f"{FOLDER} holds no layouts")
    for case in cases:
        test_norm_layouts.test_golden(case, tmp_path)
