#!/usr/bin/env python3
"""A pack's `run`. It unpacks Suffuse, and starts the checks or, after `--`, a command there."""

import os
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path


def main():
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        for file in Path(__file__).parent.glob("*.tar.xz"):
            with tarfile.open(file) as archive:
                archive.extractall(tree, filter="data")
        (module,) = tree.glob("python/suffuse/_runtime.*.so")
        if module.name != "_runtime" + sysconfig.get_config_var("EXT_SUFFIX"):
            sys.exit(
                f"error: this pack is for {module.suffixes[0][1:]}, not Python {sys.version}; "
                "write it with scripts/check-gpu --pack DIR --python PATH"
            )
        folders = {"PYTHONPATH": "python", "LD_LIBRARY_PATH": "lib", "PATH": "build/bin"}
        for name, folder in folders.items():
            os.environ[name] = ":".join(filter(None, [str(tree / folder), os.environ.get(name)]))
        if sys.argv[1:2] == ["--"]:
            return subprocess.call(sys.argv[2:], cwd=tree)
        return subprocess.call([sys.executable, tree / "test/gpu-check-pack/run.py", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
