"""Follows a page of the manual from top to bottom, as a reader would in one folder.

| block | what is done with it |
|---|---|
| one that opens with a comment such as `# blur.py` | saved as that file, for a later command |
| python | run; a page's blocks are one script, `example.py` |
| sh, bash | run by bash; it must fail exactly if the next block shows an `error:` |
| text | its lines must be among those that the last block printed, in order; `…` is any text |
| cpp | compiled against the public headers |
| cmake | must be a part of examples/embed/CMakeLists.txt, which test_installing.py builds |
"""

import contextlib
import io
import itertools
import os
import re
import shlex
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from harness.launcher import PATIENCE
from harness.tools import BIN, ROOT
from write_ir import write_ir

FENCED = re.compile(r"^( *)(`{3,}|~{3,})([^\n]*)\n(.*?)^ *\2 *$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:#|//) (\w+\.(?:py|mlir))\n")
# The options of harness.launcher, for commands that do not spell them out.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
}
TORCHRUN_SETTINGS = {"PET_LOCAL_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


@dataclass
class Block:
    language: str
    text: str

    @property
    def file_name(self):
        found = FILE_NAME.match(self.text)
        return found and found[1]

    @property
    def is_shell(self):
        return self.language in ("sh", "bash")


def read_blocks(page):
    found = FENCED.findall(page)
    fences = re.findall(r"^[ >]*(?:```|~~~)", page, re.MULTILINE)
    assert len(fences) == 2 * len(found), "a fence is stray, or stands in a quotation"
    return [Block(language, textwrap.dedent(text)) for _, _, language, text in found]


def assert_shows(shown, printed):
    lines = iter(printed.splitlines())
    for line in filter(None, shown.splitlines()):
        pattern = ".*".join(map(re.escape, line.split("…")))
        is_there = any(re.fullmatch(pattern, each) for each in lines)
        assert is_there, f"not printed: {line}\n{printed}"


class Reader:
    """Stands in `folder`, which looks like a checkout whose terrain is a small field."""

    def __init__(self, folder):
        self.folder, self.names, self.script, self.printed = folder, {}, "", ""
        terrain = folder / "examples/terrain"
        terrain.mkdir(parents=True)
        for name in "terrain.safetensors", "write_ir.py":
            (terrain / name).symlink_to(ROOT / "examples/terrain" / name)
        (terrain / "terrain.mlir").write_text(write_ir(12, 8))
        (folder / "scripts").symlink_to(ROOT / "scripts")
        (folder / "build").mkdir()
        (folder / "build/bin").symlink_to(BIN)
        (folder / "build/test").symlink_to(BIN.parent / "test")

        (folder / "bin").mkdir()
        path = [folder / "bin", BIN, Path(sys.executable).parent, os.environ["PATH"]]
        self.environment = os.environ | MPI_SETTINGS | TORCHRUN_SETTINGS
        self.environment |= {
            "PATH": os.pathsep.join(map(str, path)),
            "SUFFUSE_BUILD_DIR": str(BIN.parent),
        }

    def add_command(self, name, script):
        path = self.folder / "bin" / name
        path.write_text(f"#!/usr/bin/env bash\n{script}\n")
        path.chmod(0o755)

    def follow(self, blocks):
        for at, (block, after) in enumerate(itertools.pairwise([*blocks, Block("", "")])):
            if name := block.file_name:
                is_used = any(each.is_shell and name in each.text for each in blocks[at:])
                assert is_used, f"no command uses {name}"
                (self.folder / name).write_text(block.text)
            elif block.is_shell:
                self.run_shell(block.text, fails=after.text.startswith("error:"))
            elif block.language == "python":
                self.run_python(block.text)
            elif block.language == "text":
                assert_shows(block.text, self.printed)
            elif block.language == "cpp":
                (self.folder / "example.cpp").write_text(block.text)
                headers = shlex.quote(str(ROOT / "include"))
                self.run_shell(f"c++ -std=c++20 -fsyntax-only -I {headers} example.cpp")
            elif block.language == "cmake":
                assert block.text in (ROOT / "examples/embed/CMakeLists.txt").read_text()
            else:
                raise AssertionError(f"nothing runs this {block.language} block:\n{block.text}")

    def run_python(self, text):
        # Messages name lines, which count from the page's first block.
        code = compile("\n" * self.script.count("\n") + text, "example.py", "exec")
        self.script += text
        with contextlib.chdir(self.folder), contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, self.names)
        self.printed = printed.getvalue()

    def run_shell(self, text, fails=False):
        process = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", text],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        self.printed = process.stdout + process.stderr
        assert (process.returncode != 0) == fails, f"{text}\n{self.printed}"
