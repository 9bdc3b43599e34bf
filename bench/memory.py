#!/usr/bin/env python3
"""Measures a model's peak memory in PyTorch eager and as a loaded program.

Each runs in a process of its own, with the default allocator, and reads its weights from a file.
The figure is how far the resident set rises from there, so it has the weights and the results.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import suffuse
from models import MODELS
from timing import record


def read_status(key: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{key}:\s*(\d+) kB", status)[0])


def measure(contender: str, folder: Path) -> int:
    inputs = torch.load(folder / "inputs.pt")
    # A mapped file takes no memory until it is read.
    module = torch.load(folder / "module.pt", weights_only=False, mmap=True)
    # This forgets the peak so far.
    Path("/proc/self/clear_refs").write_text("5")
    before = read_status("VmRSS")
    function = module if contender == "eager" else suffuse.load(folder / "program.sfb")
    for _ in range(2):
        function(*inputs)
    return read_status("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--only", nargs=2, metavar=("CONTENDER", "FOLDER"), help="print one figure")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    if arguments.only:
        print(measure(arguments.only[0], Path(arguments.only[1])))
        return

    module, inputs = MODELS[arguments.model].build()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        torch.save(module, folder / "module.pt")
        torch.save(inputs, folder / "inputs.pt")
        suffuse.compile(module, inputs).save(folder / "program.sfb")
        command = [sys.executable, __file__, arguments.model, "--only"]
        peaks = {
            contender: int(subprocess.check_output([*command, contender, name]))
            for contender in ("eager", "suffuse")
        }
    record(f"memory-{arguments.model}", peaks)


if __name__ == "__main__":
    main()
