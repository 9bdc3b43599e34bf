"""Weights split by `weight_layouts`, or to fit a memory limit."""

import re

import pytest
import torch
import torch.nn.functional as F
from samples import Mlp, assert_right, kinds, refused
from torch import nn

import suffuse

FOUR = {"mesh": {"tp": 4}, "layouts": [(None, None, None)]}
MEGATRON = {"*up.weight": ("tp", None), "*down.weight": (None, "tp")}


class Attention(nn.Module):
    def __init__(self, width=64, heads=8):
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return x + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


def count_bytes(module):
    return sum(weight.nbytes for weight in module.parameters())


def assert_tensor_parallel(module, weight_layouts, target):
    # With so few tokens, nearly all of a rank's memory is weights.
    x = torch.randn(1, 4, 256)
    program = suffuse.compile(module, (x,), weight_layouts=weight_layouts, target=target, **FOUR)
    assert_right(program, module, x)
    report = program.report()
    assert kinds(program) in (["reduce_scatter"], ["all_reduce"])
    assert report["bytes_sent"] == [x.nbytes * 3 // 4] * 4
    assert (
        max(report["peak_bytes"]) - max(report["workspace_bytes"]) < 1.1 * count_bytes(module) / 4
    )
    (whole,) = suffuse.compile(module, (x,)).report()["flops"]
    assert report["flops"] == [whole // 4] * 4


def test_an_mlp(target):
    assert_tensor_parallel(Mlp(256), MEGATRON, target)


def test_attention_with_a_fused_qkv(target):
    layouts = {"qkv.weight": ("tp", None), "out.weight": (None, "tp")}
    assert_tensor_parallel(Attention(256), layouts, target)


def find_pins(module, weight_layouts):
    """By the weight's name, the axes of each dimension as the IR writes them."""
    x = torch.randn(1, 4, 8)
    text = suffuse.compile(module, (x,), weight_layouts=weight_layouts, **FOUR).ir()
    names = dict(re.findall(r'(%\d+) = "graph.weight"\(\) <{name = "(.*?)"', text))
    pins = re.findall(r'"dist.constrain"\((%\d+)\).*?\[(.*?)\]', text)
    return {names[value]: dims for value, dims in pins}


def test_the_first_pattern_that_matches_decides():
    layouts = {"0.up.*": None, "?.up.weight": ("tp", None), "*.weight": (None, "tp")}
    assert find_pins(nn.Sequential(Mlp(8), Mlp(8)), layouts) == {
        "1.up.weight": '{"tp"}, {}',
        "0.down.weight": '{}, {"tp"}',
        "1.down.weight": '{}, {"tp"}',
    }


@pytest.mark.parametrize("name", ["0.weight", "1.weight"])
def test_a_tied_weight_goes_by_any_name(name):
    module = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    module[1].weight = module[0].weight
    pins = find_pins(module, {name: ("tp", None), "*.weight": (None, "tp")})
    assert list(pins.values()) == ['{"tp"}, {}']


def test_a_complex_buffer():
    class Turn(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("turns", torch.randn(6, dtype=torch.cfloat), persistent=False)

        def forward(self, x):
            return x * self.turns

    module, x = Turn(), torch.randn(6)
    program = suffuse.compile(module, (x,), mesh={"h": 4}, weight_layouts={"turns": ("h",)})
    torch.testing.assert_close(program(x), module(x))
    assert "input x f32[6]: dimension 0 over h" in program.explain()


def test_weights_are_split_to_fit_a_memory_limit(target):
    module, x = nn.Sequential(*(Mlp(128) for _ in range(4))), torch.randn(1, 16, 128)
    options = {"mesh": {"s": 4}, "layouts": [(None, "s", None)], "target": target}
    assert min(suffuse.compile(module, (x,), **options).report()["peak_bytes"]) > 2 << 20
    program = suffuse.compile(module, (x,), memory_limit="1 MiB", **options)
    assert max(program.report()["peak_bytes"]) <= 1 << 20
    assert_right(program, module, x)
    assert "dist.reshard" in program.ir("infer")


def test_the_limit_that_a_refusal_offers_is_met():
    module, x = Mlp(64), torch.randn(1, 16, 64)
    options = {"mesh": {"s": 4}, "layouts": "auto"}
    with refused(f"{__file__}:", "memory limit of 1000 bytes", "use more ranks") as caught:
        suffuse.compile(module, (x,), memory_limit=1000, **options)
    least = int(str(caught.value).partition("raise the limit to ")[2].partition(",")[0])
    program = suffuse.compile(module, (x,), memory_limit=least, **options)
    assert max(program.report()["peak_bytes"]) == least
