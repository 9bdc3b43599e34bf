"""Runs clang-tidy on the named files, but for those that have passed as they are.

A pass is remembered by a hash of all that decides it: clang-tidy, its settings and this script, the
file's compile command, and each file that the build read for it. Paths count from the repository's
root, so that all checkouts share what is known.

Nearly all of a file's time goes to its headers, so the files of a folder are first checked as one
text. If that fails, by a finding or because their names clash, each half is checked likewise.
The price is that an unused using-declaration passes if a later file of the folder uses the name.
"""

import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "suffuse" / "tidy"
TIDY = "clang-tidy-22"


@dataclass(frozen=True)
class Unit:
    source: Path
    flags: str
    stamp: Path


@functools.cache
def digest(name: str) -> str:
    path = BUILD / name
    # The precompiled header holds its own path, and what it is made of is listed beside it.
    return "" if path.suffix == ".pch" else hashlib.sha256(path.read_bytes()).hexdigest()


def list_inputs() -> dict[str, list[str]]:
    """By object file, what the compiler read."""
    text = subprocess.check_output(["ninja", "-C", BUILD, "-t", "deps"], text=True)
    records = [record.splitlines() for record in text.split("\n\n") if record.strip()]
    return {lines[0].partition(":")[0]: [line.strip() for line in lines[1:]] for lines in records}


def list_units(wanted: set[Path]) -> list[Unit]:
    """Those that the build compiles: without the CUDA toolkit, it leaves some files out."""
    version = subprocess.check_output([TIDY, "--version"], text=True)
    settings = version + (ROOT / ".clang-tidy").read_text() + Path(__file__).read_text()
    inputs, units = list_inputs(), []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        if (source := Path(entry["file"]).resolve()) in wanted:
            command = entry["command"]
            start, _, rest = command.partition(" -o ")
            facts = [settings, command, *sorted(map(digest, inputs[rest.split()[0]]))]
            key = hashlib.sha256("\n".join(facts).replace(str(ROOT), "").encode()).hexdigest()
            units.append(Unit(source, start.partition(" ")[2], PASSED / key))
    return units


def run_tidy(source: str | Path, flags: str) -> subprocess.CompletedProcess[str]:
    command = [TIDY, "--quiet", str(source), "--", *shlex.split(flags)]
    return subprocess.run(command, cwd=BUILD, capture_output=True, text=True, check=False)


def check(units: list[Unit]) -> bool:
    if len(units) == 1:
        result = run_tidy(units[0].source, units[0].flags)
        if result.returncode != 0:
            print(result.stdout, result.stderr, flush=True)
            return False
    else:
        # They are joined and not included, since some checks look at the main file alone.
        with tempfile.NamedTemporaryFile(dir=BUILD, suffix=".cpp") as joined:
            Path(joined.name).write_bytes(b"".join(unit.source.read_bytes() for unit in units))
            result = run_tidy(joined.name, units[0].flags)
        if result.returncode != 0:
            middle = len(units) // 2
            return check(units[:middle]) & check(units[middle:])
    for unit in units:
        unit.stamp.touch()
    return True


def main(names: list[str]) -> bool:
    PASSED.mkdir(parents=True, exist_ok=True)
    groups = defaultdict(list)
    for unit in list_units({ROOT / name for name in names}):
        if not unit.stamp.exists():
            groups[unit.source.parent, unit.flags].append(unit)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(check, sorted(groups.values(), key=len, reverse=True))))


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
