"""A model under `parallelize` beside its twin in float64, and the gradients of both."""

import copy

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import suffuse
from harness.compare import assert_near


class Stack(nn.Module):
    """Two linear layers, and a function that says what is done with them."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.a, self.b, self.function = nn.Linear(4, 4), nn.Linear(4, 4), function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *args):
        return self.function(self, *args)


def widen(x):
    return x.detach().double() if x.is_floating_point() else x


def project(results):
    draws = torch.Generator().manual_seed(0)
    tracked = [x for x in tree_leaves(results) if x.requires_grad]
    return sum((x * torch.randn(x.shape, generator=draws).to(x.dtype)).sum() for x in tracked)


def find_gradients(model, inputs, loss=project):
    inputs = [x.detach().clone().requires_grad_(x.is_floating_point()) for x in inputs]
    model.zero_grad()
    loss(model(*inputs)).backward()
    return [x.grad for x in (*inputs, *model.parameters())]


def assert_same_gradients(given, wanted, tolerance=1e-5):
    assert [x is None for x in given] == [x is None for x in wanted]
    # One that is zero in exact arithmetic is held to the noise of the largest.
    floor = max(x.abs().max().item() for x in wanted if x is not None) / 10
    for got, want in zip(given, wanted, strict=True):
        if want is not None:
            scale = max(want.abs().max().item(), floor)
            assert_near(got.double().numpy(), want.double().numpy(), tolerance, scale)


class Trainee:
    def __init__(self, model, **options):
        self.plain, self.split = copy.deepcopy(model).double(), model
        suffuse.parallelize(model, **{"mesh": {"x": 3}, "threads": 1} | options)

    def check(self, *inputs, loss=project, tolerance=1e-5):
        wanted = find_gradients(self.plain, list(map(widen, inputs)), loss)
        assert_same_gradients(find_gradients(self.split, inputs, loss), wanted, tolerance)

    @property
    def programs(self):
        return [program for each in suffuse.programs(self.split).values() for program in each]
