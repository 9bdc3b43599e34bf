"""Times suffuse-run and PyTorch in turns, so that a busy machine slows both alike."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(os.environ.get("SUFFUSE_BIN", ROOT / "build" / "bin"))
CORES = len(os.sched_getaffinity(0))
# By default glibc hands large blocks back to the kernel, and PyTorch pays for the page faults.
ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_ARENA_MAX": "1",
}
# Timed calls in each turn. One more comes first, to warm up.
CALLS = 3

# Takes a turn, and returns the seconds of each timed call.
Contender = Callable[[], list[float]]


def start(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Parses the command line and gives PyTorch its best settings, restarting Python if need be."""
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender")
    arguments = parser.parse_args()
    if not ALLOCATOR.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | ALLOCATOR)
    torch.set_num_threads(CORES)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    print(f"{CORES} cores, {torch.backends.cpu.get_cpu_capability()}, PyTorch {torch.__version__}")
    return arguments


def invoke(tool: str, *arguments: str | int | Path) -> None:
    if subprocess.run([BIN / tool, *map(str, arguments)], check=False).returncode:
        sys.exit(f"{tool} failed")


class Suffuse:
    """A contender: IR with a mesh axis "h", on `ranks` ranks that share out the cores."""

    def __init__(
        self, folder: Path, ir: str, ranks: int, inputs: Mapping[str, Tensor], weights: Path
    ) -> None:
        self.folder = folder
        self.bundle = folder / f"{ranks}.sfb"
        threads = max(1, CORES // ranks)
        self.name = f"Suffuse, {ranks} rank(s) of {threads} thread(s)"
        source, report = folder / "program.mlir", folder / "report.json"
        source.write_text(ir)
        invoke(
            "suffuse-compile", source, "-o", self.bundle, "--mesh", f"h={ranks}", "--report", report
        )
        self.report: dict[str, Any] = json.loads(report.read_text())
        self.arguments: list[str | int | Path] = [self.bundle, "--weights", weights]
        self.arguments += ["--threads", threads]
        for name, value in inputs.items():
            np.save(folder / f"{name}.npy", value.numpy())
            self.arguments += ["--input", f"{name}={folder / name}.npy"]

    def check(self, expected: Sequence[Tensor]) -> None:
        """Exits unless the results are as expected: a wrong answer's time means nothing."""
        files = [self.folder / f"result{i}.npy" for i in range(len(expected))]
        invoke("suffuse-run", *self.arguments, *(word for f in files for word in ("-o", str(f))))
        for file, want in zip(files, expected, strict=True):
            got = torch.from_numpy(np.load(file))
            if got.shape != want.shape or not (got - want).abs().max() <= 1e-4 * want.abs().max():
                sys.exit(f"{self.name}: {file.stem} disagrees with PyTorch")

    def __call__(self) -> list[float]:
        report = self.folder / "report.json"
        invoke("suffuse-run", *self.arguments, "--repeat", CALLS + 1, "--report", report)
        seconds: list[float] = json.loads(report.read_text())["measured"]["seconds"]
        return seconds[1:]


def eager(function: Callable[[], object]) -> Contender:
    def turn() -> list[float]:
        seconds = []
        for _ in range(CALLS + 1):
            began = time.perf_counter()
            function()
            seconds.append(time.perf_counter() - began)
        return seconds[1:]

    return turn


def race(peers: Mapping[str, Contender], ours: Sequence[Suffuse], rounds: int) -> None:
    """Prints each contender's median and range, and its speed beside the fastest of `peers`."""
    contenders: dict[str, Contender] = {**peers, **{program.name: program for program in ours}}
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            time.sleep(0.1)  # lets the threads of the one before stop spinning
            seconds[name] += contender()
    baseline = min(statistics.median(seconds[name]) for name in peers)
    for name, times in seconds.items():
        median = statistics.median(times)
        spread = f"({min(times) * 1e3:.1f} to {max(times) * 1e3:.1f})"
        print(f"{name:<36}{median * 1e3:8.1f} ms {spread:<20}{baseline / median:5.2f}x")
