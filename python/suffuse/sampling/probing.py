"""Reads off a scheduler object the coefficients of what it does in one run.

A step is linear in the latents, the model's output, its noise and the tensors that the object
holds, but for one clip or threshold. Each of those terms is made a unit vector, so a result lists
its own coefficients. A run on random data then shows whether that was the whole truth.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from suffuse.errors import Error
from suffuse.sampling.driving import Drawing, Driver, find_tensors

Array: TypeAlias = NDArray[np.float64]

# The columns of the terms. Those that the object holds come last, since their number changes.
LATENTS, OUTPUT, LIMITED, DRAWN, HELD = 0, 1, 2, 3, 7
_CLAMPS = {
    getattr(owner, name + suffix)
    for owner in (torch, Tensor)
    for name in ("clamp", "clip")
    for suffix in ("", "_")
}
# Of the sum of the terms' magnitudes. Schedulers compute in f32.
_TOLERANCE = 1e-5
# Of the random data, by turns, so that small and large values both meet any limit.
_AMPLITUDES = (1, 0.1, 30)


class Limit(NamedTuple):
    """A clip to [low, high], or with a ratio dynamic thresholding up to `high`."""

    low: float
    high: float
    ratio: float | None = None

    def apply(self, x: Array) -> Array:
        if self.ratio is None:
            return x.clip(self.low, self.high)
        quantile = np.quantile(abs(x), self.ratio, axis=tuple(range(1, x.ndim)), keepdims=True)
        bound = quantile.clip(1, self.high)
        return np.asarray(x.clip(-bound, bound) / bound)


@dataclass(frozen=True)
class Call:
    """What follows one call of the model."""

    time: float
    input_scale: float
    # A row for what is limited, one for the next latents, and one for each tensor that is held.
    sums: Array
    # Which of the object's draws have an effect, in the order of their columns.
    draws: Sequence[int]


@dataclass(frozen=True)
class Run:
    steps: int
    start: int
    order: int
    init_noise_sigma: float
    limit: Limit | None
    calls: Sequence[Call]

    @property
    def extra_calls(self) -> int:
        return len(self.calls) - (self.steps - self.start) * self.order


class _Probe(Drawing):
    """Gives each draw and the result of a limit its unit vector."""

    def __init__(self, rank: int) -> None:
        super().__init__((1,) * (rank - 1) + (HELD,), self._draw_unit)
        self.limit: Limit | None = None
        self._draws, self._limited = 0, np.zeros(0)

    def is_like_latents(self, x: Tensor) -> bool:
        return x.is_floating_point() and x.ndim >= len(self.shape) and x.shape[-1] == self.shape[-1]

    def begin_call(self, held: Sequence[Tensor]) -> None:
        counts = [x.numel() // x.shape[-1] for x in held]
        self.shape = (*self.shape[:-1], HELD + sum(counts))
        self._units = torch.eye(self.shape[-1], dtype=torch.float64)
        for x, units in zip(held, torch.split(self._units[HELD:], counts), strict=True):
            x.data = units.reshape(*x.shape[:-1], -1).to(x.dtype, copy=True)
        self._draws, self._limited = 0, np.zeros((0, self.shape[-1]))

    def end_call(self, results: Sequence[Tensor]) -> Array:
        limited = self._limited.sum(0, keepdims=True)
        return np.concatenate([limited, *map(self.read, results)])

    def get_unit(self, column: int) -> Tensor:
        return self._units[column].reshape(self.shape).clone()

    def read(self, x: Tensor) -> Array:
        if not self.is_like_latents(x):
            raise Error("it changes the shape or the type of the latents")
        return x.detach().double().reshape(-1, self.shape[-1]).numpy().copy()

    def _draw_unit(self) -> Tensor:
        self._draws += 1
        if DRAWN + self._draws > HELD:
            raise Error(f"it draws noise more than {HELD - DRAWN} times in a step")
        return self.get_unit(DRAWN + self._draws - 1)

    def apply_limit(self, limit: Limit, x: Tensor) -> Tensor:
        if len(self._limited) or self.limit not in (None, limit):
            raise Error("it clips twice in a step, or to bounds that change")
        self.limit, self._limited = limit, self.read(x)
        return self.get_unit(LIMITED).to(x.dtype)

    def _clamp(self, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
        if any(np.size(bound) > 1 for bound in (min, max)):
            raise Error("it clips to bounds that are not plain numbers")
        low, high = -math.inf if min is None else min, math.inf if max is None else max
        return self.apply_limit(Limit(float(low), float(high)), x)

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in _CLAMPS and args and self.is_like_latents(args[0]):
            result = self._clamp(*args, **(kwargs or {}))
            return args[0].copy_(result) if func.__name__.endswith("_") else result
        return super().__torch_function__(func, types, args, kwargs)


def _watch_thresholding(scheduler: Any, probe: _Probe) -> None:
    config = scheduler.config
    if "dynamic_thresholding_ratio" not in config:
        return

    def threshold(x: Tensor) -> Tensor:
        ratio, high = float(config.dynamic_thresholding_ratio), float(config.sample_max_value)
        # Then the bound is `high` whatever the quantile.
        if high <= 1:
            return probe.apply_limit(Limit(-1, 1), x / high)
        return probe.apply_limit(Limit(-high, high, ratio), x)

    scheduler._threshold_sample = threshold


def _read_calls(driver: Driver, probe: _Probe) -> Iterator[Call]:
    _watch_thresholding(driver.scheduler, probe)
    held: list[Tensor] = []
    for index in driver.list_calls():
        probe.begin_call(held)
        scale = probe.read(driver.scale(index, probe.get_unit(LATENTS)))[0, LATENTS]
        with probe:
            result = driver.step(index, probe.get_unit(OUTPUT), probe.get_unit(LATENTS))
        if result is None:
            return
        held = [x for x in find_tensors(driver) if probe.is_like_latents(x)]
        yield Call(float(driver.timesteps[index]), scale, probe.end_call([result, *held]), ())


def _prune(calls: Sequence[Call]) -> list[Call]:
    """Without the held tensors and the draws that no later result depends on."""
    pruned, needed = [], np.zeros(0, int)
    for call in reversed(calls):
        sums = call.sums[[0, 1, *(2 + needed)]]
        if not sums[1:, LIMITED].any():
            sums[0] = 0
        is_used = np.count_nonzero(sums, axis=0) > 0
        draws, needed = np.flatnonzero(is_used[DRAWN:HELD]), np.flatnonzero(is_used[HELD:])
        unused = np.flatnonzero(~is_used[DRAWN:HELD])
        columns = [*range(DRAWN), *(DRAWN + draws), *(DRAWN + unused), *(HELD + needed)]
        pruned.append(replace(call, sums=sums[:, columns], draws=draws.tolist()))
    return pruned[::-1]


def _compare(ours: Array, theirs: Tensor | None, magnitude: float, what: str) -> None:
    is_alike = theirs is not None and theirs.shape == ours.shape
    error = abs(ours - theirs.double().numpy()).max() if theirs is not None and is_alike else np.inf
    if not error <= _TOLERANCE * magnitude:
        raise Error(
            f"{what} is no sum of multiples of the latents, the model's outputs and normal noise, "
            "with at most a clip or a threshold; use it in your own loop, around a parallelized "
            "model"
        )


def check_run(run: Run, driver: Driver, shape: Sequence[int]) -> None:
    """Each call has new random latents, since a pipeline may change them between steps."""
    random = np.random.default_rng(0)
    held = np.zeros((0, *shape))
    drawn: list[Array] = []

    def draw() -> Tensor:
        drawn.append(random.standard_normal(shape))
        return torch.tensor(drawn[-1])

    for turn, (index, call) in enumerate(zip(driver.list_calls(), run.calls, strict=False)):
        x, output = _AMPLITUDES[turn % len(_AMPLITUDES)] * random.standard_normal((2, *shape))
        scaled, place = call.input_scale * x, f"at its timestep {call.time:g}"
        given = driver.scale(index, torch.tensor(x))
        _compare(scaled, given, abs(scaled).max(), f"the model's input {place}")
        drawn.clear()
        with Drawing(shape, draw):
            theirs = driver.step(index, torch.tensor(output), torch.tensor(x))

        terms = np.concatenate([np.zeros((HELD, *shape)), held])
        terms[LATENTS], terms[OUTPUT] = x, output
        for column, which in enumerate(call.draws, DRAWN):
            terms[column] = drawn[which] if which < len(drawn) else np.nan
        magnitudes = abs(terms).reshape(len(terms), -1).max(axis=1)
        if run.limit:
            terms[LIMITED] = run.limit.apply(np.tensordot(call.sums[0], terms, 1))
            magnitudes[LIMITED] = abs(call.sums[0]) @ magnitudes
        results = np.tensordot(call.sums[1:], terms, 1)
        _compare(results[0], theirs, abs(call.sums[1]) @ magnitudes, f"its step {place}")
        held = results[1:]


def read_run(
    scheduler: Any, options: Mapping[str, Any], steps: int, start: int, shape: Sequence[int]
) -> Run:
    """It is checked on latents of `shape`. Assumes `following`."""
    driver, probe = Driver(scheduler, options, steps, start), _Probe(max(len(shape), 3))
    calls = _prune(list(_read_calls(driver, probe)))
    if not calls:
        raise Error(f"of {steps} steps, it has none from step {start} on")
    for call in calls:
        if not np.isfinite([call.time, call.input_scale, *call.sums.flat]).all():
            raise Error(f"with {steps} steps, it gives NaN or infinity at timestep {call.time:g}")
    run = Run(steps, start, driver.order, driver.init_noise_sigma, probe.limit, calls)
    check_run(run, Driver(scheduler, options, steps, start), shape)
    return run
