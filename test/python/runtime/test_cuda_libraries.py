"""What is left to cuBLASLt and cuDNN, and what happens where they decline."""

import pytest
import torch

from harness.compare import assert_near
from harness.graph import Graph
from harness.tools import Program

BF16 = 2.0**-7


@pytest.fixture
def run_graph(tmp_path, stand_in):
    def run_graph(g, *results, tolerance=BF16, flags=(), **environment):
        ir = g.ir(
            *(g.cast(result, "f32") if result.dtype == "bf16" else result for result in results)
        )
        program = Program(tmp_path, ir, None, stand_in, flags)
        run = program.run(g.inputs, g.weights, len(results), environment, repeat=3)
        for got, result in zip(run.outputs, results, strict=True):
            assert_near(got, result.data.numpy(), tolerance)
        return run

    return run_graph


def count_calls(run, function):
    return run.counters["library_calls"].get(function, 0) // 3


def make_attention(kind, dims=None, ranks=1):
    g = Graph(h=ranks)
    q = g.input((2, 4, 37, 16), dims, "bf16")
    k, v = (g.input((2, 2, 37, 16), dims, "bf16") for _ in range(2))
    mask = g.random((2, 1, 1, 37)).masked_fill(
        torch.arange(37) < torch.tensor([[[[9]]], [[[37]]]]), -torch.inf
    )
    options = {
        "mask": g.input(mask, None, "bf16") if "mask" in kind else None,
        "upto": g.iota((37,), [1]) if "causal" in kind else None,
    }
    return g, g.attention(q, k, v, **options)


KINDS = ["plain", "mask", "causal", "causal mask"]


@pytest.mark.parametrize("kind", KINDS)
def test_attention_is_one_call_of_cudnn(run_graph, kind):
    run = run_graph(*make_attention(kind))
    assert count_calls(run, "cuDNN attention") == 1
    flops = run.report["flops"][0]
    assert run.report["products"] == [
        {"kind": "attention", "by": "library", "dtype": "bf16", "flops": flops}
    ]


@pytest.mark.parametrize("kind", ["plain", "mask"])
def test_each_turn_of_a_ring_is_a_call_of_cudnn(run_graph, kind):
    run = run_graph(*make_attention(kind, ". . h .", 3), flags=["--strict"])
    assert count_calls(run, "cuDNN attention") == 3 * 3


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_our_own_kernel_replaces_an_old_cudnn(run_graph, kind, ranks):
    graph = make_attention(kind, ". . h .", ranks)
    run = run_graph(*graph, flags=["--strict"], SUFFUSE_STAND_IN_CUDNN="90800")
    assert count_calls(run, "cuDNN attention") == 0
    for choice in run.report["measured"]["choices"][1:]:
        assert choice["answer"] == "Suffuse's own kernel"
        assert "cuDNN 90800 is older" in choice["problem"]


def make_products():
    g = Graph(h=1)
    x = g.input((2, 5, 16), dtype="bf16")
    biases = [g.broadcast(g.weight((24,), "bf16"), [2], (2, 5, 24)) for _ in range(3)]
    return g, *(g.add(g.matmul(x, g.weight((16, 24), "bf16")), bias) for bias in biases)


def test_products_of_one_operand_are_one_call(run_graph):
    assert count_calls(run_graph(*make_products()), "cublasLtMatmul") == 1


def test_they_run_in_turn_where_cublas_takes_no_such_batch(run_graph):
    run = run_graph(*make_products(), SUFFUSE_STAND_IN_FAIL="cublasLtMatmulAlgoGetHeuristic:1")
    assert count_calls(run, "cublasLtMatmul") == 3


def make_f32_products():
    g = Graph(h=1)
    convolved = g.conv(g.input((1, 8, 6, 6)), g.weight((8, 8, 3, 3)), g.weight((8,)))
    return g, convolved, g.matmul(g.input((7, 64)), g.weight((64, 9)))


def test_tf32_is_used_only_when_asked_for(run_graph):
    exact = run_graph(*make_f32_products(), tolerance=1e-6)
    rounded = run_graph(*make_f32_products(), tolerance=2.0**-10, flags=["--precision", "tf32"])
    for a, b in zip(exact.outputs, rounded.outputs, strict=True):
        assert abs(a - b).max() > 1e-5 * abs(a).max()


def test_a_convolution_adds_its_bias_within_a_counted_workspace(run_graph):
    g, convolved, _ = make_f32_products()
    run = run_graph(g, convolved, tolerance=1e-6)
    assert run.counters["library_calls"] == {"cuDNN convolution": 3}
    (workspace,), (arena,) = run.report["workspace_bytes"], run.report["arena_bytes"]
    assert workspace > 0
    assert run.report["peak_bytes"][0] >= arena + workspace


@pytest.mark.parametrize("make", [make_products, make_f32_products, lambda: make_attention("mask")])
def test_tuning_tries_several_algorithms_and_keeps_the_results(run_graph, make):
    usual, tuned = run_graph(*make()), run_graph(*make(), SUFFUSE_CUDA_TUNE="1")
    calls = [sum(run.counters["library_calls"].values()) for run in (usual, tuned)]
    # In f32 each of the stand-in's libraries has one algorithm, and there is nothing to time.
    assert calls[1] == calls[0] if make is make_f32_products else calls[1] > calls[0]


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("shape", [(1, 8, 7, 5), (2, 3, 2, 4, 3)])
def test_a_convolution_skips_the_upsampling_before_it(run_graph, dtype, shape):
    g = Graph(h=3)
    x = g.input(shape, ". . h ." if len(shape) == 4 else ". . . h .", dtype)
    doubled = g.resize(x, (*shape[:-2], 2 * shape[-2], 2 * shape[-1]))
    taps, pad = (8, shape[1], *[3] * (len(shape) - 2)), [[1] * (len(shape) - 2)] * 2
    y = g.conv(doubled, g.weight(taps, dtype), g.weight((8,), dtype), pad=pad)
    run = run_graph(g, y, tolerance=BF16 if dtype == "bf16" else 1e-5)
    plain = 2 * y.data.numel() * torch.Size(taps[1:]).numel()
    assert sum(run.report["flops"]) < 0.8 * plain
