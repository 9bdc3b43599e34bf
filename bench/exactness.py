#!/usr/bin/env python3
"""Times each workload with `exact=True` beside the default, on one rank and on two."""

import argparse
import sys
from functools import partial

import torch
from torch.utils._pytree import tree_leaves

import suffuse
from timing import CORES, check, record, start, time_in_turns
from workloads import WORKLOADS


def measure(name: str, rounds: int) -> dict[str, float]:
    module, inputs = WORKLOADS[name].build()
    layouts = WORKLOADS[name].make_layouts(inputs, "x")
    meshes = {
        "1 rank": partial(suffuse.compile, threads=CORES),
        "2 ranks": partial(suffuse.compile, mesh={"x": 2}, layouts=layouts, threads=CORES // 2),
    }
    calls = {
        f"{mesh}{', exact' * exact}": partial(make(module, inputs, exact=exact), *inputs, seed=1)
        for mesh, make in meshes.items()
        for exact in (False, True)
    }
    results = {contender: tree_leaves(call()) for contender, call in calls.items()}
    for plain, one, two in zip(
        results["1 rank"], results["1 rank, exact"], results["2 ranks, exact"], strict=True
    ):
        check(name, one, plain)
        if not torch.equal(one, two):
            sys.exit(f"{name}: two ranks do not have the bits of one")
    return time_in_turns(calls, rounds, repeats=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    arguments = start(parser, rounds=21)
    record("exactness", {name: measure(name, arguments.rounds) for name in arguments.workloads})


if __name__ == "__main__":
    main()
