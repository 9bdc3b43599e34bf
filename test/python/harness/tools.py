"""Runs suffuse-compile and suffuse-run as a user would."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.torch import save_file

from harness.targets import CPU, assert_assembles_without_spills

ROOT = Path(__file__).resolve().parents[3]
BIN = Path(os.environ.get("SUFFUSE_BIN", ROOT / "build" / "bin"))


def attempt(tool, *arguments, environment=None, limit=None):
    """Runs a tool, whether or not it succeeds. `limit` is an option of prlimit."""
    command = [str(word) for word in (BIN / tool, *arguments)]
    if limit:
        command = ["prlimit", limit, *command]
    env = os.environ | (environment or {})
    return subprocess.run(
        command, capture_output=True, text=True, timeout=300, check=False, env=env
    )


def invoke(tool, *arguments, environment=None):
    process = attempt(tool, *arguments, environment=environment)
    assert process.returncode == 0, f"{' '.join(process.args)}\n{process.stderr}"
    return process


@dataclass
class Run:
    files: list[Path]
    report: dict
    stderr: str

    @property
    def outputs(self):
        return [np.load(file) for file in self.files]

    @property
    def output(self):
        (only,) = self.outputs
        return only

    @property
    def counters(self):
        """What the CUDA stand-in counted."""
        return json.loads(self.files[0].with_name("counters.json").read_text())

    @property
    def collective_kinds(self):
        return {collective["kind"] for collective in self.report["collectives"]}


class Program:
    """IR compiled into a new folder under `parent`, where a failing test leaves it to be read."""

    def __init__(self, parent, ir, mesh=None, target=CPU, flags=()):
        self.target = target
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        self.bundle = self.folder / "program.sfb"
        source, report = self.folder / "program.mlir", self.folder / "report.json"
        source.write_text(ir)
        self.arguments = [source, *flags]
        if mesh:
            self.arguments += ["--mesh", ",".join(f"{axis}={n}" for axis, n in mesh.items())]
        self.compile(target.name, self.bundle, "--report", report)
        self.report = json.loads(report.read_text())
        for architecture in target.architectures_to_assemble:
            bundle = self.bundle
            if target.name != f"cuda:{architecture}":
                bundle = self.folder / f"{architecture}.sfb"
                self.compile(f"cuda:{architecture}", bundle)
            assert_assembles_without_spills(bundle, architecture)

    def compile(self, target, bundle, *options):
        arguments = [*self.arguments, "--target", target, "-o", bundle, *options]
        invoke("suffuse-compile", *arguments, environment=self.target.environment)

    def print_after(self, phase):
        return attempt("suffuse-opt", self.arguments[0], f"--suffuse-pipeline=until={phase}").stdout

    def run(self, inputs=None, weights=None, results=1, environment=None, **options):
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
            arguments += [f"--{option.replace('_', '-')}", *([] if value is True else [value])]
        for file in files:
            arguments += ["-o", file]
        counters = {"SUFFUSE_STAND_IN_COUNTERS": str(folder / "counters.json")}
        environment = self.target.environment | counters | (environment or {})
        process = invoke("suffuse-run", *arguments, environment=environment)

        report = json.loads((folder / "report.json").read_text())
        # Every run of every test holds the report to what the communicator counted.
        assert report["bytes_sent"] == report["measured"]["bytes_sent"]
        return Run(files, report, process.stderr)
