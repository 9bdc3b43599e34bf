"""A model under `parallelize` beside its plain twin, to which everything is done alike."""

import copy
import warnings
from contextlib import contextmanager
from unittest import mock

import torch
from samples import assert_same
from torch import nn

import suffuse
from suffuse.parallel.capturing import Capturer

PRODUCTS = {
    f"aten::{x}" for x in ("addmm", "mm", "bmm", "convolution", "scaled_dot_product_attention")
}


class Layer(nn.Module):
    """A linear layer, and a function that says what is done with it."""

    def __init__(self, function=None, **attributes):
        super().__init__()
        self.layer, self.function = nn.Linear(4, 4), function or (lambda self, x: self.layer(x))
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x, *args, **kwargs):
        return self.function(self, x, *args, **kwargs)


def count_eager_products(function, *args, **kwargs):
    with torch.autograd.profiler.profile() as profile:
        function(*args, **kwargs)
    return sum(event.name in PRODUCTS for event in profile.function_events)


def list_programs(model):
    return [program for programs in suffuse.programs(model).values() for program in programs]


@contextmanager
def counting_captures():
    with mock.patch.object(Capturer, "capture", autospec=True, side_effect=Capturer.capture) as spy:
        yield spy


@contextmanager
def falling_back(*fragments):
    """Expects one message."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    (message,) = [str(x.message) for x in caught if x.category is suffuse.FallbackWarning]
    for fragment in fragments:
        assert fragment in message


class Twins:
    def __init__(self, make, **options):
        self.plain, self.split = self._seeded(make), self._seeded(make)
        suffuse.parallelize(self.split, **{"mesh": {"x": 2}, "threads": 1} | options)

    @staticmethod
    def _seeded(function, *args, **kwargs):
        with torch.random.fork_rng([]):
            torch.manual_seed(1)
            return function(*args, **kwargs)

    def change(self, function):
        for model in self.plain, self.split:
            self._seeded(function, model)

    def check(self, *args, tolerance=1e-5, **kwargs):
        """Also compares what the calls leave in their arguments."""
        given = [copy.deepcopy((args, kwargs)) for _ in range(2)]
        want = self._seeded(self.plain, *given[0][0], **given[0][1])
        got = self._seeded(self.split, *given[1][0], **given[1][1])
        assert_same(got, want, tolerance)
        if not any(isinstance(each, torch.Generator) for each in kwargs.values()):
            assert_same(given[1], given[0], tolerance)
        return got

    def count_programs(self):
        return len(list_programs(self.split))
