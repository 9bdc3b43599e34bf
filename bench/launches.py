#!/usr/bin/env python3
"""Times the launch of a kernel, as the difference between two chains of small kernels."""

import argparse
from functools import partial

import torch
from torch import Tensor, nn

import suffuse
from timing import CORES, check, record, start, time_in_turns

KERNELS = 200
# The most elements that stay on the calling thread.
ONE_TASK = 16384


class Chain(nn.Module):
    """Each link reads the one before in two places, so no two share a kernel."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length

    def forward(self, x: Tensor) -> Tensor:
        for _ in range(self.length):
            x = 0.999 * x + 0.001 * x.flip(0)
        return x


def main() -> None:
    arguments = start(argparse.ArgumentParser(description=__doc__), rounds=11)
    chains = {
        "call": (1, 16),
        "small": (1 + KERNELS, 16),
        "one task": (KERNELS, ONE_TASK),
        "two tasks": (KERNELS, ONE_TASK + 16),
    }
    calls = {}
    for name, (length, size) in chains.items():
        module, x = Chain(length), torch.randn(size)
        program = suffuse.compile(module, (x,), threads=CORES)
        check(name, program(x), module(x))
        assert program.report()["kernels"] == length
        calls[name] = partial(program, x)
    seconds = time_in_turns(calls, arguments.rounds, repeats=50)
    alone = (seconds["small"] - seconds["call"]) / KERNELS
    waking = (seconds["two tasks"] - seconds["one task"]) / KERNELS
    record("launches", {"call": seconds["call"], "alone": alone, "shared": alone + waking})


if __name__ == "__main__":
    main()
