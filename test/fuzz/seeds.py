"""Writes valid inputs for one fuzzer to start from: seeds.py READER FOLDER."""

import io
import itertools
import re
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save

TESTS = Path(__file__).resolve().parents[1]


def bundle():
    return [path.read_bytes() for path in TESTS.glob("bundles/*/*.sfb")]


def ir():
    """The cases of the lit tests, without their comments."""
    for path in TESTS.rglob("*.mlir"):
        for case in path.read_text().split("// -----"):
            yield re.sub(r"(?m)^\s*//.*\n", "", case).encode()


def npy():
    for dtype, order, version in itertools.product(["<f4", ">f8", "?"], "CF", [1, 2, 3]):
        file = io.BytesIO()
        np.lib.format.write_array(file, np.ones((2, 3), dtype, order), (version, 0))
        yield file.getvalue()


def safetensors():
    types = ["f2", "f4", "f8", "u1", "i8", "?"]
    return [save({dtype: np.ones((2, 3), dtype) for dtype in types}, {"format": "pt"})]


def units():
    return [b"24 GiB", b"5us", b"1e2GB/s"]


if __name__ == "__main__":
    reader, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(globals()[reader]()):
        (folder / f"seed-{index}").write_bytes(seed)
