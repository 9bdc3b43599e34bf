"""In bf16 and f16 each tensor has one value: the rounded one that eager PyTorch has."""

import pytest
import torch
import torch.nn.functional as F
from agreement import Function
from torch import nn

import suffuse

NARROW = [torch.bfloat16, torch.float16]


def run(module, *inputs, ranks=3, **options):
    module = module if isinstance(module, nn.Module) else Function(module)
    layouts = [("h", *[None] * (x.ndim - 1)) for x in inputs]
    options |= {"mesh": {"h": ranks}, "layouts": layouts, "threads": 1}
    return suffuse.compile(module, inputs, **options)(*inputs)


def assert_equal(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", NARROW)
def test_every_use_sees_the_rounded_value(dtype, target):
    def uses(x, y):
        z = x * y + x
        moved = suffuse.constrain(z, (None, "h")) - y.flip(0)
        return z.argmax(-1), z.min(-1).indices, z == z.amax(-1, True), z.float(), moved, z > x

    torch.manual_seed(0)
    x, y = torch.randn(7, 40).to(dtype), (torch.randn(7, 40) / 300).to(dtype)
    for ranks in 1, 3:
        assert_equal(run(uses, x, y, ranks=ranks, target=target), uses(x, y))


def test_an_overflow_is_an_infinity_for_what_follows(target):
    def guard(x):
        return torch.nan_to_num(x + x), (x * 4).isinf(), (x + x).clamp(max=1000) - (x + x) / 2

    x = torch.tensor([60000, -40000, 100], dtype=torch.float16)
    assert_equal(run(guard, x, target=target), guard(x))


@pytest.mark.parametrize(
    "product",
    [
        lambda q, k: torch.baddbmm(q.new_zeros(3, 1, 1), q, k, beta=0, alpha=0.125),
        lambda q, k: torch.addmm(k[0, 0] * -1500, q[0], k[0], beta=1, alpha=1),
        lambda q, k: F.linear(q, k[0].T, k[0, 0] * -1500),
        lambda q, k: torch.addmv(k[0, 0], q[0], k[0, :, 0], alpha=0.125),
    ],
    ids=["baddbmm", "addmm", "linear", "addmv"],
)
def test_a_product_is_rounded_after_its_scale_and_bias(product, target):
    q, k = torch.full((3, 1, 64), 40.0), torch.full((3, 64, 1), 40.0)
    assert_equal(run(product, q.half(), k.half(), target=target), product(q, k).half())


def test_a_norm_does_not_round_its_squares(target):
    x = torch.tensor([[300.0, 400.0]] * 3, dtype=torch.float16)
    assert_equal(run(lambda x: x.norm(dim=1), x, target=target), x.new_full([3], 500))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.keys = nn.Linear(8, 8), nn.Parameter(torch.randn(5, 8))

    def forward(self, x):
        scores = torch.einsum("nc,kc->nk", self.query(x), self.keys)
        with torch.autocast("cpu", enabled=False):
            return scores, scores.float() @ self.keys


@pytest.mark.parametrize("is_inside", [True, False])
@torch.no_grad()
def test_autocast_keeps_its_casts(is_inside):
    torch.manual_seed(0)
    model, x, region = Mixed(), torch.randn(7, 8), torch.autocast("cpu", torch.bfloat16)
    if is_inside:
        model.forward = region(model.forward)
    with torch.autocast("cpu", torch.bfloat16, enabled=not is_inside):
        torch.testing.assert_close(run(model, x), model(x))


@pytest.mark.parametrize("dtype", [*NARROW, torch.float32])
def test_a_uniform_draw_stays_within_its_bounds(dtype):
    bounds = [(0, 4), (1, 2), (-1, 1), (-4, -2), (1024, 1040)]

    def draw(x):
        return [torch.empty_like(x).uniform_(*each) for each in bounds]

    draws = run(draw, torch.zeros(7, 4000, dtype=dtype))
    for each, pair in zip(draws, torch.tensor(bounds, dtype=dtype), strict=True):
        assert pair[0] <= each.min() <= each.max() < pair[1]


@pytest.mark.parametrize("dtype", NARROW)
def test_sigmoids_are_within_one_rounding_for_every_argument(dtype, target):
    def activate(x):
        return x.sigmoid(), F.silu(x), F.gelu(x, approximate="tanh")

    x = torch.arange(2**16).to(torch.int16).view(dtype)
    wide = x.double()
    # PyTorch's own formula for GELU cancels below zero.
    inner = (8 / torch.pi) ** 0.5 * (wide + 0.044715 * wide**3)
    wanted = wide.sigmoid(), wide * wide.sigmoid(), wide * inner.sigmoid()
    limits = torch.finfo(dtype)
    tolerances = {"rtol": 0.51 * limits.eps, "atol": max(1e-35, limits.tiny * limits.eps)}
    for got, want in zip(run(activate, x, ranks=1, target=target), wanted, strict=True):
        torch.testing.assert_close(got.double(), want, equal_nan=True, **tolerances)


def test_a_sigmoid_that_is_the_same_along_a_row(target):
    def gate(x, y):
        return x * y.sigmoid(), F.silu(x.amax(1))

    torch.manual_seed(0)
    x, y = torch.randn(7, 40).bfloat16(), torch.randn(7, 1).bfloat16()
    torch.testing.assert_close(run(gate, x, y, target=target), gate(x, y))
