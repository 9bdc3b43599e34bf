"""--check-finite names the first kernel, step and rank that makes a NaN or an infinity."""

import re

import numpy as np
import pytest

from harness.graph import Graph, layout
from harness.tools import attempt, invoke

HEAD = f"""!row = tensor<1x6xf32>
#split = {layout(". h")}
dist.mesh @mesh = <["h" = 2]>
func.func @main(%x: !row {{dist.layout = #split}}) -> !row {{"""


def find_failure(program, x):
    np.save(program.folder / "x.npy", np.float32([x]))
    arguments = [program.bundle, "--input", f"x={program.folder}/x.npy", "--check-finite"]
    process = attempt("suffuse-run", *arguments, environment=program.target.environment)
    assert process.returncode == bool(process.stderr)
    return process.stderr


@pytest.mark.parametrize(
    ("x", "pattern"),
    [
        ([1, 2, 3, 4, 5, 6], "^$"),
        ([1, 2, 3, 4, -5, 6], r"rank 1 made a NaN in kernel '\w+' \(.*program.mlir:5:"),
        ([0, 2, 3, 4, 5, 6], r"rank 0 has a negative infinity in output .* made .*mlir:5:"),
        ([1, 2, 3, np.inf, 5, 6], "rank 1 was given an infinity in input 'x'"),
    ],
)
def test_a_logarithm(compile_ir, x, pattern):
    program = compile_ir(f"{HEAD}\n%y = math.log %x : !row\nreturn %y : !row }}")
    assert re.search(pattern, find_failure(program, x))


def test_the_extremes_of_an_empty_shard_are_no_alarm(compile_ir):
    g = Graph(h=4)
    x = g.input((5, 2), "h .")
    program = compile_ir(g.ir(g.reduce("min", x, [0]), g.reduce("max", x, [0])))
    np.save(program.folder / "x.npy", g.inputs["in0"])
    arguments = [program.bundle, "--input", f"in0={program.folder}/x.npy", "--check-finite"]
    invoke("suffuse-run", *arguments, environment=program.target.environment)


def test_the_step_in_which_a_sampler_overflows(compile_ir):
    # Each step about squares its input, so 1e3 leaves the range of f32 in the fourth.
    program = compile_ir(f"""{HEAD}
      %times = sampler.timesteps #sampler.edm<> steps 8
      %y = sampler.loop #sampler.edm<>, #sampler.euler over %times from %x predicts x0 : !row {{
      ^bb0(%now: !row, %t: tensor<1xf32>):
        %square = arith.mulf %now, %now : !row
        sampler.yield %square : !row
      }}
      return %y : !row }}""")
    assert find_failure(program, [0.5] * 6) == ""
    failure = find_failure(program, [0.5] * 5 + [1e3])
    assert re.search(r"rank 1 made an infinity in kernel '\w+' \(step 4 of 8, ", failure)


def test_an_unfused_program_names_the_very_op(compile_ir):
    ir = f"""{HEAD}
      %a = math.log %x : !row
      %b = arith.addf %a, %x : !row
      %c = math.tanh %b : !row
      return %c : !row }}"""
    x = [1, 2, 3, 4, -5, 6]
    assert "program.mlir:7:" in find_failure(compile_ir(ir), x)
    assert "program.mlir:5:" in find_failure(compile_ir(ir, "--unfused"), x)
