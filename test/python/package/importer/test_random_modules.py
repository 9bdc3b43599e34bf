"""Random chains of PyTorch's ops, in three float types and on random meshes.

Each link is held to float64 on the values that the compiled link before it gave. So a rounding
cannot pile up or flip a later comparison, and whatever a kernel takes in fused must be what was
returned.
"""

import itertools
import math
import random
import warnings
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from agreement import Function, assert_agrees, to_double
from torch.utils.checkpoint import checkpoint

import suffuse
from harness.sweeps import with_quick_share

# Each takes an image, a weight of its shape, and a dimension. It rounds once, or not at all.
LINKS = {
    "add": lambda x, w, dim: x + w,
    "mul": lambda x, w, dim: x * w.flip(dim),
    "silu": lambda x, w, dim: F.silu(x),
    "guard": lambda x, w, dim: x.nan_to_num(0.5, 3, -3),
    "where": lambda x, w, dim: torch.where(x > w, x.roll(2, dim), w),
    "is_largest": lambda x, w, dim: torch.where(x == x.amax(dim, True), w, x),
    "argmax": lambda x, w, dim: w.gather(dim, x.argmax(dim, True)).expand_as(x),
    "sort": lambda x, w, dim: x.sort(dim=dim).values,
    "scatter": lambda x, w, dim: x.scatter_add(dim, (w > 0).long(), x),
    "cumsum": lambda x, w, dim: x.cumsum(dim),
    "softmax": lambda x, w, dim: x.softmax(dim),
    "fold": lambda x, w, dim: x.transpose(dim, 1).reshape(x.shape),
    "join": lambda x, w, dim: torch.cat([w, x], dim).narrow(dim, x.shape[dim] - 1, x.shape[dim]),
    "pad": lambda x, w, dim: F.pad(x, [2, 0, 0, 1], "replicate")[:, :, 1:, :-2],
    "pool": lambda x, w, dim: F.max_pool2d(x, 3, 1, 1),
    "linear": lambda x, w, dim: F.linear(x, w[0, 0, :1].expand(x.shape[3], -1).tril(), w[0, 0, 0]),
    "conv": lambda x, w, dim: F.conv2d(x, make_filters(w), padding=1),
    "transposed": lambda x, w, dim: F.conv_transpose2d(x, make_filters(w), stride=2)[
        :, :, : x.shape[2], : x.shape[3]
    ],
}


def make_filters(w):
    return w[:1, :, :3, :3].expand(w.shape[1], -1, -1, -1)


def draw_layout(lots, mesh):
    dims = {axis: lots.randrange(5) for axis in mesh}
    return [tuple(axis for axis in mesh if dims[axis] == dim) for dim in range(4)]


def check_chain(seed, target):
    lots = random.Random(seed)
    torch.manual_seed(seed)
    dtype = lots.choice([torch.float32, torch.bfloat16, torch.float16])
    shape = lots.choice([2, 3]), lots.choice([2, 5, 16]), lots.randint(3, 7), lots.randint(3, 9)
    x, w = torch.randn(2, *shape).to(dtype)
    if lots.random() < 0.3:
        x.view(-1)[lots.randrange(x.numel())] = lots.choice([math.nan, math.inf, -math.inf])
    mesh = dict(zip("ab", lots.choice([[2], [3], [2, 2], [3, 2]]), strict=False))
    chain = [(lots.choice(list(LINKS)), lots.randrange(4)) for _ in range(lots.randint(3, 7))]
    pins = [draw_layout(lots, mesh) if lots.random() < 0.2 else None for _ in chain]

    def run(x, w):
        values = []
        for (name, dim), pin in zip(chain, pins, strict=True):
            x = LINKS[name](x, w, dim)
            values.append(x := suffuse.constrain(x, pin) if pin else x)
        return values

    options = {"mesh": mesh, "layouts": [draw_layout(lots, mesh) for _ in "xw"], "threads": 1}
    values = suffuse.compile(Function(run), (x, w), target=target, **options)(x, w)
    for (name, dim), (given, got) in zip(chain, itertools.pairwise([x, *values]), strict=True):
        want = LINKS[name](to_double(given), to_double(w), dim)
        assert got.dtype == dtype
        assert_agrees(got, want, context=f"{name} in {chain}, {dtype}, {options}")


@pytest.mark.parametrize("seed", with_quick_share(range(12), 2))
def test_a_random_chain(seed, target):
    check_chain(seed + 12 * (target != "cpu"), target)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24, 400))
def test_more_random_chains(seed, target):
    check_chain(seed, target)


def check_gradients_of_chain(seed, target):
    """Through both passes of a parallelized module, with checkpoints here and there."""
    lots = random.Random(seed)
    torch.manual_seed(seed)
    shape = lots.choice([2, 3]), lots.choice([2, 5, 16]), lots.randint(3, 7), lots.randint(3, 9)
    mesh = dict(zip("ab", lots.choice([[2], [3], [2, 2], [3, 2]]), strict=False))
    # After these, the order of equal elements would decide where a gradient goes.
    names = [name for name in LINKS if name not in ("sort", "is_largest", "argmax", "pool")]
    chain = [
        (
            lots.choice(names),
            lots.randrange(4),
            lots.random() < 0.3,
            lots.random() < 0.2 and draw_layout(lots, mesh),
        )
        for _ in range(lots.randint(3, 7))
    ]

    def run(x, w):
        for name, dim, is_checkpointed, pin in chain:
            link = partial(LINKS[name], dim=dim)
            y = checkpoint(link, x, w, use_reentrant=False) if is_checkpointed else link(x, w)
            x = x / 2 + (suffuse.constrain(y, pin) if pin else y).tanh()
        return x

    x, w, cotangent = torch.randn(3, *shape)
    module = Function(lambda x: run(x, module.w))
    module.w = torch.nn.Parameter(w)
    options = {"mesh": mesh, "layouts": [draw_layout(lots, mesh)], "threads": 1, "target": target}
    with warnings.catch_warnings(action="error", category=suffuse.FallbackWarning):
        y = suffuse.parallelize(module, **options)(x.requires_grad_())
    found = torch.autograd.grad(y, (x, module.w), cotangent, materialize_grads=True)

    def find_plainly(dtype):
        leaves = [each.detach().to(dtype).requires_grad_() for each in (x, w)]
        return torch.autograd.grad(
            run(*leaves), leaves, cotangent.to(dtype), materialize_grads=True
        )

    for got, eager, want in zip(found, *map(find_plainly, (x.dtype, torch.float64)), strict=True):
        # Each link magnifies the roundings of those before it, in PyTorch too.
        allowed = 10 * (eager - want).abs().max() + 1e-5 * want.abs().max()
        assert (got - want).abs().max() <= allowed, f"{chain}, {options}"


@pytest.mark.parametrize("seed", with_quick_share(range(200), 67))
def test_the_gradients_of_a_random_chain(seed, target):
    check_gradients_of_chain(seed, target)
