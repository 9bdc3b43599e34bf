"""Ops that only move elements, so that results are exact."""

from functools import partial

import numpy as np
import pytest
import torch

from harness.graph import DTYPES, Graph

LAYOUTS = [". .", "y .", ". x", "y x", "x y", "yx .", ". xy"]


@pytest.fixture
def check_exact(check):
    return partial(check, tolerance=0)


@pytest.mark.parametrize("source", LAYOUTS)
def test_every_layout_reaches_every_other(check_exact, source):
    g = Graph(y=2, x=3)
    x = g.input((7, 4), source)
    check_exact(g, *(g.constrain(x, target) for target in LAYOUTS))


def test_every_element_type_travels(check_exact):
    g = Graph(h=3)
    check_exact(g, *(g.constrain(g.input((7, 5), "h .", dtype), ". h") for dtype in DTYPES))


def test_each_rank_reads_its_part_of_a_weight(check_exact):
    g = Graph(y=2, x=3)
    check_exact(g, *(g.constrain(g.weight((7, 4), dtype), "y x") for dtype in DTYPES))


def test_one_value_is_returned_twice(check_exact):
    g = Graph(h=3)
    x = g.input((7, 5), "h .")
    turned = g.transpose(x, [1, 0])
    check_exact(g, x, turned, turned)


@pytest.mark.parametrize(
    ("source", "dims", "shape"),
    [
        ((7, 6), "h .", (42,)),
        ((7, 6), ". h", (42,)),
        ((42,), "h", (7, 6)),
        ((7, 6), ". h", (7, 3, 2)),
        ((6, 10), "h .", (4, 15)),
        ((2, 1, 5, 3), ". . h .", (2, 5, 1, 3, 1)),
        ((1, 1), "h .", ()),
    ],
    ids=str,
)
def test_reshape(check_exact, source, dims, shape):
    g = Graph(h=4)
    check_exact(g, g.reshape(g.input(source, dims), shape))


@pytest.mark.parametrize("dims", [[0, 2, 1], [1, 2, 0], [2, 1, 0]], ids=str)
def test_transpose(check_exact, dims):
    g = Graph(y=2, x=3)
    check_exact(g, g.transpose(g.input((4, 35, 19), "x . y"), dims))


@pytest.mark.parametrize(
    ("source", "placed", "dims"),
    [((), "", []), ((5,), "x", [1]), ((3, 19), ". y", [0, 2]), ((3, 1, 1), "y x .", [0, 1, 2])],
    ids=str,
)
def test_broadcast(check_exact, source, placed, dims):
    g = Graph(y=2, x=3)
    spread = g.broadcast(g.input(source, placed), dims, (3, 5, 19))
    check_exact(g, g.constrain(spread, ". x y"))


@pytest.mark.parametrize(
    "slices",
    [np.s_[1:, :], np.s_[9:10, 3:30], np.s_[::2, 1::3], np.s_[2:11:5, 36:], np.s_[:3, :2]],
    ids=["shifted", "one_row", "strided", "stride_beyond_a_shard", "first_shard_only"],
)
def test_slice(check_exact, slices):
    g = Graph(y=2, x=3)
    check_exact(g, g.slice(g.input((11, 37), "x y"), *slices))


@pytest.mark.parametrize(
    ("dim", "parts"),
    [
        (0, [((7, 19), "h ."), ((2, 19), "h .")]),
        (1, [((7, 19), "h ."), ((7, 3), "h .")]),
        (1, [((7, 1), ". ."), ((7, 18), ". h"), ((7, 5), "h .")]),
    ],
    ids=["split_dimension", "whole_dimension", "three_layouts"],
)
def test_concat(check_exact, dim, parts):
    g = Graph(h=3)
    check_exact(g, g.concat([g.input(shape, dims) for shape, dims in parts], dim))


def test_slice_across_the_seam_of_a_concat(check_exact):
    g = Graph(h=3)
    joined = g.concat([g.input((7, 5), "h ."), g.input((4, 5), "h .")], 0)
    check_exact(g, g.slice(joined, *np.s_[4:10:2, :]))


@pytest.mark.parametrize("size", [(10, 22), (15, 11), (8, 17), (2, 4)], ids=str)
def test_resize(check_exact, size):
    g = Graph(y=2, x=3)
    check_exact(g, g.resize(g.input((2, 3, 5, 11), ". . x y"), (2, 3, *size)))


@pytest.mark.parametrize("dtype", ["i32", "i64"])
def test_iota_counts_in_the_whole_tensor(check_exact, dtype):
    g = Graph(y=2, x=3)
    iotas = [g.iota((7, 37), strides, dtype) for strides in ([37, 1], [1, 0], [-2, 3])]
    check_exact(g, *(g.constrain(iota, "x y") for iota in iotas))


@pytest.mark.parametrize("dims", [[0], [1], [0, 1]])
def test_reverse(check, dims):
    g = Graph(h=3)
    x = g.input((7, 21), "h .")
    check(g, g.add(x, g.reverse(x, dims)))


@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize("dtype", ["i32", "i64"])
def test_gather(check, dim, dtype):
    g = Graph(y=2, x=2)
    x = g.tanh(g.input((5, 5, 20), "y . ."))
    indices = g.input(g.random((3, 6), dtype) % 5, ". x", dtype)
    check(g, g.tanh(g.gather(x, indices, dim)))


def test_gather_outside_its_input_gives_nan(compile_ir):
    g = Graph(h=1)
    taken = g.gather(g.input(torch.arange(3.0)), g.input(torch.zeros(4), dtype="i64"), 0)
    run = compile_ir(g.ir(taken)).run(g.inputs | {"in1": np.int64([2, -1, 3, 1 << 40])})
    np.testing.assert_array_equal(run.output, [2, np.nan, np.nan, np.nan])


def test_a_long_chain_of_rolls_stays_small(check):
    g = Graph(h=2)
    x = g.input((4, 9), "h .")
    for _ in range(24):
        x = g.concat([g.slice(x, slice(4), slice(2, 9)), g.slice(x, slice(4), slice(2))], 1)
    check(g, x, tolerance=0)
