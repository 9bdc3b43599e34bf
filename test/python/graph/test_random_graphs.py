"""Random graphs on random meshes and layouts give what PyTorch gives, and what one rank gives.

SUFFUSE_RANDOM_GRAPHS sets how many are tried.
"""

import os
import random

import pytest

from harness.compare import assert_near
from harness.grower import draw_mesh, grow_graphs
from harness.sweeps import with_quick_share

GRAPHS = int(os.environ.get("SUFFUSE_RANDOM_GRAPHS", 24))
GRAPHS_IN_A_MODULE = 4
TOLERANCE = 1e-5


@pytest.mark.parametrize("seed", range(GRAPHS // GRAPHS_IN_A_MODULE))
def test_random_graphs(execute, seed):
    rng = random.Random(seed)
    graph = draw_mesh(rng)
    results, scales = grow_graphs(graph, rng, GRAPHS_IN_A_MODULE)
    whole, split = execute(graph, *results, flags=["--unfused"] * (seed % 6 == 5))
    for result, scale, one, many in zip(results, scales, whole.outputs, split.outputs, strict=True):
        for got, want in ((one, result.data), (many, result.data), (many, one)):
            assert_near(got, want, TOLERANCE, scale, f"{result} in {split.files[0].parents[1]}")


@pytest.mark.parametrize("seed", with_quick_share(range(GRAPHS // 2), 2))
def test_gradients_of_random_graphs(execute, seed):
    rng = random.Random(-1 - seed)
    graph = draw_mesh(rng)
    graph.track()
    results, scales = grow_graphs(graph, rng, 1)
    cotangents = [graph.input(result.shape, dtype=result.dtype) for result in results]
    gradients = graph.vjp(results, cotangents)
    # A gradient may be what is left when terms as large as the others cancel.
    scale = max(1, *scales, *(each.data.abs().max().item() for each in gradients))
    whole, split = execute(graph, *gradients, flags=["--unfused"] * (seed % 6 == 5))
    for gradient, one, many in zip(gradients, whole.outputs, split.outputs, strict=True):
        for got in one, many:
            context = f"{gradient} in {split.files[0].parents[1]}"
            assert_near(got, gradient.data, TOLERANCE, scale, context)
