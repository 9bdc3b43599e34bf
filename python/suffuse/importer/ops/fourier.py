"""Fourier transforms.

A short one is a matrix product. A long one is cut into short ones, as Cooley and Tukey do, or if
its length has no small factor, made a convolution of another length, as Bluestein does.
"""

import math
from collections.abc import Sequence

import torch

from suffuse.importer.ir import views
from suffuse.importer.ir.pair import Pair, pack
from suffuse.importer.ir.value import (
    UnsupportedError,
    Value,
    apply,
    cast,
    equal,
    full,
    iota,
    minimum,
    where,
)
from suffuse.importer.ops.complex_numbers import lowers_complex, multiply
from suffuse.importer.ops.products import multiply_matrices
from suffuse.importer.table import Expected, lowers

_LONGEST_DENSE = 256
_LARGEST_RADIX = 32


def _turn(steps: Value, period: int, sign: int, scale: float = 1) -> Pair:
    """scale * exp(sign * 2 pi i * steps / period), in f64."""
    angle = cast(apply("arith.remsi", steps, period), torch.float64) * (sign * math.tau / period)
    return Pair(apply("math.cos", angle) * scale, apply("math.sin", angle) * scale)


def _waves(rows: int, columns: int, length: int, sign: int, scale: float = 1) -> Pair:
    return _turn(iota([rows, 1], [1, 0]) * iota([columns], [1]), length, sign, scale)


def _multiply(z: Pair, factors: Pair | Value | float) -> Pair:
    return multiply(Expected(z.shape, z.dtype), z, factors)


def _times(x: Value, matrix: Value) -> Value:
    product = multiply_matrices(views.unsqueeze(x, 0), cast(matrix, x.dtype))
    return views.select(product, 0, 0)


def _by_matrix(z: Pair, sign: int, scale: float) -> Pair:
    waves = _waves(z.shape[-1], z.shape[-1], z.shape[-1], sign, scale)
    return Pair(
        _times(z.real, waves.real) - _times(z.imag, waves.imag),
        _times(z.real, waves.imag) + _times(z.imag, waves.real),
    )


def _by_factors(z: Pair, radix: int, sign: int, scale: float) -> Pair:
    *batch, rows, length = z.shape
    rest, last = length // radix, len(z.shape)

    def swap(z: Pair) -> Pair:
        return z.map(views.move, last, last - 1)

    z = swap(_by_matrix(swap(z.map(views.reshape, [*batch, rows, radix, rest])), sign, scale))
    z = _multiply(z, _waves(radix, rest, length, sign))
    z = _transform_rows(z.map(views.reshape, [*batch, rows * radix, rest]), sign, 1)
    z = swap(z.map(views.reshape, [*batch, rows, radix, rest]))
    return z.map(views.reshape, [*batch, rows, length])


def _by_chirp(z: Pair, sign: int, scale: float) -> Pair:
    length, last = z.shape[-1], len(z.shape) - 1
    padded = 1 << (2 * length - 2).bit_length()
    places, around = iota([length], [1]), iota([1, padded], [0, 1])
    chirp, distances = _turn(places * places, 2 * length, sign), minimum(around, padded - around)
    kernel = _turn(distances * distances, 2 * length, -sign).map(cast, z.real.dtype)
    z = _transform_rows(_multiply(z, chirp).map(views.pad, last, 0, padded - length), -1, scale)
    z = _transform_rows(_multiply(z, _transform_rows(kernel, -1, 1 / padded)), 1, 1)
    return _multiply(z.map(views.narrow, last, 0, length), chirp)


def _transform_rows(z: Pair, sign: int, scale: float) -> Pair:
    """Along the last dimension. The one before it is free to grow."""
    length = z.shape[-1]
    if length <= _LONGEST_DENSE:
        return _by_matrix(z, sign, scale)
    radices = [*range(_LARGEST_RADIX, 1, -1), *range(_LARGEST_RADIX + 1, _LONGEST_DENSE)]
    radix = next((each for each in radices if length % each == 0), None)
    return _by_factors(z, radix, sign, scale) if radix else _by_chirp(z, sign, scale)


