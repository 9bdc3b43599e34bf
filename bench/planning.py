#!/usr/bin/env python3
"""Plans and compiles full-size Wan 14B and Flux, on the meta device, for many CUDA ranks.

Nothing is run. Each figure comes from a process of its own, so that its peak memory is its own.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from typing import Any
from unittest.mock import patch

from large_models import MODELS, compile_for_gpus
from suffuse.tracing.exporting import export

MAX_SECONDS, MAX_MEMORY, MAX_SLOWDOWN, MAX_SHARES = 60, 4e9, 2, 1.25


def measure(name: str, ranks: int) -> dict[str, float]:
    exported = 0.0

    def export_and_note(*arguments: Any) -> Any:
        nonlocal exported
        result = export(*arguments)
        exported = time.perf_counter()
        return result

    with patch("suffuse.compiling.export", export_and_note):
        program = compile_for_gpus(name, ranks)
    seconds, report = time.perf_counter() - exported, program.report()
    return {
        "seconds": seconds,
        "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "flops": max(report["flops"]),
        "activations": max(report["arena_bytes"]),
        "sent": max(report["bytes_sent"]),
        "peak": max(report["peak_bytes"]),
    }


def measure_apart(name: str, ranks: int) -> dict[str, float]:
    command = [sys.executable, __file__, "--only", name, str(ranks)]
    figures: dict[str, float] = json.loads(
        subprocess.check_output(command, env=os.environ | {"SUFFUSE_CACHE_SIZE": "0"})
    )
    return figures


def print_costs(name: str) -> None:
    """The table of docs/distributed.md: the most that any rank has, in one call."""
    print("| GPUs | work, TFLOP | sent, GB | activations, GB | with weights, GB |")
    print("|---|---|---|---|---|")
    for ranks in (1, 8, 64, 1024):
        cost = measure_apart(name, ranks)
        sizes = " | ".join(f"{cost[key] / 1e9:.2f}" for key in ("sent", "activations", "peak"))
        print(f"| {ranks:,} | {cost['flops'] / 1e12:,.1f} | {sizes} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs=2, metavar=("MODEL", "RANKS"), help="print one as JSON")
    parser.add_argument("--costs", choices=MODELS, help="print what a rank costs, as counted")
    arguments = parser.parse_args()
    if arguments.costs:
        print_costs(arguments.costs)
        return
    if only := arguments.only:
        print(json.dumps(measure(only[0], int(only[1]))))
        return

    missed = []
    for name in MODELS:
        one, eight, many = (measure_apart(name, ranks) for ranks in (1, 8, 1024))
        figures = {
            "seconds for 8 ranks": (eight["seconds"], MAX_SECONDS),
            "GB to compile": (max(eight["memory"], many["memory"]) / 1e9, MAX_MEMORY / 1e9),
            "1,024 ranks' time over 8": (many["seconds"] / eight["seconds"], MAX_SLOWDOWN),
            "flops over an eighth": (8 * eight["flops"] / one["flops"], MAX_SHARES),
            "activations over an eighth": (
                8 * eight["activations"] / one["activations"],
                MAX_SHARES,
            ),
        }
        for label, (figure, limit) in figures.items():
            print(f"{name:<6}{label:<28}{figure:7.2f} (at most {limit:g})")
            if figure > limit:
                missed.append(f"{name}: {label}")
        print(f"{name:<6}{'GB sent by one of 8':<28}{eight['sent'] / 1e9:7.2f}")
    if missed:
        sys.exit("missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
