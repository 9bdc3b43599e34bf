"""Runs suffuse-compile and suffuse-run as a user would."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.torch import save_file

ROOT = Path(__file__).resolve().parents[3]
BIN = Path(os.environ.get("SUFFUSE_BIN", ROOT / "build" / "bin"))


def attempt(tool, *arguments):
    """Runs a tool, whether or not it succeeds."""
    command = [str(word) for word in (BIN / tool, *arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)


def invoke(tool, *arguments):
    process = attempt(tool, *arguments)
    assert process.returncode == 0, f"{' '.join(process.args)}\n{process.stderr}"


@dataclass
class Run:
    files: list[Path]
    report: dict

    @property
    def outputs(self):
        return [np.load(file) for file in self.files]

    @property
    def output(self):
        (only,) = self.outputs
        return only

    @property
    def collective_kinds(self):
        return {collective["kind"] for collective in self.report["collectives"]}


class Program:
    """IR compiled into a new folder under `parent`, where a failing test leaves it to be read."""

    def __init__(self, parent, ir, mesh=None):
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        self.bundle = self.folder / "program.sfb"
        source, report = self.folder / "program.mlir", self.folder / "report.json"
        source.write_text(ir)
        arguments = [source, "-o", self.bundle, "--report", report]
        if mesh:
            arguments += ["--mesh", ",".join(f"{axis}={size}" for axis, size in mesh.items())]
        invoke("suffuse-compile", *arguments)
        self.report = json.loads(report.read_text())

    def run(self, inputs=None, weights=None, results=1, **options):
        """Calls the program once. `options` are those of suffuse-run, such as seed and steps.

        `inputs` maps names to arrays. `weights` is a file, or maps names to torch tensors.
        """
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        files = [folder / f"result{i}.npy" for i in range(results)]
        arguments = [self.bundle, "--report", folder / "report.json"]
        for name, array in (inputs or {}).items():
            np.save(folder / f"{name}.npy", array)
            arguments += ["--input", f"{name}={folder / name}.npy"]
        if isinstance(weights, Path):
            arguments += ["--weights", weights]
        elif weights:
            save_file(weights, folder / "weights.safetensors")
            arguments += ["--weights", folder / "weights.safetensors"]
        for option, value in options.items():
            arguments += [f"--{option}", value]
        for file in files:
            arguments += ["-o", file]
        invoke("suffuse-run", *arguments)

        report = json.loads((folder / "report.json").read_text())
        # Every run of every test holds the report to what the communicator counted.
        assert report["bytes_sent"] == report["measured"]["bytes_sent"]
        return Run(files, report)
