"""Runs the .mlir tests. test/CMakeLists.txt passes the three folders that it needs."""

import os
from pathlib import Path

import lit.formats


def folder(name):
    if name not in lit_config.params:
        lit_config.fatal(f"give --param {name}=FOLDER, or run: ctest --test-dir build -R lit")
    return str(Path(lit_config.params[name]).resolve())


tests = Path(__file__).resolve().parent

config.name = "Suffuse"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["bundles", "cuda", "fuzz", "python", "unit"]
config.test_source_root = str(tests)
config.test_exec_root = folder("output")
config.substitutions.append(("%{root}", str(tests.parent)))
config.substitutions.append(("%{plugin}", str(Path(folder("tools")) / "libsuffuse-plugin.so")))
config.environment["PATH"] = os.pathsep.join(
    [folder("tools"), folder("llvm_tools"), config.environment["PATH"]]
)
if lit_config.params.get("sanitize"):
    config.available_features.add("sanitizer")
