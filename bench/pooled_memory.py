#!/usr/bin/env python3
"""What a rank needs of a large model's memory, counted for full-size ones and measured for one.

The counts are the compiler's, for GPUs. For the measurement a transformer of 2 GB in bf16 starts on
the meta device, loads from its checkpoint and runs once: in one process, and then under torchrun.
The kernel counts each process's peak, so loading, compiling and Python itself are included.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

import suffuse
from workloads import DiT

PROCESSES, MAX_SHARE, MAX_WORK = 4, 0.4, 1.1
WIDTH, HEADS, DEPTH, TOKENS = 2048, 16, 14, 256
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


def make_model() -> DiT:
    with torch.device("meta"):
        return DiT(WIDTH, HEADS, DEPTH).bfloat16()


def write_checkpoint(folder: Path) -> None:
    def make(like: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(like, device="cpu").uniform_(-1, 1).mul_(like.shape[-1] ** -0.5)

    torch.manual_seed(0)
    save_file(
        {k: make(x) for k, x in make_model().state_dict().items()}, folder / "model.safetensors"
    )


@torch.no_grad()
def run(folder: Path, limit: str | None) -> None:
    model = suffuse.parallelize(make_model(), checkpoint=folder, memory_limit=limit, threads=1)
    x = torch.randn(1, TOKENS, 64, generator=torch.manual_seed(0)).bfloat16()
    result = model(x, torch.tensor([0.3]).bfloat16())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    torch.save((peak, result), folder / f"{suffuse.job.rank()} of {suffuse.job.size()}.pt")


def measure() -> bool:
    weights = sum(weight.nbytes for weight in make_model().parameters())
    with tempfile.TemporaryDirectory() as name:
        script, folder = [__file__, "--folder", name], Path(name)
        launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={PROCESSES}"]
        limit = ["--limit", str(int(1.1 * weights / PROCESSES))]
        for words in [*script, "--write"], script, [*launcher, *script, *limit]:
            environment = os.environ | {"SUFFUSE_CACHE_SIZE": "0"}
            subprocess.run([sys.executable, *words], check=True, env=environment)
        whole, want = torch.load(folder / "0 of 1.pt")
        parts = [torch.load(folder / f"{rank} of {PROCESSES}.pt") for rank in range(PROCESSES)]
    if not all((got - want).float().norm() <= 0.02 * want.float().norm() for _, got in parts):
        sys.exit("the processes disagree with one")
    largest = max(peak for peak, _ in parts)
    print(f"weights            {weights / 1e6:6.0f} MB")
    print(f"one process        {whole / 1e6:6.0f} MB")
    print(f"largest of {PROCESSES}       {largest / 1e6:6.0f} MB")
    print(f"share              {largest / whole:6.3f} (at most {MAX_SHARE})")
    return bool(largest <= MAX_SHARE * whole)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["counted", "measured"])
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--write", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--limit", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.write:
        return write_checkpoint(arguments.folder)
    if arguments.folder:
        return run(arguments.folder, arguments.limit)
    # A child's peak starts from its parent's, which counting would raise.
    parts = {"measured": measure, "counted": count}
    missed = [name for name, part in parts.items() if arguments.only in (None, name) and not part()]
    if missed:
        sys.exit("missed: " + ", ".join(missed))


if __name__ == "__main__":
    main()
