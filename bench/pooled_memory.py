#!/usr/bin/env python3
"""What a rank needs of a large model's memory, counted for full-size ones and measured for one.

The counts are the compiler's, for GPUs. For the measurement a transformer of 2 GB in bf16 loads
from its checkpoint and runs once, in one process and then in four: with suffuse-run under mpirun,
and with `parallelize` under torchrun. The kernel counts each process's peak, loading included.
Python holds PyTorch and the compiler in every process, which a model of next to no size measures.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

import suffuse
from resident_memory import BIN, as_measured
from workloads import DiT

PROCESSES, MAX_SHARE, MAX_WORK = 4, 0.4, 1.1
WIDTH, HEADS, DEPTH, TOKENS = 2048, 16, 14, 256
TINY_WIDTH = 32
# A model, its ranks, the options, and the most bytes that a rank may need.
COUNTED: list[tuple[str, int, dict[str, Any], float]] = [
    ("flux", 4, {}, float("inf")),
    ("flux", 4, {"memory_limit": "8 GiB"}, 8 * 2**30),
    ("flux", 1, {"quantize": "int8"}, 14e9),
    ("flux", 4, {"memory_limit": "4 GiB", "quantize": "int8"}, 4 * 2**30),
    ("wan", 8, {}, float("inf")),
    ("wan", 8, {"memory_limit": "6 GiB"}, 6 * 2**30),
]


def count() -> bool:
    # Only now, since the measured processes have no use for diffusers.
    from large_models import compile_for_gpus

    print("| model | ranks | options | memory, GiB | work over a share | sent, GB |")
    print("|---|---|---|---|---|---|")
    totals, holds = {}, True
    for name, ranks, options, most in COUNTED:
        if name not in totals:
            (totals[name],) = compile_for_gpus(name, 1).report()["flops"]
        report = compile_for_gpus(name, ranks, **options).report()
        peak, work = max(report["peak_bytes"]), max(report["flops"]) * ranks / totals[name]
        shown = ", ".join(f'`{key}="{value}"`' for key, value in options.items())
        figures = f"{peak / 2**30:.2f} | {work:.2f} | {max(report['bytes_sent']) / 1e9:.1f}"
        print(f"| {name.title()} | {ranks} | {shown} | {figures} |", flush=True)
        holds &= peak <= most and work <= MAX_WORK
    return holds


def make_model(width: int = WIDTH) -> DiT:
    with torch.device("meta"):
        return DiT(width, HEADS, DEPTH).bfloat16()


def make_inputs() -> dict[str, torch.Tensor]:
    x = torch.randn(1, TOKENS, 64, generator=torch.manual_seed(0))
    return {"x": x.bfloat16(), "t": torch.tensor([0.3]).bfloat16()}


def find_limit(width: int, processes: int) -> int | None:
    weights = sum(weight.nbytes for weight in make_model().parameters())
    return int(1.1 * weights / processes) if processes > 1 and width == WIDTH else None


def write_files(folder: Path) -> None:
    def make(like: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(like, device="cpu").uniform_(-1, 1).mul_(like.shape[-1] ** -0.5)

    torch.manual_seed(0)
    for width in WIDTH, TINY_WIDTH:
        weights = {key: make(x) for key, x in make_model(width).state_dict().items()}
        save_file(weights, folder / f"{width}.safetensors")
    for name, x in make_inputs().items():
        np.save(folder / f"{name}.npy", x.float().numpy())
    program = suffuse.compile(make_model(), tuple(make_inputs().values()), mesh={"x": 1})
    (folder / "model.mlir").write_text(program.ir())


@torch.no_grad()
def run(folder: Path, width: int) -> None:
    model = suffuse.parallelize(
        make_model(width),
        checkpoint=folder / f"{width}.safetensors",
        memory_limit=find_limit(width, suffuse.job.size()),
        threads=1,
    )
    result = model(*make_inputs().values())
    if suffuse.job.rank() == 0:
        np.save(folder / "result.npy", result.float().numpy())
    os.write(1, b"%d\n" % (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024))


def find_peak(command: list[Any], folder: Path) -> tuple[int, Any]:
    """That of the largest process, and the result."""
    printed = subprocess.check_output(command, env=os.environ | {"SUFFUSE_CACHE_SIZE": "0"})
    return max(map(int, printed.split())), np.load(folder / "result.npy")


def measure_python(folder: Path, processes: int, width: int = WIDTH) -> tuple[int, Any]:
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"]
    script = [__file__, "--folder", folder, "--width", str(width)]
    return find_peak([sys.executable, *launcher * (processes > 1), *script], folder)


def measure_tool(folder: Path, processes: int) -> tuple[int, Any]:
    bundle, options = folder / "model.sfb", []
    if limit := find_limit(WIDTH, processes):
        options = ["--mesh", f"x={processes}", "--auto-layout", "--memory-limit", str(limit)]
    subprocess.run(
        [BIN / "suffuse-compile", folder / "model.mlir", *options, "-o", bundle], check=True
    )
    command = [BIN / "suffuse-run", bundle, "--weights", folder / f"{WIDTH}.safetensors"]
    command += [f"--input={name}={folder}/{name}.npy" for name in make_inputs()]
    command += ["--threads", "1", "-o", folder / "result.npy"]
    return find_peak(as_measured(command, processes), folder)


def measure() -> bool:
    counts = 1, PROCESSES
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run([sys.executable, __file__, "--folder", name], check=True)
        tool, python = ([how(folder, n) for n in counts] for how in (measure_tool, measure_python))
        empty = [measure_python(folder, count, TINY_WIDTH)[0] for count in counts]
    want = tool[0][1]
    if not all(np.linalg.norm(x - want) <= 0.02 * np.linalg.norm(want) for _, x in tool + python):
        sys.exit("the results disagree")
    rises = [peak - base for (peak, _), base in zip(python, empty, strict=True)]
    rows = {
        "`suffuse-run`, the whole process": ([peak for peak, _ in tool], MAX_SHARE),
        "`parallelize`, above a tiny model's": (rises, MAX_SHARE),
        "`parallelize`, the whole process": ([peak for peak, _ in python], 1),
    }
    print(f"| peak of | one process | the largest of {PROCESSES} | share |\n|---|---|---|---|")
    for label, ((one, part), _) in rows.items():
        print(f"| {label} | {one / 1e6:,.0f} MB | {part / 1e6:,.0f} MB | {part / one:.2f} |")
    return all(part <= most * one for (one, part), most in rows.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["counted", "measured"])
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--width", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.width:
        return run(arguments.folder, arguments.width)
    if arguments.folder:
        return write_files(arguments.folder)
    # A child's peak starts from its parent's, which counting would raise.
    parts = {"measured": measure, "counted": count}
    missed = [name for name, part in parts.items() if arguments.only in (None, name) and not part()]
    if missed:
        sys.exit("missed: " + ", ".join(missed))


if __name__ == "__main__":
    main()
