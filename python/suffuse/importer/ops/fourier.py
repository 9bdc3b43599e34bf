"""Fourier transforms."""

import math
from collections.abc import Sequence

import torch

from suffuse.importer.ir import views
from suffuse.importer.ir.pair import Pair
from suffuse.importer.ir.value import Value, apply, cast, equal, full, iota, where
from suffuse.importer.ops.complex_numbers import lowers_complex
from suffuse.importer.ops.products import multiply_matrices
from suffuse.importer.table import Expected

_DENSE = "under `torch.fft`, as a dense matrix product along each dimension"


def _waves(rows: int, columns: int, length: int, normalization: int) -> Pair:
    """exp(2 pi i j k / length) in f64, over 1, the root of `length` or `length`."""
    turns = apply("arith.remsi", iota([rows, 1], [1, 0]) * iota([columns], [1]), length)
    angle, scale = cast(turns, torch.float64) * (math.tau / length), length ** (-normalization / 2)
    return Pair(apply("math.cos", angle) * scale, apply("math.sin", angle) * scale)


def _times(x: Value, dim: int, matrix: Value) -> Value:
    rows = views.unsqueeze(views.move(x, dim, x.rank - 1), 0)
    product = multiply_matrices(rows, cast(matrix, x.dtype))
    return views.move(views.select(product, 0, 0), x.rank - 1, dim)


def _transform(z: Pair, dims: Sequence[int], normalization: int, forward: bool) -> Pair:
    for dim in dims:
        waves = _waves(z.shape[dim], z.shape[dim], z.shape[dim], normalization)
        cos, sin = waves.real, -waves.imag if forward else waves.imag
        z = Pair(
            _times(z.real, dim, cos) - _times(z.imag, dim, sin),
            _times(z.real, dim, sin) + _times(z.imag, dim, cos),
        )
    return z


@lowers_complex("_fft_c2c", limits=_DENSE)
def between_complex(
    out: Expected, z: Pair, dims: Sequence[int], normalization: int, forward: bool
) -> Pair:
    return _transform(z, dims, normalization, forward)


@lowers_complex("_fft_r2c", limits=_DENSE)
def from_real(out: Expected, x: Value, dims: Sequence[int], normalization: int, _: bool) -> Pair:
    *others, last = dims
    waves = _waves(x.shape[last], out.shape[last], x.shape[last], normalization)
    z = Pair(_times(x, last, waves.real), _times(x, last, -waves.imag))
    return _transform(z, others, normalization, forward=True)


@lowers_complex("_fft_c2r", limits=_DENSE)
def to_real(out: Expected, z: Pair, dims: Sequence[int], normalization: int, length: int) -> Value:
    *others, last = dims
    z = _transform(z, others, normalization, forward=False)
    waves = _waves(z.shape[last], length, length, normalization)
    # Each frequency also stands for its mirror image, unless it is its own.
    twice = iota([z.shape[last], 1], [2, 0])
    copies = where(equal(twice, 0) | equal(twice, length), full((), 1, torch.float64), 2)
    copies = where(twice > length, 0, copies)
    return _times(z.real, last, waves.real * copies) - _times(z.imag, last, waves.imag * copies)
