"""Finds the loops in the machine code that ptxas makes."""

import importlib.metadata
import re
import subprocess
import tempfile
from pathlib import Path

LABEL = re.compile(r"(\.L_x_\d+):")
INSTRUCTION = re.compile(r"\s+/\*[0-9a-f]+\*/\s+(?:@\S+ )?(\w+)(?:.*(\.L_x_\d+))?")


def disassemble(ptx, architecture):
    files = importlib.metadata.files("nvidia-cuda-nvdisasm")
    (nvdisasm,) = (file.locate() for file in files if file.name == "nvdisasm")
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernels.ptx"), Path(folder, "kernels.cubin")
        source.write_text(ptx)
        subprocess.run(["ptxas", "--gpu-name", architecture, source, "-o", cubin], check=True)
        return subprocess.check_output([nvdisasm, "--print-code", cubin], text=True)


def list_loops(ptx, architecture):
    """The mnemonics that each backward branch spans."""
    mnemonics, labels, loops = [], {}, []
    for line in disassemble(ptx, architecture).splitlines():
        if label := LABEL.match(line):
            labels[label[1]] = len(mnemonics)
        elif instruction := INSTRUCTION.match(line):
            mnemonics.append(instruction[1])
            if instruction[1] == "BRA" and instruction[2] in labels:
                loops.append(mnemonics[labels[instruction[2]] :])
    return loops
