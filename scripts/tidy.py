"""Runs clang-tidy on the named files, but for those that have passed as they are.

A pass is remembered by a hash of all that decides it: clang-tidy and its settings, the file's
compile command, and each file that the build read for it. Paths count from the repository's root,
so that all checkouts share what is known.
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "suffuse" / "tidy"
TIDY = "clang-tidy-22"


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


def check(source: str, key: str) -> bool:
    stamp = PASSED / key
    if stamp.exists():
        return True
    command = [TIDY, "--quiet", "-p", str(BUILD), source]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout, result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main(names: list[str]) -> bool:
    PASSED.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([TIDY, "--version"], text=True)
    settings = version + (ROOT / ".clang-tidy").read_text()
    inputs, wanted = list_inputs(), {str(ROOT / name) for name in names}
    # Without the CUDA toolkit, some files are not built.
    keys: dict[str, str] = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        if (source := str(Path(entry["file"]).resolve())) in wanted:
            command = entry["command"]
            read = inputs[command.partition(" -o ")[2].split()[0]]
            facts = [keys.get(source, ""), settings, command, *sorted(map(digest, read))]
            text = "\n".join(facts).replace(str(ROOT), "")
            keys[source] = hashlib.sha256(text.encode()).hexdigest()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(check, keys, keys.values())))


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
