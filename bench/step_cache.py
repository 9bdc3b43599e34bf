#!/usr/bin/env python3
"""What a step costs when the step cache skips it, beside a step of the model's first block alone.

Each figure is the difference between a loop of many steps and one of few, for each further step. So
neither the first step, which runs all blocks, nor the call itself counts.
"""

import argparse
import copy
import functools
import statistics
import sys
from typing import Any

import suffuse
from timing import CORES, start, time_once
from workloads import WORKLOADS

FEW, MANY, MAX_RATIO = 1, 7, 1.15
FLOW = {"_class_name": "FlowMatchEulerDiscreteScheduler"}
# No residual drifts so far.
ALWAYS = 1e30


def measure(ranks: int, rounds: int) -> float:
    whole: Any
    whole, (x, _) = WORKLOADS["dit"].build()
    first = copy.deepcopy(whole)
    del first.blocks[1:]
    options: dict[str, Any] = {"latents": x, "steps": MANY, "threads": max(CORES // ranks, 1)}
    options |= {"mesh": {"x": ranks}, "layout": (None, "x", None)}
    cached = suffuse.Sampler(whole, FLOW, step_cache=ALWAYS, **options)
    calls: dict[str, Any] = {
        "the first block alone": suffuse.Sampler(first, FLOW, **options),
        "skipped": cached,
        "all blocks": suffuse.Sampler(whole, FLOW, **options),
        "not skipped": functools.partial(cached, step_cache=0),
    }
    cached(progress=False)
    if cached.skipped_steps != list(range(1, MANY)):
        sys.exit(f"the cache has skipped the steps {cached.skipped_steps}")
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            few, many = (
                time_once(functools.partial(call, steps=n, progress=False)) for n in (FEW, MANY)
            )
            seconds[name].append((many - few) / (MANY - FEW))
    alone, skipped, plain, computed = (statistics.median(each[1:]) for each in seconds.values())
    print(
        f"| {ranks} | {alone * 1e3:.1f} ms | {skipped * 1e3:.1f} ms | {skipped / alone:.2f} "
        f"| {plain * 1e3:.1f} ms | {computed * 1e3:.1f} ms | {computed / plain:.2f} |"
    )
    return skipped / alone


def main() -> None:
    rounds = start(argparse.ArgumentParser(description=__doc__), rounds=15).rounds
    print("| ranks | first block | skipped | ratio | no cache | not skipped | ratio |")
    print("|---" * 7 + "|")
    if max(measure(ranks, rounds) for ranks in (1, 2)) > MAX_RATIO:
        sys.exit("missed")


if __name__ == "__main__":
    main()
