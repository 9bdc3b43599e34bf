"""Writes a folder that checks and times the CUDA back end on a machine that cannot build it."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from trimming import link_trimmed

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SOURCES = ["bench", "examples", "pyproject.toml", "python/suffuse", "test/bundles", "test/python"]
SOURCES += [HERE.relative_to(ROOT)]
MAX_BYTES = 55_000_000
MARK = "# A check pack of Suffuse.\n*\n"
# What any Linux that runs PyTorch has.
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|dl|gcc_s|m|mvec|pthread|rt|stdc\+\+))\.so")


def list_libraries(binaries):
    """Those that they name themselves."""
    headers = subprocess.check_output(["readelf", "--dynamic", *binaries], text=True)
    listing = subprocess.check_output(["ldd", *binaries], text=True)
    found = dict(re.findall(r"(\S+) => (/.*) \(", listing))
    names = re.findall(r"\(NEEDED\).*\[(.*)\]", headers)
    return {name: Path(found[name]) for name in names if not SYSTEM_LIBRARY.match(name)}


def list_binaries(build):
    return sorted(build.glob("python/_*.so")), sorted(build.glob("bin/suffuse-*"))


def compress(tree, archive):
    subprocess.run(["tar", "-I", "xz -T0 -2", "-cf", archive, "-C", tree, "."], check=True)


def add_libraries(folder, build):
    modules, tools = list_binaries(build)
    binaries = modules + tools
    with tempfile.TemporaryDirectory() as scratch:
        lib = Path(scratch, "lib")
        lib.mkdir()
        wanted = list_libraries(binaries)
        llvm, mlir = sorted(name for name in wanted if name.startswith(("libLLVM", "libMLIR")))
        link_trimmed(binaries, [wanted.pop(llvm), wanted.pop(mlir)], lib / llvm)
        (lib / mlir).symlink_to(llvm)
        wanted |= list_libraries([lib / llvm])
        while wanted:
            name, file = wanted.popitem()
            if not (lib / name).exists():
                shutil.copy(file, lib / name)
                wanted |= list_libraries([file])
        compress(scratch, folder / "libraries.tar.xz")


def add_suffuse(folder, build):
    """Laid out as the repository is, so that its tests run there too."""
    modules, tools = list_binaries(build)
    with tempfile.TemporaryDirectory() as scratch:
        listing = ["git", "ls-files", "-zco", "--exclude-standard", *SOURCES]
        files = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")[:-1]
        copies = {ROOT / file: file for file in files if (ROOT / file).exists()}
        copies |= {module: f"python/suffuse/{module.name}" for module in modules}
        copies |= {tool: f"build/bin/{tool.name}" for tool in tools}
        for file, name in copies.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, Path(scratch, name))
        # By this PyTorch finds the backend.
        (metadata,) = ROOT.glob(".venv/lib/python*/site-packages/suffuse-*.dist-info")
        shutil.copytree(metadata, Path(scratch, "python", metadata.name))
        compress(scratch, folder / "suffuse.tar.xz")


def clear(folder):
    """Makes an empty folder, and deletes nothing but an earlier pack."""
    if (folder / ".gitignore").is_file() and (folder / ".gitignore").read_text() == MARK:
        shutil.rmtree(folder)
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        sys.exit(f"error: {folder} exists, and is neither empty nor a pack")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".gitignore").write_text(MARK)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    arguments = parser.parse_args()
    folder = arguments.folder
    clear(folder)
    add_libraries(folder, arguments.build)
    add_suffuse(folder, arguments.build)
    # Last, so that an unfinished pack cannot be run.
    shutil.copy(HERE / "unpack.py", folder / "run")
    size = sum(file.stat().st_size for file in folder.iterdir())
    if size >= MAX_BYTES:
        sys.exit(f"error: the pack takes {size} bytes, and should take fewer than {MAX_BYTES}")
    print(f"{folder}: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
