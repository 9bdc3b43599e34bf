#!/usr/bin/env python3
"""Times the terrain sampler's whole loop beside a PyTorch loop around the compiled denoiser."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

import suffuse
from timing import CORES, ROOT, check, invoke, record, start, time_in_turns

sys.path.insert(0, str(ROOT / "examples" / "terrain"))

from model import Denoiser
from settings import RHO, SIGMA_MAX, SIGMA_MIN, STEPS
from write_ir import write_ir

WEIGHTS = ROOT / "examples" / "terrain" / "terrain.safetensors"
HEIGHT, WIDTH = 720, 1440


def solve(denoise: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
    """Heun's method, on EDM's schedule."""

    def find_slope(x: Tensor, t: float) -> Tensor:
        return (x - denoise(x, torch.tensor([t]))) / t

    roots = torch.linspace(SIGMA_MAX ** (1 / RHO), SIGMA_MIN ** (1 / RHO), STEPS).double()
    for t, following in pairwise([*(roots**RHO).tolist(), 0.0]):
        slope = find_slope(x, t)
        if following > 0:
            slope = (slope + find_slope(x + (following - t) * slope, following)) / 2
        x = x + (following - t) * slope
    return x


def main() -> None:
    arguments = start(argparse.ArgumentParser(description=__doc__), rounds=3)
    with tempfile.TemporaryDirectory() as folder:
        source, bundle = Path(folder) / "terrain.mlir", Path(folder) / "terrain.sfb"
        source.write_text(write_ir(HEIGHT, WIDTH, "solver"))
        invoke("suffuse-compile", source, "-o", bundle, "--mesh", "h=1")
        program = suffuse.load(bundle, WEIGHTS, threads=CORES)
    denoiser = Denoiser().eval()
    denoiser.load_state_dict(load_file(WEIGHTS))
    compiled = torch.compile(denoiser, options={"freezing": True})

    latents = SIGMA_MAX * torch.randn(1, 1, HEIGHT, WIDTH)
    calls: dict[str, Callable[[], Tensor]] = {
        "torch.compile": partial(solve, compiled, latents),
        "suffuse": partial(program, latents),
    }
    check("the terrain", calls["suffuse"](), calls["torch.compile"](), 1e-3)
    record("race-terrain", {"seconds": time_in_turns(calls, arguments.rounds)})


if __name__ == "__main__":
    main()
