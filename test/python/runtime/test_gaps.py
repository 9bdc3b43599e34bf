"""Ranks that work on their parts inside the whole tensors, where those parts have gaps."""

import numpy as np
import pytest

from harness.compare import assert_near, assert_same_bits
from harness.graph import Graph
from harness.targets import Target


@pytest.fixture
def target():
    return Target("cpu")


def run_in_place(compile_ir, graph, *results, is_gapped=True):
    """Also compares with a call that checks for NaN, for which the parts are copied."""
    program = compile_ir(graph.ir(*results))
    assert ("gapped" in program.print_after("plan")) == is_gapped
    run = program.run(graph.inputs, graph.weights, len(results))
    copied = program.run(graph.inputs, graph.weights, len(results), check_finite=True)
    for result, got, other in zip(results, run.outputs, copied.outputs, strict=True):
        assert_near(got, result.data.numpy(), 1e-5)
        assert_same_bits(got, other)


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((3, 301, 257), ". x ."),
        ((5, 97, 331), ". . x"),
        ((4, 7, 130, 101), ". . y x"),
        ((6, 5, 67, 128), "y . x ."),
    ],
)
def test_elementwise_work_and_a_norm(compile_ir, shape, dims):
    g = Graph(x=3, y=2 if "y" in dims else 1)
    x, other = g.input(shape, dims), g.input(shape, dims)
    mixed = g.add(g.tanh(x), other)
    run_in_place(compile_ir, g, mixed.pinned(dims), g.norm("layer", 1, mixed).pinned(dims))


def test_slices_and_sums_of_a_part(compile_ir):
    g = Graph(x=2)
    x = g.input((16, 130, 96), ". x .")
    last = g.tanh(g.slice(x, slice(13, 16), slice(None), slice(None)))
    run_in_place(compile_ir, g, last, g.reduce("sum", x, [0]), g.reduce("max", x, [2]))


def test_a_part_of_several_ranges_is_copied(compile_ir):
    g = Graph(x=2)
    dims = ". x=[0:75,150:225],[75:150,225:300] ."
    run_in_place(compile_ir, g, g.tanh(g.input((3, 300, 128), dims)).pinned(dims), is_gapped=False)


def test_a_result_that_several_ranks_hold_is_written_once(compile_ir):
    g = Graph(x=2, y=2)
    result = g.tanh(g.input((3, 300, 128), ". x .")).pinned(". x .")
    program = compile_ir(g.ir(result))
    assert "plan.gapped = [@input0]" in program.print_after("plan")
    np.testing.assert_allclose(program.run(g.inputs).output, result.data, atol=1e-6)
