#!/usr/bin/env python3
"""Times models in bf16 with our own products, and with those that oneDNN gets where there is AMX.

On a processor without AMX, oneDNN takes its code for AVX-512.
"""

import argparse
from functools import partial
from pathlib import Path

import suffuse
from real_sizes import MODELS
from timing import CORES, check, record, start, time_in_turns

# Both have AVX-512 BF16, and run on Intel's processors and AMD's.
TARGETS = {"own": "cpu:x86-64-v4+avx512bf16", "onednn": "cpu:x86-64-v4+avx512bf16+amx-bf16"}


def race(name: str, rounds: int) -> dict[str, float]:
    module, inputs = MODELS[name].build()
    want = module(*inputs)
    module, inputs = module.bfloat16(), tuple(x.bfloat16() for x in inputs)
    calls = {
        route: partial(suffuse.compile(module, inputs, target=target, threads=CORES), *inputs)
        for route, target in TARGETS.items()
    }
    for route, call in calls.items():
        check(f"{name}: {route}", call().float(), want, 3e-2)
    return time_in_turns(calls, rounds)


def main() -> None:
    rounds = start(argparse.ArgumentParser(description=__doc__), rounds=7).rounds
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        print("this processor lacks AVX-512 BF16")
        return
    record("bf16_routes", {name: race(name, rounds) for name in ("vae", "sd15", "wide_dit")})


if __name__ == "__main__":
    main()
