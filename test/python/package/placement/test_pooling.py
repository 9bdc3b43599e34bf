"""Under a memory limit, ranks hold parts of the weights and gather each when they need it."""

import diffusers
import pytest
import torch
from samples import Mlp, assert_same, in_float64, refused
from torch import nn

import suffuse
from harness.compare import assert_same_bits
from harness.quantizing import with_rounded_weights

WIDTH, LAYERS, RANKS = 80, 12, 4
ROWS = {"mesh": {"x": RANKS}, "layouts": [("x", None)]}


class Stack(nn.Sequential):
    def __init__(self):
        super().__init__(*(nn.Linear(WIDTH, WIDTH) for _ in range(2 * LAYERS)))

    def forward(self, x, t=None):
        for layer in self:
            x = x + layer(x).tanh()
        return x


def list_gathers(report):
    return [each for each in report["collectives"] if "lies split" in each["reason"]]


def count_weights(model):
    return sum(weight.nbytes for weight in model.parameters())


def find_limit(compile_with, saving):
    """That which asks for `saving` bytes less than no limit does."""
    return max(compile_with().report()["peak_bytes"]) - int(saving)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_pooled_weights_give_the_same_bits(target, dtype):
    model, x = Stack().to(dtype), torch.randn(403, WIDTH, dtype=dtype)

    def compile_with(**options):
        return suffuse.compile(model, (x,), **ROWS, target=target, **options)

    counts = []
    for share in 0.2, 0.5:
        limit = find_limit(compile_with, share * count_weights(model))
        program = compile_with(memory_limit=limit)
        report = program.report()
        assert max(report["peak_bytes"]) <= limit
        assert max(report["flops"]) <= 1.1 * sum(report["flops"]) / RANKS
        assert_same_bits(program(x), compile_with()(x))
        counts.append(len(list_gathers(report)))
    assert 0 < counts[0] < counts[1] <= len(model)


def test_8_bits_travel_as_8_bits(target):
    model, x = Stack(), torch.randn(403, WIDTH)

    def compile_with(**options):
        return suffuse.compile(model, (x,), **ROWS, target=target, quantize="int8", **options)

    program = compile_with(memory_limit=find_limit(compile_with, 0.1 * count_weights(model)))
    sent = {each["bytes"] for each in list_gathers(program.report())}
    assert sent == {(RANKS - 1) * WIDTH * WIDTH, (RANKS - 1) * WIDTH * 4}
    rounded = with_rounded_weights(model, "int8", program.report()["quantized"])
    assert_same(program(x).double(), in_float64(rounded, [x]))


def test_a_loop_gathers_in_each_step(target):
    model, scheduler = Stack(), diffusers.FlowMatchEulerDiscreteScheduler()
    options = {"mesh": {"x": RANKS}, "layout": ("x", None), "target": target}

    def make(**more):
        return suffuse.Sampler(model, scheduler, shape=(403, WIDTH), steps=3, **options, **more)

    pooled = make(memory_limit=find_limit(lambda: make().program, 0.5 * count_weights(model)))
    gathers = list_gathers(pooled.program.report())
    assert gathers
    assert all(each["in_loop"] and each["count"] == 3 for each in gathers)
    assert_same_bits(pooled(seed=1), make()(seed=1))


def test_the_backward_pass_gathers_again(target):
    model, x = Stack(), torch.randn(403, WIDTH, requires_grad=True)

    def compile_with(**options):
        return suffuse.compile(model, (x,), **ROWS, target=target, **options).for_gradients("x")

    program = compile_with(memory_limit=find_limit(compile_with, 0.4 * count_weights(model)))
    assert list_gathers(program.report()["backward"])
    got, want = (torch.autograd.grad(f(x).square().sum(), x) for f in (program, model))
    assert_same(got, want)


def test_it_pools_along_the_axis_that_a_pinned_layout_leaves():
    model, x = nn.Sequential(*(Mlp(WIDTH) for _ in range(LAYERS))), torch.randn(801, WIDTH)
    pins = {"*up.weight": ("tp", None), "*down.weight": (None, "tp")}
    options = {"mesh": {"x": 3, "tp": 2}, "layouts": [("x", None)], "weight_layouts": pins}

    def compile_with(**more):
        return suffuse.compile(model, (x,), **options, **more)

    program = compile_with(memory_limit=find_limit(compile_with, 0.15 * count_weights(model)))
    # Each half of a weight goes to two more ranks.
    assert {each["bytes"] for each in list_gathers(program.report())} == {
        2 * model[0].up.weight.nbytes
    }
    assert_same(program(x).double(), in_float64(model, [x]))


def test_each_stage_pools_its_own_weights():
    model, x = Stack(), torch.randn(806, WIDTH)
    stages = suffuse.Stages([str(LAYERS)], micro_batch=403)
    options = {"mesh": {"pp": 2, "x": 2}, "layouts": [("x", None)], "stages": stages}

    def compile_with(**more):
        return suffuse.compile(model, (x,), **options, **more)

    program = compile_with(memory_limit=find_limit(compile_with, 0.1 * count_weights(model)))
    assert {(*each["axes"],) for each in list_gathers(program.report())} == {("x",)}
    assert_same(program(x).double(), in_float64(model, [x]))


def test_a_limit_that_nothing_meets_is_refused_with_what_would():
    with refused("the smallest needs", "are weights", "use more ranks", "quantize the weights"):
        suffuse.compile(Stack(), (torch.randn(8, WIDTH),), **ROWS, memory_limit="64 KiB")
