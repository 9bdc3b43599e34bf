"""Weights, locations, narrow types and sizes that OpInfo does not reach."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from agreement import Function, check
from torch import nn

import suffuse
from suffuse.importer import InputSpec, Placement, find_caller, import_program, keeping_all_frames


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4, bias=False)
        self.second.weight = self.first.weight
        self.register_buffer("kept", torch.rand(4))
        self.register_buffer("turns", torch.rand(4, dtype=torch.complex64), persistent=False)
        self.plain = torch.rand(4)

    def forward(self, x):
        x = self.second(self.first(x)) * self.kept + self.plain
        return (x * self.turns).imag, x[:0], x


def import_module(module, x):
    exported = torch.export.export(module, (x,), strict=False)
    return import_program(exported, [InputSpec("x")], Placement(), find_caller())


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_weights_keep_their_names_and_tied_ones_appear_once(device):
    with torch.device(device):
        module, x = Holder(), torch.rand(2, 4)
    imported = import_module(module, x)
    assert set(imported.weights) == {"first.weight", "first.bias", "kept", "turns", "plain"}
    assert imported.outputs == [0, None, 1]


def test_held_tensors_have_their_values():
    module, x = Holder().requires_grad_(False), torch.rand(2, 4)
    torch.testing.assert_close(suffuse.compile(module, (x,))(x)[0], module(x)[0])


def test_every_op_has_the_users_line_and_module():
    line = inspect.getsourcelines(Holder.forward)[1] + 1
    ops = [
        op
        for op in import_module(Holder(), torch.rand(2, 4)).text.splitlines()
        if op.startswith("  %")
    ]
    assert all(f'"{__file__}":' in op for op in ops)
    products = [op.partition(" loc")[2] for op in ops if "graph.matmul" in op]
    assert products == [f'("{name}"("{__file__}":{line}:1))' for name in ("first", "second")]


def test_a_helper_function_keeps_its_own_line():
    def helper(x):
        return x.sin()

    with keeping_all_frames():
        imported = import_module(Function(helper), torch.rand(2))
    assert f'loc("{__file__}":{inspect.getsourcelines(helper)[1] + 1}:1)' in imported.text


def test_names_may_hold_any_character():
    module = nn.Sequential()
    module.add_module('a "{0}" \\ é', nn.Linear(3, 2))
    assert "linear" in check(module, torch.rand(2, 3))


NARROW = {
    "scalars": lambda x: x * 1.001 + 1e-3,
    "activation": lambda x: F.gelu(x, approximate="tanh"),
    "softmax": lambda x: x.softmax(-1),
    "running total": lambda x: x.abs().cumsum(-1),
    "deviation": lambda x: x.std(-1),
    "norm": lambda x: F.layer_norm(x, x.shape[-1:], x[0, 0, 0]),
    "linear": lambda x: F.linear(x, x[0, 0]),
    "convolution": lambda x: F.conv2d(x, x[:, :, :3, :3], x[:, 0, 0, 0], padding=1),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, x[0, 0, :, :6] > 0),
    "resize": lambda x: F.interpolate(x, scale_factor=2.0, mode="bilinear"),
    "pool": lambda x: F.avg_pool2d(x, 3),
    "least number": lambda x: x.masked_fill(x < 0, torch.finfo(x.dtype).min).relu(),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_floats_round_once(dtype):
    torch.manual_seed(0)
    assert check(
        lambda x: [each(x) for each in NARROW.values()], torch.randn(2, 3, 6, 40).to(dtype)
    )


def test_a_python_number_is_not_narrowed():
    # 2^17 is infinite in f16.
    assert "mul" in check(lambda x: x * 2.0**17, torch.full((3,), 2.0**-10, dtype=torch.float16))


def test_composed_functions_hold_in_f64():
    def run(x):
        functions = (
            torch.atan,
            torch.asin,
            torch.acos,
            torch.sinh,
            torch.asinh,
            torch.atanh,
            torch.erfinv,
        )
        ratios = [each(x) / torch.where(x == 0, 1, x) for each in functions]
        tail = torch.erfc(x * 8) * torch.exp((x * 8).relu() ** 2)
        return (
            ratios,
            tail,
            F.scaled_dot_product_attention(*[x.view(1, 2, 25, 4)] * 3, is_causal=True),
        )

    assert check(run, torch.linspace(-0.999, 0.999, 200, dtype=torch.float64))


def test_autocast_regions_keep_their_types():
    def run(x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return x @ x

    assert check(run, torch.randint(-3, 4, (4, 4)).float())


@pytest.mark.parametrize("descending", [False, True])
def test_a_long_sort(descending):
    torch.manual_seed(0)
    x = torch.randn(2, 4100).round(decimals=2)
    x[0, 7], x[1, 9] = torch.nan, -torch.inf
    assert "sort" in check(lambda x: x.sort(descending=descending, stable=True), x)
