"""When work becomes a CUDA graph, and that the results stay the same."""

import numpy as np
import pytest

from harness.compare import assert_near
from harness.graph import Graph
from harness.targets import CPU
from harness.tools import ROOT, Program

WEIGHTS = ROOT / "examples" / "terrain" / "terrain.safetensors"
STEPS = 5

CHECKED_ON_THE_ROOT = """
!field = tensor<2x1x6x4xf32>
!flags = tensor<2x1x6x4xi1>
#edm = #sampler.edm<sigma_max = 20>
#rows = #dist.layout<@mesh, [{}, {}, {"h"}, {}]>
#root = #dist.layout<@mesh, [{}, {}, {}, {}], root = {"h"}>
dist.mesh @mesh = <["h" = 2]>
func.func @main() -> !field {
  %times = sampler.timesteps #edm steps 4
  %start = sampler.first_time %times : tensor<2xf32>
  %noise = sampler.init_latents #edm, %start : tensor<2xf32> -> !field
  %rows = dist.constrain %noise : !field to #rows
  %sample = sampler.loop #edm, #sampler.euler<> over %times from %rows predicts x0 : !field {
  ^bb0(%x: !field, %t: tensor<2xf32>):
    %gathered = dist.constrain %x : !field to #root
    %y = math.tanh %gathered : !field
    %is_number = arith.cmpf ord, %y, %y : !field
    %checked = dist.constrain %is_number : !flags to #root
    graph.check %checked else "NaN" : !flags
    %kept = dist.constrain %y : !field to #root
    %scattered = dist.constrain %kept : !field to #rows
    sampler.yield %scattered : !field
  }
  return %sample : !field
}"""


def sample(program, steps=STEPS, **options):
    return program.run(weights=WEIGHTS, steps=steps, **options)


def count_launches(run):
    return run.counters["graph_launches"]


@pytest.mark.parametrize("ranks", [1, 3])
def test_each_kind_of_step_runs_directly_once_and_is_a_graph_from_then_on(sampler, ranks):
    once, thrice = sample(sampler(ranks)), sample(sampler(ranks), repeat=3)
    # Heun's last step takes another branch than the others.
    assert count_launches(once) == ranks * (STEPS - 2)
    # What lies before and behind the loop may be a graph too.
    assert 0 <= count_launches(thrice) - ranks * (3 * STEPS - 2) <= ranks * 2 * 2
    assert thrice.output.tobytes() == once.output.tobytes()
    assert_near(once.output, sample(sampler(1, CPU)).output, 1e-4)


def test_graphs_can_be_turned_off(sampler):
    direct = sample(sampler(3), environment={"SUFFUSE_CUDA_GRAPHS": "0"})
    assert count_launches(direct) == 0
    assert direct.output.tobytes() == sample(sampler(3)).output.tobytes()


@pytest.mark.parametrize(
    ("ranks", "spoilt"), [(1, "capture:7"), (3, "capture:1@0"), (3, "capture:16@2")]
)
def test_a_spoilt_capture_runs_directly_on_all_ranks_and_is_tried_again(sampler, ranks, spoilt):
    usual = sample(sampler(ranks), steps=6)
    run = sample(sampler(ranks), steps=6, environment={"SUFFUSE_STAND_IN_FAIL": spoilt})
    assert run.output.tobytes() == usual.output.tobytes()
    assert 0 < count_launches(run) < count_launches(usual)
    assert count_launches(run) % ranks == 0


def test_a_cut_that_one_rank_needs_is_made_on_all(tmp_path, stand_in):
    run = Program(tmp_path, CHECKED_ON_THE_ROOT, None, stand_in).run(repeat=2)
    assert count_launches(run) > 0
    assert_near(run.output, Program(tmp_path, CHECKED_ON_THE_ROOT).run().output, 1e-5)


@pytest.mark.parametrize(("layers", "launches"), [(1, 0), (6, 2)])
def test_a_call_without_a_loop_is_a_graph_if_that_saves_launches(
    tmp_path, stand_in, layers, launches
):
    g = Graph(h=1)
    x = g.input((5, 8))
    for _ in range(layers):
        x = g.tanh(g.matmul(x, g.weight((8, 8))))
    run = Program(tmp_path, g.ir(x), None, stand_in).run(g.inputs, g.weights, repeat=3)
    np.testing.assert_allclose(run.output, x.data.numpy(), atol=1e-4)
    assert count_launches(run) == launches
