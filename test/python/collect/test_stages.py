"""Stages in IR, and exchanges that overlap work. Micro-batches are in test_pipelines.py.

SUFFUSE_RANDOM_GRAPHS sets how many random graphs are tried.
"""

import itertools
import math
import os
import random

import numpy as np
import pytest
import torch

from harness import edm
from harness.compare import assert_near
from harness.graph import Graph
from harness.grower import grow_graphs

GRAPHS = int(os.environ.get("SUFFUSE_RANDOM_GRAPHS", 12))
GRAPHS_IN_A_MODULE = 3
PLACEMENTS = pytest.mark.parametrize("placement", ["round_robin", "v"])


class StagedGraph(Graph):
    """`mesh` has the axes that layouts may use, and the stages lie along one more."""

    def __init__(self, positions, placement, seed=0, **mesh):
        super().__init__(seed, **mesh)
        self.positions, self.placement = positions, placement

    def stage(self, x, number):
        text = f"dist.stage {number} ({x}) : (RESULT) -> RESULT"
        return Graph.emit(self, text, x.dtype, x.data)

    def ir(self, *results):
        mesh, rest = super().ir(*results).split("\n", 1)
        mesh = mesh.replace("<[", f'<["pp" = {self.positions}{", " * bool(self.mesh)}')
        return f'{mesh}\ndist.pipeline along "pp" placement "{self.placement}"\n{rest}'


class RandomlyStagedGraph(StagedGraph):
    """Values enter stages in any order, so that most edges cross."""

    def __init__(self, rng):
        mesh = rng.choice([{"x": 2}, {"x": 3}, {"x": 2, "y": 2}])
        super().__init__(rng.randint(2, 3), rng.choice(["round_robin", "v"]), rng.randrange(99))
        self.mesh, self.rng, self.latest = mesh, rng, 0
        count = self.positions * math.prod(mesh.values())
        self.ranks = rng.sample(range(count), count)

    def emit(self, text, dtype, data):
        value = super().emit(text, dtype, data)
        if self.rng.random() < 0.3:
            value, self.latest = self.stage(value, self.latest), self.rng.randrange(5)
        return value


