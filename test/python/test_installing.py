"""The installed tree: its tools, its libraries and its plugin."""

import re
import subprocess

import pytest

from harness.tools import BIN, ROOT
from suffuse import _compiler, _runtime


def call(*command):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_the_examples_build_against_it(tmp_path):
    prefix, build = tmp_path / "a préfix", tmp_path / "build"
    if not (BIN.parent / "cmake_install.cmake").exists():
        pytest.skip("the tools come without their build tree")
    call("cmake", "--install", BIN.parent, "--prefix", tmp_path / "staged")
    (tmp_path / "staged").rename(prefix)
    for tool in "suffuse-opt", "suffuse-compile", "suffuse-run":
        assert re.fullmatch(rf"{tool} \d+\.\d+\.\d+\n", call(prefix / "bin" / tool, "--version"))
        assert f"  {tool} " in call(prefix / "bin" / tool, "--help").partition("Example")[2]

    cache = (BIN.parent / "CMakeCache.txt").read_text()
    compilers = re.findall(r"^(CMAKE_(?:C|CXX)_(?:COMPILER|FLAGS)):\w+(=.*)$", cache, re.MULTILINE)
    options = [f"-D{name}{value}" for name, value in compilers]
    source = ROOT / "examples/embed"
    call("cmake", "-GNinja", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", *options)
    call("cmake", "--build", build)
    assert call(build / "embed-cpp") == call(build / "embed-c") == "55\n"
    (runtime,) = prefix.glob("lib*/libsuffuse-runtime.so")
    assert "LLVM" not in call("ldd", runtime) + call("ldd", prefix / "bin/suffuse-run")
    assert_shares_only_type_identifiers(*prefix.glob("lib*/libsuffuse-compiler.so"))


def test_the_python_module_keeps_its_llvm_to_itself():
    assert_shares_only_type_identifiers(_compiler.__file__)
    assert not re.search("LLVM|MLIR", call("ldd", _runtime.__file__))


def assert_shares_only_type_identifiers(library):
    symbols = call("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    foreign = [name for name in symbols if re.match(r"_Z[A-Z]*(4llvm|3lld|4mlir)", name)]
    assert any("OpTrait" in name for name in foreign)
    assert [name for name in foreign if "TypeIDResolver" not in name] == []
