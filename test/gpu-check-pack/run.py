#!/usr/bin/env python3
"""Compares every result of this pack's bundles, and times the benchmarks beside PyTorch.

Needs the NVIDIA driver, the CUDA libraries and PyTorch. It does not even need NumPy.
"""

import argparse
import ast
import copy
import hashlib
import importlib.util
import json
import os
import statistics
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch

from model import Denoiser
from workloads import GuidedFlowStep, NormChain

PACK = Path(__file__).resolve().parent
SETTINGS = json.loads((PACK / "pack.json").read_text())
NPY_MAGIC = b"\x93NUMPY\x01\x00"
NPY_TYPES = {"<f4": torch.float32, "<f2": torch.float16}
WARM_UP_CALLS, TIMED_CALLS = 5, 20
TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class CheckError(Exception):
    pass


def make_norm_chain(shape):
    tokens = {name: torch.randn(shape) for name in ("x", "branch")}
    rows = {name: torch.randn(1, 1, shape[-1]) for name in ("gate", "scale", "shift")}
    return NormChain(shape[-1]), tokens | rows


def make_flow_step(shape):
    videos = {name: torch.randn(shape) for name in ("x", "uncond", "cond")}
    sigma = torch.linspace(0.9, 0.3, shape[0])
    return GuidedFlowStep(), videos | {"sigma": sigma, "after": sigma - 0.05}


def make_denoiser(shape):
    return Denoiser(), {"x": torch.randn(shape), "t": torch.tensor([1.0])}


# Each returns a module and its inputs.
BENCHMARKS = {"norm_chain": make_norm_chain, "flow_step": make_flow_step, "denoiser": make_denoiser}


def to_bytes(tensor):
    data = bytearray(tensor.nbytes)
    torch.frombuffer(data, dtype=tensor.dtype).copy_(tensor.flatten())
    return data


def write_npy(path, tensor):
    (descr,) = (name for name, dtype in NPY_TYPES.items() if dtype == tensor.dtype)
    header = f"{ {'descr': descr, 'fortran_order': False, 'shape': tuple(tensor.shape)} }\n"
    path.write_bytes(
        NPY_MAGIC + struct.pack("<H", len(header)) + header.encode() + to_bytes(tensor)
    )


def read_npy(path):
    data = path.read_bytes().removeprefix(NPY_MAGIC)
    end = 2 + struct.unpack_from("<H", data)[0]
    header = ast.literal_eval(data[2:end].decode())
    values = torch.frombuffer(bytearray(data[end:]), dtype=NPY_TYPES[header["descr"]])
    return values.reshape(header["shape"])


def find_wheel_libraries():
    """The folders of cuBLASLt, cuDNN and NCCL that came with PyTorch."""
    wheels = importlib.util.find_spec("nvidia")
    roots = wheels.submodule_search_locations if wheels else []
    return [folder for root in roots for folder in sorted(Path(root).glob("*/lib"))]


def choose_architecture():
    gpus = range(torch.cuda.device_count())
    oldest = min((10 * a + b for a, b in map(torch.cuda.get_device_capability, gpus)), default=0)
    choices = SETTINGS["architectures"]
    return max((choice for choice in choices if choice <= oldest), default=min(choices))


