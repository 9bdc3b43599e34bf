"""Tells the user what is being compiled, and how far a call has come."""

import math
import reprlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import torch

from suffuse import job
from suffuse.errors import Error
from suffuse.support.tensors import DTYPES

_WIDTH = 30


class Previewer:
    """Hands a function the steps done, all steps and the latents, after each step."""

    def __init__(self, look: Callable[..., object]) -> None:
        self._look, self._steps = look, 0

    def __call__(self, _: int, steps: int) -> None:
        self._steps = steps

    def show(self, step: int, port: tuple[str, str, list[int]], data: bytearray) -> bool:
        _, dtype, shape = port
        latents = torch.frombuffer(data, dtype=DTYPES[dtype]).reshape(shape)
        return self._look(step + 1, self._steps, latents) is not False


# None draws a bar only on a terminal.
Progress: TypeAlias = bool | Callable[[int, int], object] | None


def _is_on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def announcing(name: str, shapes: Iterable[tuple[int, ...]]) -> Iterator[None]:
    """Around compiling. A start from the cache is too quick to be worth a line."""
    if not _is_on_terminal() or job.rank() != 0:
        yield
        return
    largest = max(shapes, key=math.prod, default=())
    size = f" for {' x '.join(map(str, largest))}" if largest else ""
    line, start = f"suffuse: compiling {repr(name)[1:-1]}{size}", time.monotonic()
    # The pipeline's own bar may be on this line.
    print(f"\r\033[K{line} ...", end="", file=sys.stderr, flush=True)
    ending = ""
    try:
        yield
        spent = time.monotonic() - start
        ending = f"{line}: {spent:.1f} s\n" if spent >= 0.5 else ""
    finally:
        print(f"\r\033[K{ending}", end="", file=sys.stderr, flush=True)


class _Bar:
    def __init__(self) -> None:
        self._start = time.monotonic()
        self.is_drawn = False

    def __call__(self, done: int, steps: int) -> None:
        if not steps:
            return
        spent = time.monotonic() - self._start
        left = f", {spent * (steps - done) / done:.0f} s left" if 0 < done < steps else ""
        bar = "#" * (_WIDTH * done // steps)
        line = f"[{bar:{_WIDTH}}] {done}/{steps} steps, {spent:.0f} s{left}"
        print(f"\r{line:78}", end="", file=sys.stderr, flush=True)
        self.is_drawn = True


@contextmanager
def reporting(progress: Progress) -> Iterator[Callable[[int, int], bool] | None]:
    """What the runtime polls. It passes on only news, and gives False to cancel."""
    if progress is None:
        progress = _is_on_terminal()
    if progress is False:
        yield None
        return
    report = _Bar() if progress is True else progress
    if not callable(report):
        raise Error(f"progress: expected a bool or a function, given {reprlib.repr(progress)}")
    last = None

    def poll(done: int, steps: int) -> bool:
        nonlocal last
        is_news, last = done != last, done
        return not is_news or report(done, steps) is not False

    try:
        yield poll
    finally:
        if isinstance(report, _Bar) and report.is_drawn:
            print(file=sys.stderr)
