"""Places where careless arithmetic loses the answer, or makes it depend on the mesh."""

import pytest
import torch

from harness.graph import Graph


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_the_terms_of_a_narrow_product_are_not_rounded(check, dtype):
    # Each rank's term overflows f16, and has more digits than bf16 holds.
    g = Graph(h=2)
    left = g.input(torch.tensor([[256.0, 1.0, -256.0, 1.0]]), ". h", dtype)
    right = g.input(torch.tensor([[512.0], [3.0], [512.0], [7.0]]), "h .", dtype)
    columns = g.broadcast(g.reshape(right, (4,)), [0], (4, 1))
    wide = g.reshape(g.broadcast(g.reshape(left, (4,)), [0], (4, 64)), (1, 256))
    tall = g.reshape(g.broadcast(g.reshape(columns, (4,)), [0], (4, 64)), (256, 1))
    run = check(g, g.matmul(wide, tall), tolerance=0)
    assert run.collective_kinds == {"all_reduce"}


def test_layer_norm_of_a_constant_row_is_zero(check):
    g = Graph(h=2)
    x = g.input(torch.full((2, 1537), 1234.567), "h .")
    check(g, g.norm("layer", 1, x), scale=1)


def test_a_long_sum_across_rows(check):
    g = Graph(h=2)
    check(g, g.reduce("mean", g.input(torch.full((16000, 8), 0.1), ". h"), [0]))


def test_narrow_uniform_noise_stays_below_one(compile_ir):
    run = compile_ir("""
      func.func @main() -> tensor<1x4000xf32> {
        %noise = sampler.noise uniform : tensor<1x4000xbf16>
        %wide = arith.extf %noise : tensor<1x4000xbf16> to tensor<1x4000xf32>
        return %wide : tensor<1x4000xf32>
      }""").run()
    assert run.output.max() == 1 - 2**-8


def test_fast_math_flags_do_not_drop_a_cast(check):
    g = Graph(h=1)
    x = g.input((9,))
    narrow = g.emit(f"arith.truncf {x} fastmath<fast> : {x.type} to RESULT", "f16", x.data.half())
    text = f"arith.extf {narrow} fastmath<fast> : {narrow.type} to RESULT"
    check(g, g.emit(text, "f32", narrow.data), tolerance=0)