@pytest.mark.parametrize("seed", range(GRAPHS // GRAPHS_IN_A_MODULE))
def test_random_graphs(compile_ir, seed):
    rng = random.Random(seed)
    g = RandomlyStagedGraph(rng)
    results, scales = grow_graphs(g, rng, GRAPHS_IN_A_MODULE)
    run = compile_ir(g.ir(*results)).run(g.inputs, g.weights, len(results))
    for result, scale, got in zip(results, scales, run.outputs, strict=True):
        assert_near(got, result.data, 1e-5, scale, f"{result} in {run.files[0].parents[1]}")


def find_sends(report):
    return [each["boundary"] for each in report["collectives"] if each["kind"] == "send"]


@pytest.mark.parametrize(
    ("placement", "positions"),
    [("round_robin", [0, 1, 2, 3, 0, 1, 2, 3]), ("v", [0, 1, 2, 3, 3, 2, 1, 0])],
)
def test_a_rank_has_only_the_weights_of_its_stages(check, placement, positions):
    g = StagedGraph(4, placement)
    x, stored = g.input((3, 1)), [0] * 4
    for stage, position in enumerate(positions):
        weight = g.weight((x.shape[1], x.shape[1] + 1))
        stored[position] += 4 * weight.data.numel()
        x = g.matmul(g.stage(x, stage), weight)
    report = check(g, x).report
    scratch = np.add(report["arena_bytes"], report["workspace_bytes"])
    assert list(report["peak_bytes"] - scratch) == stored
    hops = [pair for pair in itertools.pairwise(positions) if pair[0] != pair[1]]
    assert [(send["from"], send["to"]) for send in find_sends(report)] == hops


def test_a_boundary_has_metadata_and_another_layout_is_resharded(check):
    g = StagedGraph(2, "round_robin", x=3)
    rows = g.constrain(g.tanh(g.stage(g.input((7, 5), "x ."), 0)), "x .")
    entered = g.constrain(g.stage(rows, 1), "x .")
    run = check(g, g.tanh(g.constrain(entered, ". x")))
    assert find_sends(run.report) == [
        {
            "from": 0,
            "to": 1,
            "dtype": "f32",
            "shape": [7, 5],
            "layout": [["x"], []],
            "local_shapes": [[1, 5], [3, 5]],
        }
    ]
    axes = {each["kind"]: each["axes"] for each in run.report["collectives"]}
    assert axes == {"send": ["pp"], "all_to_all": ["x"]}


def test_automatic_layouts_leave_the_axis_to_the_stages(check):
    g = StagedGraph(2, "round_robin", x=2)
    x = g.matmul(g.stage(g.input((64, 64)), 0), g.weight((64, 64)))
    y = g.matmul(g.stage(x, 1), g.weight((64, 64)))
    assert check(g, y, flags=["--auto-layout"]).report["flops"] == [64**3] * 4


SAMPLER = """
!t = tensor<2x6xf32>
!w = tensor<6x6xf32>
#edm = #sampler.edm<sigma_max = 5>
dist.mesh @mesh = <["pp" = 2]>
dist.pipeline along "pp" placement "PLACEMENT"
func.func @main(%start: !t) -> !t {
  %times = sampler.timesteps #edm steps 3
  %sample = sampler.loop #edm, #sampler.heun<> over %times from %start predicts x0 : !t {
  ^bb0(%x: !t, %t: tensor<2xf32>):
    %w = graph.weight "w" : !w
    %x0 = dist.stage 0 (%x) : (!t) -> !t
    %a = graph.matmul %x0, %w : (!t, !w) -> !t
    %x1 = dist.stage 1 (%a) : (!t) -> !t
    %b = math.tanh %x1 : !t
    %x2 = dist.stage 2 (%b) : (!t) -> !t
    %c = graph.matmul %x2, %w : (!t, !w) -> !t
    %x3 = dist.stage 3 (%c) : (!t) -> !t
    %d = arith.addf %x3, %a : !t
    sampler.yield %d : !t
  }
  return %sample : !t
}
"""


@PLACEMENTS
def test_a_solver_that_calls_the_model_twice(compile_ir, placement):
    generator = torch.Generator().manual_seed(0)
    start, w = torch.randn(2, 6, generator=generator), torch.randn(6, 6, generator=generator) / 4

    def denoise(x, _):
        a = x @ w.double().numpy()
        return np.tanh(a) @ w.double().numpy() + a

    program = compile_ir(SAMPLER.replace("PLACEMENT", placement))
    for steps in (2, 5):
        got = program.run({"start": start.numpy()}, {"w": w}, steps=steps).output
        want = edm.heun(denoise, start.double().numpy(), edm.timesteps(steps, 0.002, 5, 7))
        assert_near(got, want, 1e-4)


@pytest.mark.parametrize(
    ("batch", "size", "stride", "dilation", "pad"),
    [(1, 3, 1, 1, (1, 1)), (2, 4, 2, 1, (2, 1)), (1, 3, 1, 2, (0, 3))],
)
def test_an_interior_is_convolved_apart_on_a_slow_link(
    check, compile_ir, target, batch, size, stride, dilation, pad
):
    g = Graph(h=3)
    x = g.tanh(g.input((batch, 64, 50, 24), ". . h ."))
    margins = [pad[0], 1], [pad[1], 1]
    weight, bias = g.weight((48, 64, size, 5)), g.weight((48,))
    y = g.conv(x, weight, bias, [stride, 1], [dilation, 1], margins).pinned(". . h .")
    flags = ["--strict", "--link", "h=1ms,100GB/s"]
    plain = compile_ir(g.ir(y), "--strict").report
    run = check(g, y, flags=flags)
    # A GPU would be done with so small an interior before the borders' calls had begun.
    assert (run.report["kernels"] > plain["kernels"]) == (target.name == "cpu")
    assert run.report["flops"] == plain["flops"]