def _transform(z: Pair, dims: Sequence[int], normalization: int, sign: int) -> Pair:
    last = len(z.shape) - 1
    for dim in dims:
        scale, rows = z.shape[dim] ** (-normalization / 2), z.map(views.move, dim, last)
        if z.shape[dim] <= _LONGEST_DENSE:
            rows = _by_matrix(rows, sign, scale)
        else:
            rows = _transform_rows(rows.map(views.unsqueeze, last), sign, scale)
            rows = rows.map(views.select, last, 0)
        z = rows.map(views.move, last, dim)
    return z


def _times_along(x: Value, dim: int, matrix: Value) -> Value:
    return views.move(_times(views.move(x, dim, x.rank - 1), matrix), x.rank - 1, dim)


@lowers_complex("_fft_c2c")
def between_complex(
    out: Expected, z: Pair, dims: Sequence[int], normalization: int, forward: bool
) -> Pair:
    return _transform(z, dims, normalization, -1 if forward else 1)


@lowers_complex("_fft_r2c")
def from_real(out: Expected, x: Value, dims: Sequence[int], normalization: int, _: bool) -> Pair:
    *others, last = dims
    length, kept = x.shape[last], out.shape[last]
    if length <= _LONGEST_DENSE:
        waves = _waves(length, kept, length, -1, length ** (-normalization / 2))
        z = Pair(_times_along(x, last, waves.real), _times_along(x, last, waves.imag))
    else:
        z = _transform(Pair(x, full(x.shape, 0, x.dtype)), [last], normalization, -1)
        z = z.map(views.narrow, last, 0, kept)
    return _transform(z, others, normalization, -1)


@lowers_complex("_fft_c2r")
def to_real(out: Expected, z: Pair, dims: Sequence[int], normalization: int, length: int) -> Value:
    *others, last = dims
    given = min(z.shape[last], length // 2 + 1)
    z = _transform(z.map(views.narrow, last, 0, given), others, normalization, 1)
    # Each frequency also stands for its mirror image, unless it is its own.
    twice = iota([given], [2])
    copies = where(equal(twice, 0) | equal(twice, length), full((), 1, z.real.dtype), 2)
    z = _multiply(z, views.along(copies, last, z.shape))
    if length > _LONGEST_DENSE:
        return _transform(z.map(views.pad, last, 0, length - given), [last], normalization, 1).real
    waves = _waves(given, length, length, 1, length ** (-normalization / 2))
    return _times_along(z.real, last, waves.real) - _times_along(z.imag, last, waves.imag)


def _as_pair(x: Value | Pair) -> Pair:
    return x if isinstance(x, Pair) else Pair(x, full(x.shape, 0, x.dtype))


@lowers_complex("stft")
@lowers("stft")
def short_time(
    out: Expected,
    x: Value | Pair,
    length: int,
    hop: int | None,
    window_length: int | None,
    window: Value | Pair | None,
    is_normalized: bool,
    _: bool | None,
    __: bool | None,
    aligns_to_window: bool | None = None,
) -> Pair | Value:
    if aligns_to_window:
        raise UnsupportedError("align_to_window is not supported")
    # Without `return_complex`, the result has a last dimension for the two parts.
    *batch, kept, count = out.shape[: len(x.shape) + 1]
    last, places = len(batch), iota([count, length], [hop or length // 4, 1])
    window = full([window_length or length], 1, x.dtype.to_real()) if window is None else window
    low = (length - window.shape[0]) // 2
    high = length - window.shape[0] - low
    window = _as_pair(window).map(views.pad, 0, low, high)
    frames = _as_pair(x).map(views.gather, last, places)
    if kept < length:
        half = Expected((*batch, count, kept), out.dtype)
        z = from_real(half, frames.real * window.real, [last + 1], is_normalized, True)
    else:
        z = _transform(_multiply(frames, window), [last + 1], is_normalized, -1)
    z = z.map(views.move, last + 1, last)
    return z if out.dtype.is_complex else pack(z)
