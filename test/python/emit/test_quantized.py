"""Weights in 8 bits through the tools, which quantize a file's floats as they load them."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from harness.compare import TOLERANCES, assert_near, assert_same_bits
from harness.graph import DTYPES, Graph
from harness.quantizing import dequantize, quantize
from harness.tools import Program, attempt

WIDENED = """
func.func @main() -> tensor<256xf32> {{
  %w = graph.weight "w" : tensor<256x{0}>
  %y = arith.{1} %w : tensor<256x{0}> to tensor<256xf32>
  return %y : tensor<256xf32>
}}
"""


def add_weight(graph, shape, dtype, form, dim=0):
    """Its reference is its value after quantizing. Its channels differ in size, and one is 0."""
    weight = graph.weight(shape, dtype)
    name = next(reversed(graph.weights))
    sizes = torch.linspace(0, 1, shape[dim]).reshape(-1, *[1] * (len(shape) - 1 - dim))
    graph.weights[name] = (graph.weights[name] * sizes).to(DTYPES[dtype])
    weight.data = dequantize(graph.weights[name], form, dim).double()
    return weight


def check_with(compile_ir, graph, results, *flags):
    ir = graph.ir(*(graph.cast(x, "f32") if x.dtype == "bf16" else x for x in results))
    run = compile_ir(ir, *flags).run(graph.inputs, graph.weights, len(results))
    for got, want in zip(run.outputs, results, strict=True):
        assert_near(got, want.data.numpy(), TOLERANCES[want.dtype])
    return run


@pytest.mark.parametrize(
    ("element", "dtype"),
    [("i8", torch.int8), ("f8E4M3FN", torch.float8_e4m3fn), ("f8E5M2", torch.float8_e5m2)],
)
def test_every_number_of_8_bits_is_widened_exactly(compile_ir, element, dtype):
    numbers = torch.arange(256, dtype=torch.uint8).view(dtype)
    program = compile_ir(WIDENED.format(element, "sitofp" if element == "i8" else "extf"))
    assert_same_bits(program.run(weights={"w": numbers}).output, numbers.float())


@pytest.mark.parametrize(
    ("form", "dtype"), [("int8", "f32"), ("int8", "bf16"), ("fp8", "bf16"), ("fp8_e5m2", "f16")]
)
def test_matmuls_use_the_rounded_weights(compile_ir, form, dtype):
    graph = Graph(x=3)
    x = graph.input((11, 67), "x .", dtype)
    by_rows = graph.transpose(add_weight(graph, (83, 67), dtype, form), [1, 0])
    by_columns = graph.constrain(add_weight(graph, (67, 70), dtype, form, dim=1), "x .")
    results = [graph.matmul(x, by_rows), graph.matmul(x, by_columns)]
    run = check_with(compile_ir, graph, results, "--quantize", form)
    assert [each["scales"] for each in run.report["quantized"].values()] == [[83, 1], [1, 70]]


@pytest.mark.parametrize("window", [(3, 3), (1, 5), (3, 3, 3)], ids=str)
def test_convolutions_use_the_rounded_weights(compile_ir, window):
    graph = Graph(x=2)
    x = graph.input((1, 17, *[7] * len(window)), ". . x" + " ." * (len(window) - 1), "bf16")
    margins = [taps // 2 for taps in window]
    y = graph.conv(x, add_weight(graph, (66, 17, *window), "bf16", "int8"), pad=(margins, margins))
    assert len(check_with(compile_ir, graph, [y], "--quantize", "int8").report["quantized"]) == 1


@pytest.mark.parametrize(("terms", "dtype"), [(96, "bf16"), (96, "f32"), (67, "f16")])
def test_products_in_fp8_round_each_row_by_its_own_scale(compile_ir, target, terms, dtype):
    graph = Graph(x=2)
    sizes = torch.tensor([0, 1e-4, 1, 30, 2, 1, 1])[:, None]
    x = graph.input(graph.random((7, terms)) ** 5 * sizes, "x .", dtype)
    weight = graph.transpose(add_weight(graph, (80, terms), dtype, "fp8"), [1, 0])
    y = graph.matmul(x, weight)
    ir = graph.ir(graph.cast(y, "f32") if dtype == "bf16" else y)
    flags = "--quantize", "fp8", "--precision", "fp8"
    if target.name == "cuda:sm_80":
        with pytest.raises(AssertionError, match="need sm_89 or later"):
            compile_ir(ir, *flags)
        return
    run = compile_ir(ir, *flags).run(graph.inputs, graph.weights)
    left, right = (
        values.double() * scales
        for values, scales in (quantize(x.data, "fp8"), quantize(graph.weights["w0"], "fp8"))
    )
    for got, want in zip(run.output, (left @ right.T).numpy(), strict=True):
        assert_near(got, want, TOLERANCES[dtype], max(np.abs(want).max(), 1e-3))
    if target.name != "cpu":
        (product,) = run.report["products"]
        assert product["dtype"] == ("f8e4m3" if terms % 16 == 0 else "bf16")


@pytest.mark.parametrize(
    ("terms", "dtype"), [(96, "bf16"), (1156, "f32"), (70, "f32"), (67, "f16")]
)
def test_products_in_int8_round_each_row_by_its_own_scale(compile_ir, target, terms, dtype):
    graph = Graph(x=2)
    sizes = torch.tensor([0, 1e-4, 1, 30, 2, 1, 1 if dtype == "f16" else 1e36])[:, None]
    x = graph.input(graph.random((7, terms)) * sizes, "x .", dtype)
    by_rows = graph.transpose(add_weight(graph, (83, terms), dtype, "int8"), [1, 0])
    by_columns = add_weight(graph, (terms, 70), dtype, "int8", dim=1)
    results = [graph.cast(graph.matmul(x, w), "f32") if dtype != "f32" else graph.matmul(x, w)
               for w in (by_rows, by_columns)]  # fmt: skip
    program = compile_ir(graph.ir(*results), "--quantize", "int8", "--precision", "int8")
    run = program.run(graph.inputs, graph.weights, 2)
    left, *rights = (
        values.double() * scales
        for values, scales in (
            quantize(each, "int8") for each in (x.data, graph.weights["w0"], graph.weights["w1"].T)
        )
    )
    for output, right in zip(run.outputs, rights, strict=True):
        for got, want in zip(output, (left @ right.T).numpy(), strict=True):
            assert_near(got, want, TOLERANCES[dtype], max(np.abs(want).max(), 1e-3))
    if target.name == "cpu" and terms % 4 == 0:
        assert {product["dtype"] for product in run.report["products"]} == {"i8"}

    graph.inputs["in0"][2, 5], graph.inputs["in0"][5, 0] = np.nan, np.inf
    is_finite = np.isfinite(program.run(graph.inputs, graph.weights, 2).outputs[0])
    assert is_finite.sum(1).tolist() == [83, 83, 0, 83, 83, 0, 83]


@pytest.fixture
def layer(tmp_path):
    graph = Graph()
    x, weight = graph.input((5, 70)), graph.weight((80, 70))
    ir = graph.ir(graph.matmul(x, graph.transpose(weight, [1, 0])))
    return ir.replace('"w0"', '"a.weight"'), graph.inputs, graph.weights["w0"]


@pytest.mark.parametrize("flags", [(), ("--quantize", "fp8"), ("--quantize", "int8")], ids=str)
@pytest.mark.parametrize("key", [None, "a.weight_scale", "a.scale_weight"])
def test_a_file_in_fp8_means_its_numbers_times_their_scales(tmp_path, layer, flags, key):
    ir, inputs, weight = layer
    values, scales = quantize(weight, "fp8")
    scales = {None: torch.ones(()), "a.weight_scale": scales, "a.scale_weight": scales[0]}[key]
    stored = {"a.weight": values, "a.input_scale": torch.ones(())} | ({key: scales} if key else {})
    meant = values.float() * scales
    meant = dequantize(meant, "int8") if "int8" in flags else meant
    got = Program(tmp_path, ir, flags=flags).run(inputs, stored).output
    assert_near(got, inputs["in0"] @ meant.double().numpy().T, 1e-5)


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ({"a.weight": torch.int8}, "i8[80, 70] without scales"),
        ({"a.weight": torch.int8, "a.SCB": (80,)}, "bitsandbytes"),
        ({"a.qweight": (10, 70)}, "GPTQ"),
        ({"a.weight": torch.float8_e4m3fn, "a.weight_scale_inv": (5, 5)}, "scales of blocks"),
        ({"a.weight": torch.float8_e4m3fn, "a.w_scales": (80,)}, "'a.w_scales' seems to scale it"),
    ],
)
def test_a_format_that_is_not_read_is_refused(tmp_path, layer, stored, cause):
    ir, inputs, weight = layer
    tensors = {
        key: weight.to(each) if isinstance(each, torch.dtype) else torch.ones(each)
        for key, each in stored.items()
    }
    save_file(tensors, tmp_path / "w.safetensors")
    np.save(tmp_path / "x.npy", inputs["in0"])
    arguments = "--weights", tmp_path / "w.safetensors", "--input", f"in0={tmp_path}/x.npy"
    process = attempt("suffuse-run", Program(tmp_path, ir).bundle, *arguments)
    assert process.returncode == 1
    assert cause in process.stderr
