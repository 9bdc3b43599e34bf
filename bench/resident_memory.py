#!/usr/bin/env python3
"""Peak resident memory of a rank on four processes, as a share of one process's.

The terrain denoiser reads a large field from a .npy file and writes one. The kernel counts each
process's peak, so mapped files and MPI's own memory are included.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE, BIN = ROOT / "examples" / "terrain", ROOT / "build" / "bin"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
PROCESSES, MAX_SHARE = 4, 0.35


def run_and_print_peak(command: list[str]) -> None:
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    # In one piece, since the processes share their output.
    os.write(1, b"%d\n" % (usage.ru_maxrss * 1024))
    sys.exit(os.waitstatus_to_exitcode(status))


def as_measured(command: list[Any], processes: int) -> list[Any]:
    """Each of the processes prints its peak."""
    launcher = [*MPIRUN, "-n", str(processes)] if processes > 1 else []
    return [*launcher, sys.executable, __file__, "--peak-of", *command]


def measure(folder: Path, ranks: int) -> list[int]:
    bundle = folder / f"{ranks}.sfb"
    source = folder / "denoiser.mlir"
    subprocess.run(
        [BIN / "suffuse-compile", source, "--mesh", f"h={ranks}", "-o", bundle], check=True
    )
    command: list[str | Path] = [BIN / "suffuse-run", bundle]
    command += ["--weights", EXAMPLE / "terrain.safetensors", "--threads", "1"]
    command += ["--input", f"x={folder}/x.npy", "--input", f"t={folder}/t.npy"]
    command += ["-o", folder / f"{ranks}.npy"]
    return [int(word) for word in subprocess.check_output(as_measured(command, ranks)).split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=[2880, 5760], metavar=("H", "W"))
    parser.add_argument("--peak-of", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peak_of:
        run_and_print_peak(arguments.peak_of)

    # Only now, since a child's peak starts from its parent's.
    import numpy as np

    sys.path.append(str(EXAMPLE))
    from write_ir import write_ir

    height, width = arguments.size
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "denoiser.mlir").write_text(write_ir(height, width, "denoiser"))
        field = np.random.default_rng(0).standard_normal((1, 1, height, width), np.float32)
        np.save(folder / "x.npy", field)
        np.save(folder / "t.npy", np.ones(1, np.float32))
        (whole,), parts = measure(folder, 1), measure(folder, PROCESSES)
        want, got = np.load(folder / "1.npy"), np.load(folder / f"{PROCESSES}.npy")
    if not np.abs(got - want).max() <= 1e-4 * np.abs(want).max():
        sys.exit("the processes disagree with one rank")
    share = max(parts) / whole
    print(f"one process        {whole / 1e6:6.0f} MB")
    print(f"largest of {PROCESSES}       {max(parts) / 1e6:6.0f} MB")
    print(f"share              {share:6.3f} (at most {MAX_SHARE})")
    if share > MAX_SHARE:
        sys.exit("missed")


if __name__ == "__main__":
    main()
