#!/usr/bin/env python3
"""Shows that a chain of elementwise ops and norms is one vectorised kernel, and times it."""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor

from disassembly import print_vector_shares
from timing import Suffuse, eager, race, start

# As in norm_chain.mlir.
TOKENS, WIDTH = 8190, 1536


def norm_chain(
    gain: Tensor, x: Tensor, branch: Tensor, gate: Tensor, scale: Tensor, shift: Tensor
) -> tuple[Tensor, Tensor]:
    x = x + gate * F.rms_norm(branch, [WIDTH], gain, 1e-6)
    return x, F.silu(F.layer_norm(x, [WIDTH], eps=1e-6) * (1 + scale) + shift)


def main() -> None:
    arguments = start(argparse.ArgumentParser(description=__doc__))
    gain = 1 + 0.1 * torch.randn(WIDTH)
    inputs = {name: torch.randn(1, TOKENS, WIDTH) for name in ("x", "branch")}
    inputs |= {name: torch.randn(1, 1, WIDTH) for name in ("gate", "scale", "shift")}
    ir = Path(__file__).with_suffix(".mlir").read_text()

    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder) / "weights.safetensors"
        save_file({"gain": gain}, weights)
        ours = [Suffuse(Path(folder), ir, ranks, inputs, weights) for ranks in (1, 2)]
        for program in ours:
            program.check(norm_chain(gain, **inputs))
        kernels = ours[0].report["kernels"]
        print(f"kernels in one call: {kernels}")
        print_vector_shares(ours[0].bundle)
        race({"PyTorch eager": eager(lambda: norm_chain(gain, **inputs))}, ours, arguments.rounds)
    if kernels != 1:
        sys.exit("the chain should be one kernel")


if __name__ == "__main__":
    main()
