"""Small modules, and checks that the package's tests share."""

import copy
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_flatten

import suffuse
from harness.compare import assert_near

ROWS = {"mesh": {"h": 3}, "layouts": [(None, None, "h", None), None]}


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(1, 8)
        self.stem = nn.Conv2d(2, 8, 3, padding=1)
        self.norm = nn.GroupNorm(2, 8)
        self.head = nn.Conv2d(8, 2, 1)
        self.register_buffer("gain", torch.rand(2, 1, 1) + 1)

    def forward(self, x, t):
        h = self.stem(x) + self.embed(t[:, None])[:, :, None, None]
        return self.gain * self.head(F.silu(self.norm(h)))

    @staticmethod
    def inputs():
        return torch.randn(2, 2, 10, 6), torch.rand(2)


class Mlp(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return x + self.down(F.gelu(self.up(x)))


def wrap(function):
    """A module whose `forward` is `function`."""
    return type("Wrapper", (nn.Module,), {"forward": staticmethod(function)})()


def assert_same(got, want, tolerance=1e-5):
    """Compares structures, classes and types exactly, and values as a share of the largest."""
    (got_leaves, got_spec), (want_leaves, want_spec) = tree_flatten(got), tree_flatten(want)
    assert got_spec == want_spec
    for a, b in zip(got_leaves, want_leaves, strict=True):
        if not isinstance(b, torch.Tensor):
            assert (type(a), a) == (type(b), b)
            continue
        assert (a.dtype, a.shape, a.device) == (b.dtype, b.shape, b.device)
        if b.numel():
            assert_near(a.cpu().cdouble().numpy(), b.detach().cpu().cdouble().numpy(), tolerance)


def in_float64(module, inputs):
    wide = [t.double() if t.is_floating_point() else t for t in inputs]
    with torch.no_grad():
        return copy.deepcopy(module).double()(*wide)


def assert_right(program, module, *inputs):
    assert_near(program(*inputs).double().numpy(), in_float64(module, inputs).numpy(), 1e-5)


def kinds(program):
    return [collective["kind"] for collective in program.report()["collectives"]]


def short_line_of(function, offset):
    """As a bundle names that line."""
    return Path(line_of(function, offset)).name


def line_of(function, offset):
    """As a message names the line that is `offset` below the function's first."""
    return f"{function.__code__.co_filename}:{function.__code__.co_firstlineno + offset}:"


@contextmanager
def refused(*fragments):
    with pytest.raises(suffuse.Error) as caught:
        yield caught
    for fragment in fragments:
        assert fragment in str(caught.value)


def run_python(script, *arguments, folder=None):
    """Runs a script in a new interpreter, and returns what it printed."""
    folders = [*map(str, Path(__file__).parents[:2]), os.environ.get("PYTHONPATH")]
    process = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))},
    )
    assert process.returncode == 0, process.stderr
    return process.stdout
