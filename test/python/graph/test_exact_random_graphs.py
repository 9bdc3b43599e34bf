"""With --exact, random graphs have one rank's bits on random meshes, and examples their own.

SUFFUSE_RANDOM_GRAPHS sets how many are tried.
"""

import os
import random

import numpy as np
import pytest

from harness.compare import assert_near, assert_same_bits
from harness.graph import on_one_rank
from harness.grower import draw_mesh, grow_graphs
from harness.sweeps import with_quick_share

GRAPHS = int(os.environ.get("SUFFUSE_RANDOM_GRAPHS", 12))
GRAPHS_IN_A_MODULE = 2
TYPES = ("f32", "bf16", "f16")
EXAMPLES = 3


def as_files(graph, results):
    return [graph.cast(each, "f32") if each.dtype == "bf16" else each for each in results]


@pytest.mark.parametrize("seed", with_quick_share(range(GRAPHS // GRAPHS_IN_A_MODULE), 2))
def test_any_mesh_and_batch(compile_ir, seed):
    rng, dtype = random.Random(seed), TYPES[seed % len(TYPES)]
    graph = draw_mesh(rng)
    results, scales = grow_graphs(graph, rng, GRAPHS_IN_A_MODULE, dtype)
    results = as_files(graph, results)

    def run(program, inputs, **options):
        return program.run(inputs, graph.weights, len(results), **options).outputs

    floats = {name: x for name, x in graph.inputs.items() if x.dtype.kind == "f"}
    examples = [{name: np.roll(x, i) for name, x in floats.items()} for i in range(EXAMPLES)]
    one_rank = compile_ir(on_one_rank(graph.ir(*results)), "--exact")
    alone = [run(one_rank, graph.inputs | example) for example in examples]
    if dtype == "f32":
        for got, result, scale in zip(alone[0], results, scales, strict=True):
            assert_near(got, result.data, 1e-5, scale, f"{result} in {one_rank.folder}")

    split = compile_ir(graph.ir(*results), "--exact", *["--unfused"] * (seed % 7 == 5))
    for result, got, want in zip(results, run(split, graph.inputs), alone[0], strict=True):
        assert_same_bits(got, want, f"{result} in {split.folder}")

    ir = graph.mapped_ir(results, EXAMPLES, rng.randint(2, EXAMPLES), rng.choice([1, 1, 2]))
    mapped = compile_ir(ir, "--exact")
    inputs = {name: x for name, x in graph.inputs.items() if name not in floats}
    inputs |= {f"all_{name}": np.stack([each[name] for each in examples]) for name in floats}
    for result, got, *want in zip(results, run(mapped, inputs), *alone, strict=True):
        assert_same_bits(got, np.stack(want), f"{result} in {mapped.folder}")


@pytest.mark.parametrize("seed", with_quick_share(range(GRAPHS // 2), 2))
def test_gradients_on_any_mesh(compile_ir, seed):
    rng, dtype = random.Random(-1 - seed), TYPES[seed % len(TYPES)]
    graph = draw_mesh(rng)
    graph.track()
    results, scales = grow_graphs(graph, rng, 1, dtype)
    results = as_files(graph, results)
    forward = graph.ir(*results)
    inputs = dict(graph.inputs)
    cotangents = [graph.input(result.shape, dtype=result.dtype) for result in results]
    gradients = as_files(graph, graph.vjp(results, cotangents))
    ir = graph.ir(*results, *gradients)
    programs = [compile_ir(on_one_rank(ir), "--exact"), compile_ir(ir, "--exact")]
    count = len(results) + len(gradients)
    whole, split = (each.run(graph.inputs, graph.weights, count).outputs for each in programs)
    for value, got, want in zip(results + gradients, split, whole, strict=True):
        assert_same_bits(got, want, f"{value} in {programs[1].folder}")

    without = compile_ir(on_one_rank(forward), "--exact").run(inputs, graph.weights, len(results))
    for result, got, want in zip(results, whole, without.outputs, strict=False):
        assert_same_bits(got, want, f"{result} in {programs[0].folder}, without gradients")
    if dtype == "f32":
        scale = max(1, *scales, *(each.data.abs().max().item() for each in gradients))
        for gradient, got in zip(gradients, whole[len(results) :], strict=True):
            assert_near(got, gradient.data, 1e-5, scale, f"{gradient} in {programs[0].folder}")
