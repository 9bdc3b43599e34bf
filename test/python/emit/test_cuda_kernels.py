"""What the generated kernels do to memory, as the stand-in counts it, and their bits."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from harness import philox
from harness.compare import assert_near
from harness.graph import Graph
from harness.sass import list_loops
from harness.targets import ARCHITECTURES, ON_HARDWARE, read_ptx
from harness.tools import ROOT, Program

pytestmark = pytest.mark.parametrize("target", ["cuda"], indirect=True)
counted = pytest.mark.skipif(ON_HARDWARE, reason="only the stand-in counts")


@pytest.fixture(autouse=True)
def _assembling_for_every_architecture(monkeypatch):
    monkeypatch.setenv("SUFFUSE_ASSEMBLE_ALL", "1")


def random(*shape, seed):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@counted
@pytest.mark.parametrize("width", [1536, 5120, 320])
def test_a_norm_chain_is_one_pass_over_memory(compile_ir, width):
    tokens = 24
    ir = (ROOT / "bench" / "norm_chain.mlir").read_text()
    program = compile_ir(ir.replace("8190", str(tokens)).replace("1536", str(width)))
    inputs = {name: random(1, tokens, width, seed=i) for i, name in enumerate(["x", "branch"])}
    inputs |= {n: random(1, 1, width, seed=i) for i, n in enumerate(["gate", "scale", "shift"], 2)}
    gain = torch.from_numpy(random(width, seed=5))
    run = program.run(inputs, {"gain": gain}, results=2)

    x, branch, gate, scale, shift = (torch.from_numpy(a).double() for a in inputs.values())
    x = x + gate * F.rms_norm(branch, (width,), gain.double(), 1e-6)
    y = F.silu(F.layer_norm(x, (width,), eps=1e-6) * (1 + scale) + shift)
    for got, want in zip(run.outputs, (x, y), strict=True):
        assert_near(got, want.numpy(), 1e-5)

    assert run.report["kernels"] == 1
    (kernel,) = run.counters["kernels"].values()
    size = 4 * tokens * width
    # Each row reads its two inputs once, and the four vectors that all rows share.
    assert kernel["bytes_loaded"] == 32 * kernel["sectors_loaded"] == (2 + 4) * size
    assert kernel["bytes_stored"] == 32 * kernel["sectors_stored"] == 2 * size
    loads = set(re.findall(r"ld\.global\S*", read_ptx(program.bundle)))
    assert loads in ({"ld.global.nc.v4.b32"}, {"ld.global.nc.v2.b64"})


@counted
def test_a_flow_step_is_one_pass_over_memory_and_a_small_sum(compile_ir):
    shape = (4, 2, 3, 60, 104)
    ir = (ROOT / "bench" / "flow_step.mlir").read_text().replace("4x16x21x", "4x2x3x")
    inputs = {name: random(*shape, seed=i) for i, name in enumerate(["x", "uncond", "cond"])}
    sigma, after = np.float32([0.8, 0.6, 0.5, 0.3]), np.float32([0.7, 0.5, 0.3, 0.1])
    run = compile_ir(ir).run(inputs | {"sigma": sigma, "after": after}, results=2)

    x, uncond, cond = (a.astype(np.float64) for a in inputs.values())
    s, s_next = (a.astype(np.float64).reshape(4, 1, 1, 1, 1) for a in (sigma, after))
    g2, dt, v = 0.49 * s / (1 - s), s_next - s, uncond + 4.5 * (cond - uncond)
    mean = x * (1 + g2 / (2 * s) * dt) + v * (1 + g2 * (1 - s) / (2 * s)) * dt
    std, noise = np.sqrt(-g2 * dt), philox.normal(shape, seed=0)
    density = -(noise**2) / 2 - np.log(std * np.sqrt(2 * np.pi))
    assert_near(run.outputs[0], mean + std * noise, 1e-5)
    assert_near(run.outputs[1], density.mean(axis=(1, 2, 3, 4)), 1e-5)

    assert run.report["kernels"] == 2
    small, large = sorted(run.counters["kernels"].values(), key=lambda k: k["bytes_loaded"])
    size, rows = 4 * x.size, 4 * 2 * 3
    assert small["bytes_loaded"] == 4 * rows
    assert large["bytes_stored"] == size + 4 * rows
    assert large["sectors_stored"] == size // 32 + rows
    # Besides the three fields, each warp reads the two times and the seed, a sector each.
    assert large["sectors_loaded"] == 3 * size // 32 + 3 * rows * 512 // 32


@counted
@pytest.mark.parametrize("dtype", ["f32", "f16", "f64"])
def test_elementwise_kernels_move_128_bits_at_a_time(check, dtype):
    g = Graph(h=1)
    x = g.input((3, 1024), dtype=dtype)
    (kernel,) = check(g, g.tanh(x)).counters["kernels"].values()
    assert kernel["bytes_loaded"] == 32 * 16 * kernel["load_requests"]
    assert kernel["bytes_stored"] == 32 * 16 * kernel["store_requests"]


def test_noise_and_functions_have_the_bits_of_the_cpu(compile_ir, tmp_path):
    ir = """
      !field = tensor<3x50x101xf32>
      dist.mesh @mesh = <["h" = 3]>
      func.func @main() -> (!field, !field, !field) {
        %drawn = sampler.noise normal : !field
        %normal = dist.constrain %drawn : !field to #dist.layout<@mesh, [{}, {"h"}, {}]>
        %uniform = sampler.noise uniform : !field
        %exp = math.exp %normal : !field
        %product = arith.mulf %exp, %uniform : !field
        %sum = arith.addf %product, %normal : !field
        %sin = math.sin %sum : !field
        return %normal, %uniform, %sin : !field, !field, !field
      }"""
    programs = compile_ir(ir), Program(tmp_path, ir, {"h": 1})
    gpu, cpu = (program.run(results=3, seed=2**40 + 5).outputs for program in programs)
    assert [x.tobytes() for x in gpu] == [x.tobytes() for x in cpu]


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
def test_attention_uses_tensor_cores_only_for_narrow_floats(compile_ir, dtype):
    g = Graph(h=1)
    x = g.input((1, 2, 200, 128), dtype=dtype)
    ptx = read_ptx(compile_ir(g.ir(g.attention(x, x, x))).bundle)
    assert ("mma.sync" in ptx) == (dtype != "f32")


@counted
@pytest.mark.parametrize(("dtype", "blocks"), [("f16", 1), ("f32", 2)])
def test_a_block_of_attention_reads_each_key_once_in_128_bits(check, monkeypatch, dtype, blocks):
    monkeypatch.setenv("SUFFUSE_STAND_IN_CUDNN", "90000")
    g = Graph(h=1)
    q, k, v = (g.input((1, 1, 128, 64), dtype=dtype) for _ in range(3))
    (kernel,) = check(g, g.attention(q, k, v)).counters["kernels"].values()
    # Each block reads its share of the queries, and all keys and values.
    size = g.inputs[q.name].nbytes
    assert kernel["bytes_loaded"] == 32 * kernel["sectors_loaded"] == size + blocks * 2 * size
    assert kernel["bytes_loaded"] == 32 * 16 * kernel["load_requests"]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("depth", [64, 128])
def test_attention_takes_five_instructions_for_each_product(target, tmp_path, depth, architecture):
    shape = f"tensor<1x2x4608x{depth}xbf16>"
    ir = f"""
      func.func @main(%q: {shape}, %k: {shape}, %v: {shape}) -> {shape} {{
        %y = graph.attention %q, %k, %v scale 0.125 : ({shape}, {shape}, {shape}) -> {shape}
        return %y : {shape}
      }}"""
    program = Program(tmp_path, ir, None, replace(target, name=f"cuda:{architecture}"))
    (loop,) = (x for x in list_loops(read_ptx(program.bundle), architecture) if "HMMA" in x)
    assert len(loop) <= 5 * loop.count("HMMA")


@counted
def test_the_report_counts_the_bytes_that_kernels_touch(check):
    g = Graph(h=1)
    x, row = g.input((6, 4, 32), dtype="f16"), g.input((32,), dtype="f16")
    joined = g.concat([g.norm("rms", 1, x, row), g.matmul(x, g.weight((32, 32), "f16"))], 1)
    run = check(
        g, g.tanh(joined), g.reduce("max", g.slice(x, slice(0, 3), slice(None), slice(None)), [2])
    )
    kernels = run.counters["kernels"].values()
    touched = sum(k["distinct_bytes_loaded"] + k["distinct_bytes_stored"] for k in kernels)
    assert run.report["kernel_bytes"] == [touched]


@pytest.mark.parametrize("kind", ["layer", "rms"])
@pytest.mark.parametrize("width", [16384, 16383, 4099])
def test_the_longest_rows_spill_nothing(check, kind, width):
    g = Graph(h=1)
    x = g.add(g.input((2, width)), g.input((2, width)))
    check(g, g.norm(kind, 1, x, g.weight((width,))))


@counted
@pytest.mark.parametrize("dtype", ["f16", "f32"])
@pytest.mark.parametrize("shape", [(2, 48, 160), (2, 160, 48)])
def test_a_transposition_moves_whole_sectors(check, dtype, shape):
    g = Graph(h=1)
    x = g.input(shape, dtype=dtype)
    (kernel,) = check(g, g.transpose(x, [0, 2, 1])).counters["kernels"].values()
    assert kernel["bytes_loaded"] == 32 * kernel["sectors_loaded"]
    assert kernel["bytes_stored"] == 32 * kernel["sectors_stored"]


@pytest.mark.parametrize("shape", [(3, 37, 280), (2, 3, 1000), (1, 1000, 3), (5, 17, 19)])
def test_the_tiles_of_a_transposition_may_reach_beyond_it(check, shape):
    g = Graph(h=1)
    check(g, g.transpose(g.input(shape, dtype="f16"), [0, 2, 1]))


def test_a_long_sum_across_rows_is_shared_among_many_threads(check):
    g = Graph(h=1)
    x = g.input((2, 67 * 64, 72), dtype="f16")
    run = check(g, g.reduce("max", x, [1]), g.reduce("sum", g.cast(x, "f64"), [1]))
    assert run.report["kernels"] == 2


def test_many_short_rows_are_normalised_by_small_teams(check):
    g = Graph(h=1)
    check(g, g.norm("layer", 1, g.input((16385, 48)), g.weight((48,))))
