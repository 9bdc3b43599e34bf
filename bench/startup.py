#!/usr/bin/env python3
"""Times compiling after export, and loading a saved program, for the unet and the dit."""

import argparse
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import suffuse
from suffuse.tracing.exporting import export
from timing import check
from workloads import WORKLOADS

# Seconds that each may take.
LIMITS = {"compile after export": 2.0, "load": 0.1}


def measure(name: str, rounds: int, path: Path) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = defaultdict(list)

    @contextmanager
    def timed(label: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        seconds[label].append(time.perf_counter() - began)

    module, inputs = WORKLOADS[name].build()
    for _ in range(rounds):
        with patch("suffuse.compiling.export", timed("export")(export)):
            began = time.perf_counter()
            program = suffuse.compile(module, inputs)
            total = time.perf_counter() - began
        seconds["compile after export"].append(total - seconds["export"][-1])
        program.save(path)
        # Loading ends with the ranks started and the weights packed.
        with timed("load"):
            program = suffuse.load(path)
    check(name, program(*inputs), module(*inputs))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    slow = []
    for name in ("unet", "dit"):
        with tempfile.TemporaryDirectory() as folder:
            seconds = measure(name, rounds, Path(folder) / f"{name}.sfb")
        for label, times in seconds.items():
            median = statistics.median(times)
            print(f"{name:<6}{label:<22}{median:7.3f} s ({min(times):.3f} to {max(times):.3f})")
            if label in LIMITS and median > LIMITS[label]:
                slow.append(f"{name}: {label} takes over {LIMITS[label]} s")
    if slow:
        sys.exit("\n".join(slow))


if __name__ == "__main__":
    main()
