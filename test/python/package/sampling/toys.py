"""Small models, and sampling loops in PyTorch that share nothing with the compiler."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from harness import philox
from harness.compare import assert_near

SHAPE = (3, 2, 9, 6)
ROWS = (None, None, "h", None)
BY_ROWS = {"mesh": {"h": 2}, "layout": ROWS}
FLOW = {"_class_name": "FlowMatchEulerDiscreteScheduler", "shift": 3.0}


class Denoiser(nn.Module):
    """A convolution, a norm, and attention to a prompt."""

    def __init__(self, width=8):
        super().__init__()
        self.enter, self.norm = nn.Conv2d(2, width, 3, padding=1), nn.GroupNorm(2, width)
        self.project, self.leave = nn.Linear(4, 2 * width), nn.Conv2d(width, 2, 3, padding=1)

    def forward(self, x, t, prompt=None):
        h = F.silu(self.norm(self.enter(x.tanh())) + (t / (1 + t))[:, None, None, None])
        if prompt is not None:
            keys, values = self.project(prompt)[:, None].chunk(2, dim=-1)
            queries = h.flatten(2).mT[:, None]
            h = h + F.scaled_dot_product_attention(queries, keys, values)[:, 0].mT.reshape(h.shape)
        return self.leave(h)


def in_float64(model):
    return copy.deepcopy(model).double().requires_grad_(False)


def draw(shape, seed, step=0, stream=0):
    return torch.from_numpy(philox.normal(shape, seed, step, stream))


def assert_close(got, want, tolerance=1e-4):
    assert_near(got.detach().double().numpy(), want.detach().numpy(), tolerance)
