"""Resizing."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from suffuse.importer.ir import views
from suffuse.importer.ir.value import Value, equal, literal, where, widen
from suffuse.importer.table import Expected, lowers

Floats = npt.NDArray[np.floating[Any]]
Filter = Callable[[Floats], Floats]
Scales = float | Sequence[float] | None


def _factors(x: Value, scales: Sequence[Scales]) -> dict[int, float | None]:
    """For each spatial dimension, the scale factor if one was given."""
    given = dict(enumerate(scales[0] if isinstance(scales[0], Sequence) else scales, 2))
    return {
        dim: factor if isinstance(factor := given.get(dim), int | float) and factor > 0 else None
        for dim in range(2, x.rank)
    }


def _steps(x: Value, out: Expected, scales: Sequence[Scales]) -> dict[int, float]:
    """For each spatial dimension, the distance in the input between neighbours in the output."""
    return {
        dim: 1 / factor if factor else x.shape[dim] / out.shape[dim]
        for dim, factor in _factors(x, scales).items()
    }


def _enter_nearest(name: str) -> None:
    @lowers(f"{name}.default,vec")
    def lower(out: Expected, x: Value, _: object, *scales: Scales) -> Value:
        exact = torch.float64 if x.dtype == torch.float64 else torch.float32
        factors = _factors(x, scales)
        for dim, factor in factors.items():
            # PyTorch's rounding decides the ties, so it resizes the indices itself. It rounds
            # otherwise once an image's sides add up to more than 128.
            places = torch.arange(x.shape[dim], dtype=exact, device="cpu")
            line = places.view([-1 if d == dim else 1 for d in range(x.rank)])
            sizes = [out.shape[d] if d == dim else min(out.shape[d], 128) for d in factors]
            given = [factor if d == dim else None for d in factors]
            sources = getattr(torch.ops.aten, name).default(line, sizes, *given)
            first = sources[tuple(slice(None) if d == dim else 0 for d in range(x.rank))]
            x = views.take(x, dim, first.long().tolist())
        return x


def _triangle(distance: Floats) -> Floats:
    return np.where(np.abs(distance) < 1, 1 - np.abs(distance), 0)


def _cubic(a: float, distance: Floats) -> Floats:
    """Keys' kernel."""
    d = np.abs(distance)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


def _blend(x: Value, dim: int, indices: npt.NDArray[np.int64], weights: Floats) -> Value:
    """Result i is the sum over t of `weights[i, t]` times the element at `indices[i, t]`."""
    indices, terms = indices.clip(0, x.shape[dim] - 1), []
    for column, shares in zip(indices.T, weights.T, strict=True):
        if shares.any():
            tap = views.take(x, dim, column.tolist())
            factors = views.along(literal(shares, x.dtype), dim, tap.shape)
            # A NaN or an infinity does not reach a result that gives it no weight.
            terms.append((tap if shares.all() else where(equal(factors, 0), 0, tap)) * factors)
    return functools.reduce(operator.add, terms)


def _corner_step(extent: int, count: int) -> float:
    return (extent - 1) / (count - 1) if count > 1 else 0


def _enter_interpolation(name: str, kernel: Filter, radius: int) -> None:
    @lowers(f"{name}.default,vec")
    def lower(out: Expected, x: Value, _: object, align_corners: bool, *scales: Scales) -> Value:
        x = widen(x)
        for dim, step in _steps(x, out, scales).items():
            extent, count = x.shape[dim], out.shape[dim]
            if count == extent and (radius == 1 or step == 1):
                continue
            places = np.arange(count, dtype=np.float64)[:, None]
            centres = (
                places * _corner_step(extent, count)
                if align_corners
                else (places + 0.5) * step - 0.5
            )
            indices = np.floor(centres).astype(np.int64) + np.arange(1 - radius, radius + 1)
            x = _blend(x, dim, indices, kernel(indices - centres))
        return x


def _enter_antialiased(name: str, kernel: Filter, radius: int) -> None:
    @lowers(f"{name}.default,vec")
    def lower(out: Expected, x: Value, _: object, align_corners: bool, *scales: Scales) -> Value:
        x = widen(x)
        for dim, step in _steps(x, out, scales).items():
            extent, count = x.shape[dim], out.shape[dim]
            if count == extent:
                continue
            step = _corner_step(extent, count) if align_corners else step
            stretch = max(step, 1)
            centres = (np.arange(count)[:, None] + 0.5) * step
            first = np.maximum(centres - radius * stretch + 0.5, 0).astype(np.int64)
            indices = first + np.arange(2 * int(np.ceil(radius * stretch)) + 1)
            weights = kernel((indices - centres + 0.5) / stretch) * (indices < extent)
            x = _blend(x, dim, indices, weights / weights.sum(axis=1, keepdims=True))
        return x


for _rank in (1, 2, 3):
    _enter_nearest(f"upsample_nearest{_rank}d")
    _enter_nearest(f"_upsample_nearest_exact{_rank}d")
for _name in ("linear1d", "bilinear2d", "trilinear3d"):
    _enter_interpolation(f"upsample_{_name}", _triangle, 1)
_enter_interpolation("upsample_bicubic2d", functools.partial(_cubic, -0.75), 2)
_enter_antialiased("_upsample_bilinear2d_aa", _triangle, 1)
_enter_antialiased("_upsample_bicubic2d_aa", functools.partial(_cubic, -0.5), 2)
