"""Micro-batches give what the whole batch would, or are refused."""

import pytest
import torch
import torch.nn.functional as F
from samples import assert_same, refused
from torch import nn

import suffuse

X, TABLE = torch.linspace(-2, 3, 96).sin().reshape(4, 4, 6), torch.arange(24.0).reshape(4, 6)


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.last, self.function = nn.Linear(6, 6), nn.Linear(6, 6), function

    def forward(self, x, *others):
        return self.last(self.function(self.first(x), *others))


def in_stages(model, *inputs, unmapped=()):
    stages = suffuse.Stages(["last"], micro_batch=2, unmapped=unmapped)
    return suffuse.compile(model, inputs, mesh={"pp": 2}, stages=stages)(*inputs)


def sample(function, **options):
    def model(x, t, **cond):
        return function(x, **cond).tanh()

    return suffuse.Sampler(model, "edm", "euler", latents=X, steps=2, **options)()


MIXING = {
    "mean": lambda x: x - x.mean(0),
    "largest": lambda x: x / x.abs().max(),
    "flip": lambda x: x.flip(0),
    "first": lambda x: x + x[:1],
    "softmax": lambda x: x.softmax(0),
    "cumsum": lambda x: x.cumsum(0),
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    "attention": lambda x: F.scaled_dot_product_attention(*[x.transpose(0, 1)] * 3).transpose(0, 1),
    "length": lambda x: x / len(x),
    "position": lambda x: x + torch.arange(len(x))[:, None, None],
    "rows": lambda x: x + TABLE[: len(x), None],
    "count": lambda x: x / torch.ones_like(x).sum(),
    "triangle": lambda x: x.flatten(1).tril().view_as(x),
    "written": lambda x: x.index_fill(0, torch.tensor([0]), 1.0),
    "branch": lambda x: x if len(x) == 1 else -x,
    "counted": lambda x: x * torch.ones(len(x), 1, 1).cumsum(0),
    "shared": lambda x: x * torch.ones_like(x).softmax(0),
    "pairs": lambda x: x[:, None].expand(-1, len(x), -1, -1).sum(1),
    "all but the first": lambda x: x.slice_scatter(2 * x[1:], start=1),
    "column": lambda x: x * x[..., len(x) - 1, None],
    "narrowed": lambda x: x * x.narrow(2, len(x), 1),
}


@pytest.mark.parametrize("name", MIXING)
def test_mixing_examples_is_refused(name):
    with refused("test_micro_batches.py:", "cannot run in micro-batches"):
        in_stages(Around(MIXING[name]), X)
    with refused("cannot run in micro-batches"):
        sample(MIXING[name], batch_size=2)


APART = {
    "folded": lambda x: F.layer_norm(x.reshape(len(x) * 4, 6), [6]).view(len(x), 4, 6),
    "expanded": lambda x: torch.cat([TABLE[:1].expand(len(x), 1, 6), x], 1)[:, 1:],
    "doubled": lambda x: sum(torch.cat([x, 2 * x]).sin().chunk(2)),
    "filled": lambda x: x + torch.full((len(x), 1, 1), 0.5) + x.new_zeros(x.shape),
    "repeated": lambda x: (x.flatten(0, 1) * TABLE.repeat(len(x), 1)).view_as(x),
    "positions": lambda x: x + torch.arange(4)[:, None] + 0 * torch.randn_like(x),
    "transposed": lambda x: x.transpose(0, 1).softmax(0).transpose(0, 1),
}


@pytest.mark.parametrize("name", APART)
def test_using_the_size_of_the_batch_is_no_mixing(name):
    model = Around(APART[name])
    assert_same(in_stages(model, X), model(X))


def test_a_table_of_the_length_of_the_batch_is_not_cut_up():
    def add(x, table):
        return x + table

    model, cond = Around(add), {"table": TABLE}
    with refused("mixes the examples of", "unmapped"):
        in_stages(model, X, TABLE)
    assert_same(in_stages(model, X, TABLE, unmapped=["others[0]"]), model(X, TABLE))
    with refused("'cond_table'", "unmapped"):
        sample(add, cond=cond, batch_size=2)
    got = sample(add, cond=cond, batch_size=2, unmapped=["cond.table"])
    assert_same(got, sample(add, cond=cond))
