"""A tensor keeps its values from any layout to any other."""

import itertools

import numpy as np
import pytest

from harness.graph import Graph

MESHES = pytest.mark.parametrize(
    "mesh", [{"x": 2, "y": 2}, {"x": 2, "y": 3, "ranks": [4, 0, 5, 2, 1, 3]}], ids=["2x2", "2x3"]
)
# Neither extent divides, and both axes together leave shards empty.
SHAPE = (5, 3)


def list_layouts(rank):
    """Every `dims` and `root`: an axis splits a dimension, is held by its root, or is unused."""
    layouts = set()
    for order in ("xy", "yx"):
        for places in itertools.product(range(rank + 2), repeat=2):
            words = [
                "".join(axis for axis, place in zip(order, places, strict=True) if place == index)
                for index in range(rank + 1)
            ]
            layouts.add((" ".join(word or "." for word in words[:-1]), "".join(sorted(words[-1]))))
    return sorted(layouts)


def assert_exact(compile_ir, g, results):
    run = compile_ir(g.ir(*results)).run(g.inputs, results=len(results))
    for result, got in zip(results, run.outputs, strict=True):
        np.testing.assert_array_equal(got, result.data, f"{result}{result.placement}")
    return run


@MESHES
def test_every_pair_of_layouts(compile_ir, mesh):
    g, results = Graph(**mesh), []
    # Each pair has its own input, since one input's reshards would feed each other.
    for (dims, root), wanted in itertools.product(list_layouts(2), repeat=2):
        results.append(g.input(SHAPE, dims, root=root).pinned(*wanted))
    assert len(results) == 18 * 18
    assert_exact(compile_ir, g, results)


@MESHES
def test_one_tensor_in_every_layout_at_once(compile_ir, mesh):
    g = Graph(**mesh)
    inputs = [g.input(SHAPE, dims, root=root) for dims, root in list_layouts(2)]
    assert_exact(compile_ir, g, [x.pinned(*wanted) for x in inputs for wanted in list_layouts(2)])


@MESHES
@pytest.mark.parametrize("kind", ["sum", "max"])
def test_every_partial_layout_to_every_other(compile_ir, mesh, kind):
    g, results = Graph(**mesh), []
    sources = [(dims, root) for dims, root in list_layouts(3) if not dims.startswith(".")]
    for (dims, root), wanted in itertools.product(sources, list_layouts(2)):
        # Integers add up exactly, and so many terms are cheaper to combine than to move.
        terms = g.input((61, *SHAPE), dims, "i32", root)
        results.append(g.reduce(kind, terms, [0]).pinned(*wanted))
    run = assert_exact(compile_ir, g, results)
    assert {"all_reduce", "reduce_scatter", "reduce"} <= run.collective_kinds


@pytest.mark.parametrize("dims", ["xy . .", "x . y", "y x ."])
def test_a_large_sum_is_scattered_and_then_gathered(compile_ir, dims):
    g = Graph(x=3, y=4)
    total = g.reduce("sum", g.input((24, 101, 203), dims, "i32"), [0])
    kept = dims.split(maxsplit=1)[1]
    run = assert_exact(compile_ir, g, [total.pinned(kept)])
    assert run.collective_kinds == {"reduce_scatter", "all_gather"}
    sharers = {". .": 1, ". y": 4, "x .": 3}[kept]
    assert max(run.report["bytes_sent"]) < 2 * 4 * total.data.numel() / sharers


@pytest.mark.parametrize(("dims", "root"), [(". .", "xy"), ("x .", "y")])
def test_a_large_broadcast_is_scattered_and_then_gathered(compile_ir, dims, root):
    g = Graph(x=2, y=5)
    x = g.input((101, 203), dims, root=root)
    run = assert_exact(compile_ir, g, [x.pinned(dims)])
    assert run.collective_kinds == {"scatter", "all_gather"}
    sharers = 1 if dims == ". ." else 2
    assert max(run.report["bytes_sent"]) < 2 * 4 * x.data.numel() / sharers
