#!/usr/bin/env python3
"""Times one evaluation of the terrain example's denoiser beside PyTorch eager."""

import argparse
import copy
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file

from timing import ROOT, Suffuse, eager, race, start

sys.path.insert(0, str(ROOT / "examples" / "terrain"))

from model import Denoiser
from write_ir import write_ir

WEIGHTS = ROOT / "examples" / "terrain" / "terrain.safetensors"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--height", type=int, default=720)
    parser.add_argument("--width", type=int, default=1440)
    arguments = start(parser)

    contiguous = Denoiser().eval()
    contiguous.load_state_dict(load_file(WEIGHTS))
    channels_last = copy.deepcopy(contiguous)
    channels_last.to(memory_format=torch.channels_last)
    x, t = torch.randn(1, 1, arguments.height, arguments.width), torch.tensor([1.0])
    peers = {
        "PyTorch eager, contiguous": eager(lambda: contiguous(x, t)),
        "PyTorch eager, channels-last": eager(lambda: channels_last(x, t)),
    }
    # PyTorch's channels-last group norm loses digits on a large field.
    expected = contiguous(x, t)

    ir = write_ir(arguments.height, arguments.width, "denoiser")
    with tempfile.TemporaryDirectory() as folder:
        ours = [Suffuse(Path(folder), ir, ranks, {"x": x, "t": t}, WEIGHTS) for ranks in (1, 2)]
        for program in ours:
            program.check([expected])
        print(
            f"{arguments.height} x {arguments.width}, {ours[0].report['flops'][0] / 1e9:.1f} GFLOP"
        )
        race(peers, ours, arguments.rounds)


if __name__ == "__main__":
    main()
