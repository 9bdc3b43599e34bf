"""Times and latents that only the root holds reach the other ranks."""

import numpy as np
import pytest

from harness import edm
from harness.compare import assert_near
from harness.graph import Graph, layout

HEAD = f"""
  !field = tensor<2x3x7x5xf32>
  #edm = #sampler.edm<>
  #rows = {layout(". . h .")}
  #root_field = {layout(". . . .", root="h")}
  #root_times = {layout(".", root="h")}
  dist.mesh @mesh = <["h" = 3]>"""
# The root keeps three of the seven rows.
SCATTERED_BYTES = 2 * 3 * 4 * 5 * 4


def field(seed):
    return np.random.default_rng(seed).standard_normal((2, 3, 7, 5), np.float32)


def test_times_are_broadcast_and_latents_scattered(compile_ir):
    program = compile_ir(f"""{HEAD}
      func.func @main(%x0: !field {{dist.layout = #root_field}},
                      %t: tensor<2xf32> {{dist.layout = #root_times}},
                      %noise: !field {{dist.layout = #rows}}) -> !field {{
        %split = dist.constrain %x0 : !field to #rows
        %noisy = sampler.add_noise #edm, %split, %t noise %noise : !field, tensor<2xf32>
        return %noisy : !field
      }}""")
    x0, t, noise = field(0), np.float32([0.5, 3.0]), field(1)
    run = program.run({"x0": x0, "t": t, "noise": noise})
    assert_near(run.output, x0 + t.astype(np.float64)[:, None, None, None] * noise, 1e-6)
    assert run.collective_kinds == {"broadcast", "scatter"}
    assert run.report["bytes_sent"] == [SCATTERED_BYTES + 2 * t.nbytes, 0, 0]


def test_a_loop_starts_from_the_roots_times_and_latents(compile_ir):
    program = compile_ir(f"""{HEAD}
      func.func @main(%latents: !field {{dist.layout = #root_field}},
                      %given: tensor<4xf32> {{dist.layout = #root_times}}) -> !field {{
        %split = dist.constrain %latents : !field to #rows
        %times = sampler.given_times %given : tensor<4xf32>
        %y = sampler.loop #edm, #sampler.heun<alpha = 1.0> over %times from %split
            predicts x0 : !field {{
        ^bb0(%x: !field, %t: tensor<2xf32>):
          %clean = math.tanh %x : !field
          sampler.yield %clean : !field
        }}
        return %y : !field
      }}""")
    latents, times = 4 * field(0), np.float32([4.0, 1.5, 0.5, 0.0])
    run = program.run({"latents": latents, "given": times})
    want = edm.heun(lambda x, t: np.tanh(x), latents.astype(np.float64), times.tolist())
    assert_near(run.output, want, 1e-5)
    assert run.collective_kinds == {"broadcast", "scatter"}
    assert run.report["bytes_sent"] == [SCATTERED_BYTES + 2 * times.nbytes, 0, 0]


def test_a_split_value_is_gathered_on_the_root(check):
    g = Graph(h=3)
    run = check(g, g.constrain(g.input((7, 5), "h ."), ". .", root="h"), tolerance=0)
    assert run.collective_kinds == {"gather"}
    assert run.report["bytes_sent"] == [0, 3 * 5 * 4, 1 * 5 * 4]


@pytest.mark.parametrize(("dims", "root"), [(". .", "yx"), ("y .", "x"), (". x", "y")])
def test_roots_on_a_mesh_of_two_axes(check, dims, root):
    g = Graph(y=2, x=3)
    x = g.input((7, 4), dims, root=root)
    check(g, *(g.constrain(x, target) for target in (". .", "x y", "yx .")), tolerance=0)