class Runtime:
    """suffuse-run, unpacked into `folder`."""

    def __init__(self, folder):
        self.folder = folder
        subprocess.run(["tar", "-xzf", PACK / "runtime.tar.gz", "-C", folder], check=True)
        paths = [folder, os.environ.get("LD_LIBRARY_PATH"), *find_wheel_libraries()]
        self.environment = os.environ | {"LD_LIBRARY_PATH": ":".join(map(str, filter(None, paths)))}
        try:
            self.invoke("--version")
        except CheckError:
            # This library asks the most of glibc, and the system's own may do.
            (folder / "libstdc++.so.6").unlink()
            self.invoke("--version")

    def invoke(self, *arguments):
        command = [str(word) for word in (self.folder / "suffuse-run", *arguments)]
        try:
            process = subprocess.run(
                command,
                capture_output=True,
                text=True,
                env=self.environment,
                timeout=600,
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            raise CheckError(f"no answer in {error.timeout} s") from error
        if process.returncode:
            raise CheckError(process.stderr.strip() or f"exit status {process.returncode}")


class Case:
    def __init__(self, runtime, name):
        self.runtime, self.name = runtime, name
        self.folder = PACK / "cases" / name
        self.contents = torch.load(self.folder / "case.pt", weights_only=True)
        self.inputs = self.contents.get("inputs", {})
        self.expected = self.contents.get("expected")
        self.results = None

    def run(self, ranks, calls, *options):
        """Keeps the last call's results, and returns what was measured."""
        scratch = self.runtime.folder
        files = [scratch / f"result{i}.npy" for i in range(len(self.expected or [None]))]
        arguments = [self.folder / f"{ranks}-sm_{choose_architecture()}.sfb", *options]
        arguments += ["--seed", SETTINGS["seed"], "--repeat", calls, "--timeout", 120]
        arguments += ["--report", scratch / "report.json"]
        if self.contents.get("weights"):
            arguments += ["--weights", self.folder / "weights.safetensors"]
        if "steps" in self.contents:
            arguments += ["--steps", self.contents["steps"]]
        for name, tensor in self.inputs.items():
            write_npy(scratch / f"{name}.npy", tensor)
            arguments += ["--input", f"{name}={scratch / name}.npy"]
        self.runtime.invoke(*arguments, *(word for file in files for word in ("-o", file)))
        self.results = [read_npy(file) for file in files]
        report = json.loads((scratch / "report.json").read_text())
        if report["bytes_sent"] != report["measured"]["bytes_sent"]:
            raise CheckError("the ranks sent other bytes than the report says")
        return report["measured"]

    def compare(self):
        """Returns how close the results are, or raises if that is not close enough."""
        if self.expected is None:
            if hashlib.sha256(to_bytes(self.results[0])).hexdigest() != self.contents["sha256"]:
                raise CheckError("the bits differ from the CPU's")
            return "the same bits as on the CPU"
        errors = []
        for index, (got, want) in enumerate(zip(self.results, self.expected, strict=True)):
            if got.shape != want.shape:
                raise CheckError(f"result {index} has the shape {list(got.shape)}")
            errors.append(float((got.double() - want).abs().max() / want.abs().max()))
            if not errors[-1] <= self.contents["tolerance"]:
                raise CheckError(f"result {index} is off by {errors[-1]:.1e} of its largest value")
        return f"within {max(errors):.1e}"

    def check(self):
        """Runs on every mesh, and returns whether all agree with what is expected."""
        layouts = [(ranks, []) for ranks in SETTINGS["ranks"]]
        if torch.cuda.device_count() > 1:
            layouts.append((max(SETTINGS["ranks"]), ["--devices", "0"]))
        has_passed = True
        for ranks, options in layouts:
            title = " ".join([f"{self.name}, {ranks} rank(s)", *options])
            try:
                # By the second call, even a loop's last step is a graph.
                self.run(ranks, 2, *options)
                print(f"ok      {title}: {self.compare()}", flush=True)
            except CheckError as error:
                print(f"FAILED  {title}: {error}", flush=True)
                has_passed = False
        return has_passed


class Benchmark(Case):
    """Too large to store: its inputs come from a seed, and PyTorch works out its results here."""

    def __init__(self, runtime, name, noise):
        super().__init__(runtime, name)
        torch.manual_seed(0)
        self.module, self.inputs = BENCHMARKS[name](self.contents["shape"])
        self.module.to(TORCH_DEVICE).load_state_dict(self.contents["weights"])
        wide = {key: x.to(TORCH_DEVICE, torch.float64) for key, x in self.inputs.items()}
        with mock.patch("torch.randn_like", noise.to):
            results = copy.deepcopy(self.module).double()(**wide)
        self.expected = [x.cpu() for x in (results if isinstance(results, tuple) else [results])]

    def time(self):
        """Prints the times on one GPU, and returns whether there were any."""
        if self.run(1, 1)["device_seconds"] == [None]:
            return False
        seconds = self.run(1, WARM_UP_CALLS + TIMED_CALLS)["device_seconds"][WARM_UP_CALLS:]
        ours = statistics.median(seconds)
        print(f"{self.name}, f32 {list(self.contents['shape'])}")
        print(f"  {'Suffuse':<32}{ours * 1e3:9.3f} ms")
        if TORCH_DEVICE != "cuda":
            print("  PyTorch sees no GPU, and was not timed")
            return True
        inputs = {name: x.to(TORCH_DEVICE) for name, x in self.inputs.items()}
        modules = {"": self.module}
        if self.name == "denoiser":
            last = copy.deepcopy(self.module).to(memory_format=torch.channels_last)
            modules[", channels-last"] = last
        for suffix, module in modules.items():
            for title, peer in (("eager", module), ("torch.compile", torch.compile(module))):
                try:
                    theirs = time_torch(peer, inputs)
                    outcome = f"{theirs * 1e3:9.3f} ms, {theirs / ours:.2f} times Suffuse's"
                except RuntimeError as error:  # torch.compile needs a C compiler, for one
                    outcome = f"not timed: {str(error).strip().splitlines()[0]}"
                print(f"  {title + suffix:<32}{outcome}", flush=True)
        return True


def time_torch(function, inputs):
    """The median seconds of a call. Calls are queued together, which hides Python's share."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(WARM_UP_CALLS + TIMED_CALLS + 1)]
    for event in events:
        function(**inputs)
        event.record()
    events[-1].synchronize()
    timed = range(WARM_UP_CALLS, WARM_UP_CALLS + TIMED_CALLS)
    return statistics.median(events[i].elapsed_time(events[i + 1]) for i in timed) / 1e3


def check_and_time(runtime):
    gpus = [torch.cuda.get_device_name(gpu) for gpu in range(torch.cuda.device_count())]
    print(f"PyTorch {torch.__version__} sees: {', '.join(gpus) or 'no GPU'}")
    print(f"Using the bundles for sm_{choose_architecture()}")
    # Whatever stops this would stop every other case too.
    noise = Case(runtime, "noise")
    noise.run(1, 1)

    names = sorted(folder.name for folder in (PACK / "cases").iterdir())
    cases = [Case(runtime, name) for name in names if name not in BENCHMARKS]
    benchmarks = [Benchmark(runtime, name, noise.results[0]) for name in BENCHMARKS]
    failed = [case.name for case in cases + benchmarks if not case.check()]

    # The time of a wrong answer means nothing.
    timed = [case for case in benchmarks if case.name not in failed and case.time()]
    if not timed and not failed:
        print("Timed nothing: this driver has no clock, so it is the stand-in and not a GPU.")
    if len(gpus) == 1:
        print("NCCL was not checked: it needs two GPUs.")
    if failed:
        raise CheckError(f"these cases failed: {', '.join(failed)}")
    print("All results agree.")


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    with tempfile.TemporaryDirectory() as folder:
        try:
            check_and_time(Runtime(Path(folder)))
        except CheckError as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
