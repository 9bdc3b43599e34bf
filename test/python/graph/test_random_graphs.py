"""Random graphs on random meshes and layouts give what PyTorch gives, and what one rank gives.

SUFFUSE_RANDOM_GRAPHS sets how many are tried.
"""

import os
import random

import pytest

from harness.compare import assert_near
from harness.grower import Grower, draw_mesh

GRAPHS = int(os.environ.get("SUFFUSE_RANDOM_GRAPHS", 24))
GRAPHS_IN_A_MODULE = 4
TOLERANCE = 1e-5


@pytest.mark.parametrize("seed", range(GRAPHS // GRAPHS_IN_A_MODULE))
def test_random_graphs(execute, seed):
    rng = random.Random(seed)
    graph, results, scales = draw_mesh(rng), [], []
    for _ in range(GRAPHS_IN_A_MODULE):
        grower = Grower(graph, rng)
        results += grower.grow(8)
        # A result may be what is left when larger values cancel, and then carries their errors.
        scales += [max(value.data.abs().max().item() for value in grower.pool)] * 2

    whole, split = execute(graph, *results, flags=["--unfused"] * (seed % 6 == 5))
    for result, scale, one, many in zip(results, scales, whole.outputs, split.outputs, strict=True):
        for got, want in ((one, result.data), (many, result.data), (many, one)):
            assert_near(got, want, TOLERANCE, scale, f"{result} in {split.files[0].parents[1]}")
