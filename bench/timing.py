"""Times contenders in turns, so that a busy machine slows all alike, and keeps the figures."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(os.environ.get("SUFFUSE_BIN", ROOT / "build" / "bin"))
# Where PyTorch is held to AVX2, so are we.
IS_HELD_TO_AVX2 = os.environ.get("ATEN_CPU_CAPABILITY") == "avx2"
TARGET = "cpu:x86-64-v3" if IS_HELD_TO_AVX2 else "cpu"
RESULTS = ROOT / "build" / ("bench-avx2" if IS_HELD_TO_AVX2 else "bench")
CORES = len(os.sched_getaffinity(0))
# By default glibc hands large blocks back to the kernel, and PyTorch pays for the page faults.
ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_ARENA_MAX": "1",
}
# What is timed must be compiled, and not found.
os.environ.setdefault("SUFFUSE_CACHE_SIZE", "0")


def start(parser: argparse.ArgumentParser, rounds: int = 5) -> argparse.Namespace:
    """Parses the command line and gives PyTorch its best settings, restarting Python if need be."""
    parser.add_argument("--rounds", type=int, default=rounds, help="turns for each contender")
    arguments = parser.parse_args()
    if not ALLOCATOR.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | ALLOCATOR)
    torch.set_num_threads(CORES)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    return arguments


def invoke(tool: str, *arguments: str | int | Path) -> None:
    if subprocess.run([BIN / tool, *map(str, arguments)], check=False).returncode:
        sys.exit(f"{tool} failed")


def check(subject: str, got: Tensor, want: Tensor, tolerance: float = 1e-4) -> None:
    """Exits unless the result is as expected: a wrong answer's time means nothing."""
    if got.shape != want.shape or not (got - want).norm() < tolerance * want.norm():
        sys.exit(f"{subject} disagrees with PyTorch")


def time_once(call: Callable[[], object], repeats: int = 1) -> float:
    began = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - began) / repeats


def time_in_turns(
    contenders: Mapping[str, Callable[[], object]], rounds: int, repeats: int = 1
) -> dict[str, float]:
    """The median seconds of a call to each."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(0.05)  # lets the threads of the one before stop spinning
            seconds[name].append(time_once(call, repeats))
    return {name: statistics.median(times) for name, times in seconds.items()}


def record(name: str, figures: Mapping[str, Any]) -> None:
    """Leaves figures for summary.py."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(figures, indent=2) + "\n")
