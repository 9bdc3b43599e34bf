"""Files as people have them give the result of clean ones, or a message that names the cause."""

import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from harness.graph import Graph
from harness.tools import Program, attempt

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


class Product:
    """x @ w on two ranks, with values that every float type holds exactly."""

    def __init__(self, parent):
        g = Graph(h=2)
        ir = g.ir(g.matmul(g.input((5, 3), "h ."), g.weight((3, 4))))
        self.bundle = Program(parent, ir).bundle
        self.x = np.arange(15, dtype=np.float32).reshape(5, 3)
        self.w = torch.arange(12.0).reshape(3, 4) / 4
        folder = parent / "mes données"
        folder.mkdir()
        self.input, self.weights = folder / "entrée 1.npy", folder / "poids à jour.safetensors"
        self.result = folder / "résultat 1.npy"
        np.save(self.input, self.x)
        save_file({"w0": self.w}, self.weights)

    def run(self):
        files = ["--input", f"in0={self.input}", "--weights", self.weights, "-o", self.result]
        return attempt("suffuse-run", self.bundle, *files)

    def assert_right(self):
        assert self.run().stderr == ""
        np.testing.assert_array_equal(np.load(self.result), self.x @ self.w.numpy(), strict=True)


@pytest.fixture
def product(tmp_path):
    return Product(tmp_path)


def test_npy_in_every_version_order_and_width(product):
    for version in (1, 2, 3):
        for order in "CF":
            for dtype in ("<f4", ">f4", "<f8", ">f8"):
                with product.input.open("wb") as file:
                    array = product.x.astype(dtype, order=order)
                    np.lib.format.write_array(file, array, (version, 0))
                product.assert_right()


def test_weights_with_metadata_extra_tensors_and_another_type(product):
    extra = {"step": torch.tensor([7], dtype=torch.uint8), "é": torch.ones(2, dtype=torch.int16)}
    for dtype in (torch.float64, torch.float16, torch.bfloat16):
        save_file({"w0": product.w.to(dtype), **extra}, product.weights, {"format": "pt"})
        product.assert_right()


@pytest.mark.parametrize("role", ["input", "weights"])
def test_what_stands_in_place_of_a_file_is_named(product, role):
    path = getattr(product, role)
    for write, cause in [
        (lambda: path.write_text(LFS_POINTER), "Git LFS pointer"),
        (lambda: path.write_bytes(pickle.dumps(product.x)), "pickle"),
        (lambda: torch.save({"w0": product.w}, path), "zip archive"),
    ]:
        write()
        process = product.run()
        assert process.returncode == 1
        assert str(path) in process.stderr
        assert cause in process.stderr
    assert not product.result.exists()


def test_a_run_that_cannot_fit_is_refused_with_the_sizes(tmp_path):
    huge = "tensor<1048576x1048576xf64>"
    ir = f"""func.func @main() -> {huge} {{
      %y = arith.constant dense<1.0> : {huge}
      return %y : {huge}
    }}"""
    process = attempt("suffuse-run", Program(tmp_path, ir).bundle)
    assert process.returncode == 1
    assert "8192.0 GiB of inputs and outputs), and this host has" in process.stderr
