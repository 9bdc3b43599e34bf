#!/usr/bin/env python3
"""Times the launch of a kernel, as what more layers of next to no work add to a call."""

import argparse
from functools import partial

import torch
from torch import nn

import suffuse
from timing import CORES, check, record, start, time_in_turns


def main() -> None:
    arguments = start(argparse.ArgumentParser(description=__doc__), rounds=11)
    x, calls, kernels = torch.randn(1, 4), {}, {}
    for name, depth in {"short": 1, "long": 501}.items():
        module = nn.Sequential(*(nn.Linear(4, 4) for _ in range(depth)))
        program = suffuse.compile(module, (x,), threads=CORES)
        check(f"the {name} chain", program(x), module(x))
        calls[name], kernels[name] = partial(program, x), program.report()["kernels"]
    seconds = time_in_turns(calls, arguments.rounds, repeats=200)
    launch = (seconds["long"] - seconds["short"]) / (kernels["long"] - kernels["short"])
    record("launches", {"call": seconds["short"], "launch": launch})


if __name__ == "__main__":
    main()
