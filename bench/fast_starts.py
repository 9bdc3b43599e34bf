#!/usr/bin/env python3
"""Times `parallelize` from a full-size module on the meta device to its programs, for 8 GPUs.

Each figure comes from a process of its own: first with an empty cache, and then with what that
process has left there. Importing the libraries and making the module are not counted.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable

import torch
from torch import nn

import suffuse
from large_models import MODELS, diffusers
from timing import time_once

MOST_SECONDS, MOST_CACHED_SECONDS, MOST_GROWTH = 10, 1, 2


def make_transformer(name: str) -> tuple[nn.Module, Callable[[], object]]:
    module, inputs, _ = MODELS[name]()
    return module, lambda: module(**inputs)


def make_decoder(frames: int) -> tuple[nn.Module, Callable[[], object]]:
    """Wan's, for 480p."""
    vae = diffusers.AutoencoderKLWan()
    latents = torch.empty(1, 16, (frames + 3) // 4, 60, 104, dtype=torch.bfloat16)
    return vae, lambda: vae.decode(latents)


def measure(name: str) -> float:
    with torch.device("meta"):
        module, call = make_decoder(int(name)) if name.isdigit() else make_transformer(name)
    nn.Module.to(module.eval(), torch.bfloat16)

    def start() -> None:
        suffuse.parallelize(module, mesh={"x": 8}, target="cuda:sm_90")
        call()

    with torch.no_grad():
        seconds = time_once(start)
    (programs,) = suffuse.programs(module).values()
    if not programs or any(min(program.report()["flops"]) == 0 for program in programs):
        sys.exit(f"{name} has no program, or one that leaves a rank idle")
    return seconds


def measure_apart(name: str, cache: str) -> float:
    command = [sys.executable, "-W", "error::UserWarning", __file__, "--only", name]
    environment = os.environ | {"SUFFUSE_CACHE_DIR": cache, "SUFFUSE_CACHE_SIZE": "1 GB"}
    return float(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", help="a transformer, or a number of frames; print its seconds")
    if only := parser.parse_args().only:
        print(measure(only))
        return
    figures: dict[str, tuple[float, float]] = {}
    for name in MODELS:
        with tempfile.TemporaryDirectory() as cache:
            figures[f"{name}: seconds"] = measure_apart(name, cache), MOST_SECONDS
            figures[f"{name}: from the cache"] = measure_apart(name, cache), MOST_CACHED_SECONDS
    decoding = {}
    for frames in ("9", "81"):
        with tempfile.TemporaryDirectory() as cache:
            decoding[frames] = measure_apart(frames, cache)
            print(f"{f'decoder: seconds for {frames} frames':<36}{decoding[frames]:6.2f}")
    figures["decoder: 81 frames over 9"] = decoding["81"] / decoding["9"], MOST_GROWTH
    for label, (figure, limit) in figures.items():
        print(f"{label:<36}{figure:6.2f} (at most {limit})")
    if missed := [label for label, (figure, limit) in figures.items() if figure > limit]:
        sys.exit("missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
