"""Writes a folder that checks and times the CUDA back end on another machine."""

import argparse
import json
import platform
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
sys.path.append(str(ROOT / "bench"))

from cases import AFFINE, CASES, NOISE, list_trials  # noqa: E402

import suffuse  # noqa: E402
from models import FlowLoop, SampledFlowLoop  # noqa: E402

MAX_BYTES = 55_000_000
# What any Linux that runs PyTorch has.
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|dl|gcc_s|m|mvec|pthread|rt|stdc\+\+))\.so")
# The order in which they run. The probes are quick, and a failure there explains others.
PROBES = ["cubin", "tensors", "expandable", "nccl", "noise"]


def add_bundles(folder, case, trial, targets):
    module, inputs = trial.build("meta")
    if isinstance(module, FlowLoop):
        module = SampledFlowLoop(module.network).eval()
    for ranks in trial.ranks:
        options = trial.options | {"mesh": {"h": ranks}}
        options["layouts"] = [trial.layout, *[None] * (len(inputs) - 1)]
        for name, target in targets.items():
            bundle = folder / f"{case}-{trial.name}-{ranks}-{name}.sfb"
            suffuse.compile(module, inputs, target=target, **options).save(bundle)
            # The weights come from a seed.
            bundle.with_suffix(".safetensors").unlink()


def add_runtime(folder, native):
    """The package without its compiler. Compressed, since oneDNN alone takes 40 MB."""
    package = Path(suffuse.__file__).parent
    listing = subprocess.check_output(["ldd", native], text=True)
    with tarfile.open(folder / "runtime.tar.gz", "w:gz", compresslevel=1) as archive:
        for file in package.rglob("*.py"):
            archive.add(file, file.relative_to(package.parent))
        archive.add(native.resolve(), f"suffuse/{native.name}")
        for name, path in re.findall(r"(\S+) => (/.*) \(", listing):
            if not SYSTEM_LIBRARY.match(Path(name).name):
                archive.add(Path(path).resolve(), name)


def add_scripts(folder):
    for name in ("cases", "models", "probes", "trials", "worker"):
        shutil.copy(HERE / f"{name}.py", folder)
    shutil.copy(ROOT / "bench" / "workloads.py", folder)
    shutil.copy(HERE / "run.py", folder / "run")


def clear(folder):
    """Makes an empty folder, and deletes nothing but an earlier pack."""
    if (folder / "pack.json").exists():
        shutil.rmtree(folder)
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        sys.exit(f"error: {folder} exists, and is neither empty nor a pack")
    (folder / "bundles").mkdir(parents=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--small", action="store_true", help="sizes that suit the stand-in")
    parser.add_argument("--architectures", type=int, nargs="+", default=[80, 90, 100])
    native = Path(suffuse._runtime.__file__)
    parser.add_argument("--native", type=Path, default=native, help="the runtime's Python module")
    arguments = parser.parse_args()
    folder = arguments.folder
    clear(folder)
    trials = {case: list_trials(case, arguments.small) for case in CASES}
    settings = {
        "architectures": arguments.architectures,
        "is_small": arguments.small,
        "python": re.search(r"cpython-\d+", arguments.native.name)[0],
        "cases": [*PROBES, *CASES],
        "timed": [case for case in CASES if any(trial.is_timed for trial in trials[case])],
    }
    (folder / "pack.json").write_text(json.dumps(settings))
    (folder / ".gitignore").write_text("*\n")
    targets = {f"sm_{number}": f"cuda:sm_{number}" for number in arguments.architectures}
    for case in CASES:
        for trial in trials[case]:
            add_bundles(folder / "bundles", case, trial, targets)
    add_bundles(folder / "bundles", "probes", AFFINE, targets)
    baseline = "cpu:x86-64-v3" if platform.machine() == "x86_64" else "cpu"
    add_bundles(folder / "bundles", "probes", NOISE, targets | {"cpu": baseline})
    add_runtime(folder, arguments.native)
    # Last, so that an unfinished pack cannot be run.
    add_scripts(folder)
    size = sum(file.stat().st_size for file in folder.rglob("*"))
    if size >= MAX_BYTES:
        sys.exit(f"error: the pack takes {size} bytes, and should take fewer than {MAX_BYTES}")
    print(f"{folder}: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
