"""Pieces of IR for the tests of schedulers and solvers."""

import json
import math

from harness.graph import tensor_type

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


def read_times(scheduler, steps, count):
    """Makes %t from %thresholds, of which entry k lies between the times k - 1 and k.

    Entry k of the state has slope 1 from time k on, and so ends as minus that time.
    """
    row, flags, vector = (
        tensor_type((1, count)),
        tensor_type((1, count), "i1"),
        tensor_type([count]),
    )
    return f"""
      %zero = arith.constant dense<0.0> : {row}
      %times = sampler.timesteps {scheduler} steps {steps}
      %sum = sampler.loop #sampler.edm<>, #sampler.euler over %times from %zero
          predicts epsilon : {row} {{
      ^bb0(%x: {row}, %time: tensor<1xf32>):
        %now = graph.broadcast %time dims [0] : tensor<1xf32> -> {row}
        %limit = graph.reshape %thresholds : {vector} -> {row}
        %reached = arith.cmpf olt, %now, %limit : {row}
        %slope = arith.uitofp %reached : {flags} to {row}
        sampler.yield %slope : {row}
      }}
      %flat = graph.reshape %sum : {row} -> {vector}
      %t = arith.negf %flat : {vector}"""


def thresholds(times):
    return [(a + b) / 2 for a, b in zip([2 * times[0], *times], times, strict=False)]
