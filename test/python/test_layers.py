"""Includes follow the direction of the phases."""

import re

from harness.tools import ROOT

# Each may include itself and those before it.
COMMON = [f"lib/{name}/" for name in ["Support", "Sharding", "Bundle", "Report"]]
COMPILER = [
    *COMMON,
    *(f"dialects/{name}/" for name in ["Graph", "Grad", "Sampler", "Dist", "Plan"]),
    *(f"lib/{name}/" for name in ["Expand", "Simplify", "Infer", "Collect", "Localise"]),
    *(f"lib/{name}/" for name in ["Order", "Fuse", "Plan", "Emit", "Compiler"]),
]
# What belongs to no phase.
SHARED = ["suffuse/", "dialects/Common.h", "lib/Passes.h", "lib/OpInterfaces.h"]
SHARED += ["mlir/", "llvm/", "lld/"]


def find_strays(folder, allowed):
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp")]
    assert files
    return [
        f"{path.relative_to(ROOT)} includes {header}"
        for path in files
        for header in re.findall(r'#include "(.*)"', path.read_text())
        if not header.startswith(tuple(allowed))
    ]


def test_no_phase_includes_a_later_one():
    for index, folder in enumerate(COMPILER):
        assert find_strays(folder, COMPILER[: index + 1] + SHARED) == []


def test_the_runtime_knows_only_the_bundle():
    allowed = ["suffuse/"]
    for folder in ["include/", *COMMON, "lib/Runtime/", "tools/suffuse-run/"]:
        allowed.append(folder)
        assert find_strays(folder, allowed) == []


def test_the_runtimes_folders_include_each_other_one_way():
    allowed = ["suffuse/", *COMMON]
    allowed += [str(path.relative_to(ROOT)) for path in (ROOT / "lib/Runtime").glob("*.h")]
    for name in ["Formats", "Comm", "Job", "Mpi", "Cpu", "Cuda"]:
        allowed.append(f"lib/Runtime/{name}/")
        assert find_strays(allowed[-1], allowed) == []
