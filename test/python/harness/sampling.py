"""Pieces of IR for the tests of schedulers and solvers."""

import json
import math

from harness.graph import tensor_type

# The stream of the first draw inside a loop.
STEP_STREAM = 2**31
NUMBER = "tensor<f64>"
# Each formula takes %t and gives %y. The inverse of a sine comes from Newton's method.
OWN_SCHEDULES = {
    "rectified": {
        "alpha": ["y = arith.subf %one, %t"],
        "sigma": ["y = arith.mulf %one, %t"],
        "alpha_dot": ["y = arith.negf %one"],
        "sigma_dot": ["y = arith.constant dense<1.0>"],
        "sigma_inv": ["y = arith.mulf %one, %t"],
    },
    "cosine": {
        "alpha": ["y = math.cos %angle"],
        "sigma": ["y = math.sin %angle"],
        "alpha_dot": ["s = math.sin %angle", "n = arith.negf %s", "y = arith.mulf %n, %quarter"],
        "sigma_dot": ["c = math.cos %angle", "y = arith.mulf %c, %quarter"],
        "sigma_inv": [
            "a0 = arith.mulf %one, %t",
            *(
                line
                for i in range(12)
                for line in (
                    f"s{i} = math.sin %a{i}",
                    f"c{i} = math.cos %a{i}",
                    f"e{i} = arith.subf %s{i}, %t",
                    f"d{i} = arith.divf %e{i}, %c{i}",
                    f"a{i + 1} = arith.subf %a{i}, %d{i}",
                )
            ),
            "y = arith.divf %a12, %quarter",
        ],
    },
}


def formula(name, lines):
    prelude = [
        "one = arith.constant dense<1.0>",
        f"quarter = arith.constant dense<{math.pi / 2}>",
        "angle = arith.mulf %t, %quarter",
    ]
    body = "\n".join(f"%{line} : {NUMBER}" for line in [*prelude, *lines])
    return f"func.func private @{name}(%t: {NUMBER}) -> {NUMBER} {{{body} return %y : {NUMBER}}}\n"


FORMULAS = "".join(
    formula(f"{schedule}_{name}", lines)
    for schedule, formulas in OWN_SCHEDULES.items()
    for name, lines in formulas.items()
)


def attribute(name, **parameters):
    """A scheduler or a solver. Those of OWN_SCHEDULES need FORMULAS in the module."""
    if name == "euler" and not parameters:
        return "#sampler.euler"
    entries = [
        f"{key} = {value if isinstance(value, str) else json.dumps(value)}"
        for key, value in parameters.items()
    ]
    if name in OWN_SCHEDULES:
        entries += [f"{key} = @{name}_{key}" for key in OWN_SCHEDULES[name]]
        name = "custom"
    return f"#sampler.{name}<{', '.join(entries)}>"


def diffusers_attribute(config):
    entries = ", ".join(f"{key} = {json.dumps(value)}" for key, value in config.items())
    return f"#sampler.diffusers<{{{entries}}}>"


def read_times(scheduler, steps, count):
    """Makes %t, the first `count` times."""
    return f"""
      %times = sampler.timesteps {scheduler} steps {steps}
      %t = sampler.schedule timesteps {scheduler}, %times : {tensor_type([count])}"""
