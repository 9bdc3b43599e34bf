"""Files as people have them give the result of clean ones, or a message that names the cause."""

import json
import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from harness.graph import Graph
from harness.tools import Program, attempt, invoke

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


@pytest.mark.parametrize("stored", ["<f2", "<i2", ">u2", "u1", "i1"])
def test_npy_of_a_type_that_widens(product, stored):
    np.save(product.input, product.x.astype(stored))
    product.assert_right()


@pytest.mark.parametrize(
    ("dtype", "stored", "good", "bad"),
    [("f16", "f4", 65504, 65520), ("f32", "f8", -np.inf, 1e39), ("i64", "i4", -(2**31), None)],
)
def test_npy_values_must_fit(tmp_path, dtype, stored, good, bad):
    g = Graph(h=2)
    bundle = Program(tmp_path, g.ir(g.input((3,), "h", dtype).pinned("h"))).bundle
    files = ["--input", f"in0={tmp_path / 'x.npy'}", "-o", tmp_path / "y.npy"]
    np.save(tmp_path / "x.npy", np.array([1, 2, good], stored))
    invoke("suffuse-run", bundle, *files)
    assert np.load(tmp_path / "y.npy").tolist() == [1, 2, good]
    if bad:
        np.save(tmp_path / "x.npy", np.array([1, 2, bad], stored))
        assert f"is too large for {dtype}" in attempt("suffuse-run", bundle, *files).stderr


@pytest.mark.parametrize("name", ["field.nc", "field.npz", "field.PNG", "field.safetensors"])
def test_a_result_is_not_written_under_the_name_of_another_format(product, name):
    product.result = product.result.with_name(name)
    assert name in product.run().stderr
    assert not product.result.exists()


def test_missing_weights_come_with_the_unused_keys(product):
    save_file({"model.w0": product.w}, product.weights)
    assert "missing weight 'w0'; unused key 'model.w0'" in product.run().stderr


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


def test_ir_and_options_as_people_write_them(tmp_path):
    g = Graph(h=1, w=1)
    ir = g.ir(g.matmul(g.input((5, 3), "h w"), g.weight((3, 4))))
    source, bundle = tmp_path / "mon modèle.mlir", tmp_path / "mon modèle.sfb"

    def compile_text(text, mesh, link):
        source.write_bytes(text.encode())
        invoke("suffuse-compile", source, "-o", bundle, "--mesh", mesh, "--link", link)
        return bundle.read_bytes()

    clean = compile_text(ir, "h=2,w=2", "h=5us,100GB/s")
    windows = "\ufeff" + ir.replace("\n", "\r\n")
    assert compile_text(windows, "h = 2, w = 2", "h = 5 us, 100 GB/s") == clean

    assert "graph.matmul" in attempt("suffuse-opt", source).stdout

    source.write_text(ir, encoding="utf-16")
    assert "UTF-8" in attempt("suffuse-compile", source, "-o", bundle).stderr
    source.write_text(LFS_POINTER)
    assert "Git LFS pointer" in attempt("suffuse-compile", source, "-o", bundle).stderr


def test_names_stay_text(compile_ir, tmp_path):
    name = 'é "{}" %s\\n\n\x1b[2J;$(x)'
    quoted = '"' + "".join(f"\\{byte:02X}" for byte in name.encode()) + '"'
    program = compile_ir(f"""
    dist.mesh @mesh = <[{quoted} = 2]>
    !t = tensor<4xf32>
    func.func @{quoted}() -> (tensor<f32> {{graph.name = {quoted}}}) {{
      %w = graph.weight {quoted} : !t
      %split = dist.constrain %w : !t to #dist.layout<@mesh, [{{{quoted}}}]>
      %sum = graph.reduce sum %split dims [0] : !t -> tensor<f32> loc({quoted}:1:2)
      return %sum : tensor<f32>
    }}""")
    run = program.run(weights={name: torch.arange(4.0)}, trace=tmp_path / "trace.json")
    assert run.output == 6
    (collective,) = run.report["collectives"]
    assert (collective["axes"], collective["location"]) == ([name], f"{name}:1:2")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert f"{name}:1:2" in [event.get("args", {}).get("location") for event in events]
    explain = ["--explain", "-o", tmp_path / "again.sfb"]
    explanation = attempt("suffuse-compile", *program.arguments, *explain).stdout
    assert "é" in explanation
    assert "\x1b" not in explanation


def test_a_run_that_cannot_fit_is_refused_with_the_sizes(tmp_path):
    huge = "tensor<1048576x1048576xf64>"
    ir = f"""func.func @main() -> {huge} {{
      %y = arith.constant dense<1.0> : {huge}
      return %y : {huge}
    }}"""
    process = attempt("suffuse-run", Program(tmp_path, ir).bundle)
    assert process.returncode == 1
    assert "8192.0 GiB of inputs, outputs and weights), and this host has" in process.stderr
