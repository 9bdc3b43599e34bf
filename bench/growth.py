#!/usr/bin/env python3
"""Measures how time and memory grow when the unet's field has ten times the rows."""

import argparse
from functools import partial

import torch

import suffuse
from timing import CORES, check, record, start, time_in_turns
from workloads import WORKLOADS


def main() -> None:
    arguments = start(argparse.ArgumentParser(description=__doc__), rounds=7)
    module, (x, t) = WORKLOADS["unet"].build()
    calls, peaks = {}, {}
    for name, field in {"small": x, "large": torch.cat([x] * 10, WORKLOADS["unet"].split)}.items():
        program = suffuse.compile(module, (field, t), threads=CORES)
        check(f"the {name} field", program(field, t), module(field, t))
        calls[name], (peaks[name],) = partial(program, field, t), program.report()["peak_bytes"]
    seconds = time_in_turns(calls, arguments.rounds)
    record(
        "growth",
        {"time": seconds["large"] / seconds["small"], "memory": peaks["large"] / peaks["small"]},
    )


if __name__ == "__main__":
    main()
