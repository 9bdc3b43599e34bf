"""Gives a loop the runs of a scheduler object, as a tabulated scheduler of the IR."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from suffuse import _runtime
from suffuse.errors import Error
from suffuse.sampling.driving import Driver, copy_scheduler, count_listed, following
from suffuse.sampling.probing import (
    DRAWN,
    HELD,
    LATENTS,
    LIMITED,
    OUTPUT,
    Limit,
    Run,
    check_run,
    read_run,
)
from suffuse.support.syntax import Syntax, spell_float
from suffuse.tracing.emitting import HANDLE, emit

# Enough for a multistep solver to reach its full order.
_TRIAL_STEPS = 12
_TRIAL_SHAPE = (2, 3, 4, 4)
# All steps are checked on small latents. The first also are at their true size, within reason.
_FEW_ELEMENTS, _MANY_ELEMENTS = 1 << 10, 1 << 20
# What a module holds unless it is told otherwise. It has no Python around it to read more.
_USUAL_COUNTS = range(1, 51)
# A sampler's call has room for a run of as many steps.
_MOST_BROUGHT_STEPS = 1000


def _shrink(shape: Sequence[int], elements: int) -> tuple[int, ...]:
    """Two samples show whether a scheduler mixes them."""
    extents = [2, *shape[1:]]
    while math.prod(extents) > elements and max(extents) > 2:
        longest = extents.index(max(extents))
        extents[longest] -= extents[longest] // 2
    return tuple(extents)


class Reader:
    """Reads runs off a copy of a scheduler, which is called with `options`."""

    def __init__(self, scheduler: Any, options: Mapping[str, Any]) -> None:
        self.name, self._options = type(scheduler).__name__, dict(options)
        with following(self.name):
            self._scheduler, self._listed = copy_scheduler(scheduler), count_listed(options)
        self.read = functools.lru_cache(maxsize=64)(self._read)

    def _read(self, steps: int, start: int, shape: tuple[int, ...]) -> Run:
        with following(self.name):
            run = read_run(self._scheduler, self._options, steps, start, shape)
            own = steps + math.ceil(run.extra_calls / run.order)
            if self._listed and own != steps:
                raise Error(f"the timesteps or sigmas that it is given make {own} steps")
            return run

    def check_first_call(self, run: Run, shape: tuple[int, ...]) -> None:
        with following(self.name):
            driver = Driver(self._scheduler, self._options, run.steps, run.start)
            check_run(replace(run, calls=run.calls[:1]), driver, shape)

    def try_out(self, counts: Iterable[int]) -> Run:
        """A run of any length that it takes. Without one, it is refused."""
        usual = [_TRIAL_STEPS, *range(2, _TRIAL_STEPS), *counts]
        tried = [self._listed, max(self._listed - 1, 1)] if self._listed else usual
        refusals = []
        # Without signal at its first timestep, it may still serve from a later one.
        for steps, start in [*((steps, 0) for steps in tried), (tried[0], 1)]:
            try:
                return self.read(steps, start, _TRIAL_SHAPE)
            except Error as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def get_part(self, part: str, steps: int) -> Any:
        """As plain numbers."""
        run = self.read(steps, 0, _TRIAL_SHAPE)
        if part != "sigmas":
            return [x.time for x in run.calls] if part == "timesteps" else run.init_noise_sigma
        with following(self.name):
            scheduler = Driver(self._scheduler, self._options, steps, 0).scheduler
            if getattr(scheduler, "sigmas", None) is None:
                raise Error("it has no sigmas")
            return scheduler.sigmas.tolist()


@dataclass(frozen=True)
class _Form:
    """The parameters of `#sampler.tabulated`, which all runs of a program share."""

    order: int
    extra_calls: int
    history: int
    draws: int
    limit: Limit | None

    @staticmethod
    def of(runs: Sequence[Run]) -> "_Form":
        """That of the first, with room for what the others hold and draw."""
        calls = [call for run in runs for call in run.calls]
        history = max(len(call.sums) - 2 for call in calls)
        draws = max(len(call.draws) for call in calls)
        limit = next((run.limit for run in runs if run.limit), None)
        return _Form(runs[0].order, runs[0].extra_calls, history, draws, limit)

    def explain_misfit(self, run: Run) -> str | None:
        if run.extra_calls != self.extra_calls:
            usual = len(run.calls) - run.extra_calls + self.extra_calls
            return f"calls the model {len(run.calls)} times, and not {usual}"
        own = _Form.of([run])
        if own.history > self.history or own.draws > self.draws:
            return "holds or draws more than with the sampler's own steps"
        return None if run.limit in (None, self.limit) else "clips to other bounds"

    def tabulate(self, run: Run) -> np.ndarray:
        terms = [LATENTS, OUTPUT, *range(HELD, HELD + self.history)]
        terms += range(DRAWN, DRAWN + self.draws)
        sums = np.zeros((len(run.calls), 2 + self.history, HELD + self.history))
        for padded, call in zip(sums, run.calls, strict=True):
            padded[: len(call.sums), : call.sums.shape[1]] = call.sums
        parts = [np.array([(call.time, call.input_scale) for call in run.calls])]
        if self.limit:
            parts += [sums[:, 0, terms], sums[:, 1:, [*terms, LIMITED]]]
        else:
            parts += [sums[:, 1:, terms]]
        return np.hstack([part.reshape(len(sums), -1) for part in parts])

    def spell(self) -> str:
        counts = {key: value for key, value in vars(self).items() if key != "limit"}
        entries = [f"{key} = {value}" for key, value in counts.items()]
        if self.limit:
            low, high, ratio = self.limit
            name, first = (
                ("clip", ("low", low)) if ratio is None else ("threshold", ("ratio", ratio))
            )
            bounds = [
                f"{k} = {spell_float(x)}" for k, x in (first, ("high", high)) if math.isfinite(x)
            ]
            entries.append(f"limit = #sampler.{name}<{', '.join(bounds)}>")
        return f"#sampler.tabulated<{', '.join(entries)}>"

    def spell_run(self, run: Run) -> str:
        rows = self.tabulate(run)
        data, sigma = rows.astype("<f8").tobytes().hex(), spell_float(run.init_noise_sigma)
        return (
            f"#sampler.run<steps = {run.steps}, start = {run.start}, init_noise_sigma = {sigma}, "
            f'rows = dense<"0x{data}"> : tensor<{len(rows)}x{rows.shape[1]}xf64>>'
        )


@dataclass(frozen=True)
class Wishes:
    """The runs that the user wants a program to hold, besides its own."""

    step_counts: Sequence[int] | None
    start_steps: Sequence[int] | None


class Table:
    """The runs that one loop holds. `start` is None where it is not known until the call.

    If calls can bring their own runs, it holds no others than those that are wished for.
    """

    def __init__(
        self,
        reader: Reader,
        wishes: Wishes,
        steps: int,
        start: int | None,
        shape: Sequence[int],
        takes_runs: bool,
    ) -> None:
        if start is not None and start >= steps:
            raise Error(f"cannot start at step {start}, outside [0, {steps})")
        self._reader, self._shape, self._steps = reader, _shrink(shape, _FEW_ELEMENTS), steps
        own = reader.read(steps, start or 0, self._shape)
        reader.check_first_call(own, _shrink(shape, _MANY_ELEMENTS))
        counts = {steps, *(wishes.step_counts or ())}
        starts = {start or 0, *(wishes.start_steps or ())}
        pairs = sorted(each for each in itertools.product(counts, starts) if each[1] < each[0])
        wished = [reader.read(*pair, self._shape) for pair in pairs]

        offered: Iterable[tuple[int, int]] = []
        if start is None and wishes.start_steps is None:
            offered = [(count, first) for count in counts for first in range(1, count)]
        elif start is not None and wishes.step_counts is None and not takes_runs:
            offered = [(count, first) for count in _USUAL_COUNTS for first in starts]
        # Tracing has seen by now which of the user's functions run, and watching them is slow.
        others = _runtime.call_unprofiled(self._read_some, (offered,), {})
        trials = [reader.try_out(counts)] if takes_runs else []
        self._form = _Form.of([own, *wished, *others, *trials])
        for run in wished:
            self._check_fit(run)
        fitting = (run for run in (*wished, *others) if not self._form.explain_misfit(run))
        self._runs = {(run.steps, run.start): self._form.spell_run(run) for run in fitting}
        most = max(steps, _MOST_BROUGHT_STEPS) * own.order + own.extra_calls
        self.room = 3 + most * self._form.tabulate(own).shape[1]

    def _read_some(self, pairs: Iterable[tuple[int, int]]) -> list[Run]:
        runs = []
        for steps, start in pairs:
            with suppress(Error):
                runs.append(self._reader.read(steps, start, self._shape))
        return runs

    def _check_fit(self, run: Run) -> None:
        if misfit := self._form.explain_misfit(run):
            raise Error(
                f"cannot take {run.steps} steps from step {run.start}: this {self._reader.name} "
                f"then {misfit}; compile for those steps"
            )

    def spell(self) -> Syntax:
        return Syntax(self._form.spell())

    def emit_times(self, given: Tensor | None) -> Tensor:
        runs = Syntax(f"[{', '.join(self._runs.values())}]")
        operands = [] if given is None else [given]
        attributes: Any = {"scheduler": self.spell(), "steps": self._steps, "runs": runs}
        return emit("sampler.tabulated_times", operands, [HANDLE], **attributes)[0]

    def bring(self, steps: int | None, start: int) -> Tensor | None:
        """The run that a call must give the program, if any. That refuses a start past the end."""
        steps = steps or self._steps
        start = start if start < steps else 0
        if (steps, start) in self._runs:
            return None
        if steps > (most := max(self._steps, _MOST_BROUGHT_STEPS)):
            raise Error(f"cannot take {steps} steps: this sampler has room for at most {most}")
        run = self._reader.read(steps, start, self._shape)
        self._check_fit(run)
        header = steps, start, run.init_noise_sigma
        return torch.from_numpy(np.append(header, self._form.tabulate(run)))
