"""What the scripts of this folder share. Each is run as `python SCRIPT FOLDER CHECK...`."""

import sys
import warnings
from pathlib import Path

import torch
from torch import nn

import suffuse


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def assert_near(got, want, tolerance=1e-5):
    """As a share of the largest value, for each tensor of a dict or a sequence."""
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        got, want = [got[name] for name in want], list(want.values())
    for a, b in [(got, want)] if isinstance(want, torch.Tensor) else zip(got, want, strict=True):
        a = a.full_tensor() if hasattr(a, "full_tensor") else a
        torch.testing.assert_close(a, b, rtol=0, atol=tolerance * b.abs().max().item())


def count_programs(model):
    return sum(map(len, suffuse.programs(model).values()))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.conv = nn.GroupNorm(2, 6), nn.Conv2d(6, 6, 3, padding=1)

    def forward(self, x):
        return x + self.conv(nn.functional.silu(self.norm(x)))


class Denoiser(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.first, self.last = nn.Conv2d(3, 6, 3, padding=1), nn.Conv2d(6, 3, 1)
        self.blocks = nn.Sequential(Block(), Block())

    def forward(self, x, t=None):
        return self.last(self.blocks(self.first(x)))


def draw(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def train(model, batches, after_step=lambda: None):
    """Gives the losses."""
    optimiser, losses = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), []
    for x in batches:
        optimiser.zero_grad()
        loss = (model(x).float() - x.flip(-1)).square().mean()
        loss.backward()
        optimiser.step()
        losses.append(loss.detach())
        after_step()
    return torch.stack(losses)


def run_checks(checks):
    """Starting the processes is what takes time, so one launch runs many."""
    warnings.simplefilter("error", suffuse.FallbackWarning)
    suffuse.job.set_timeout(90)
    for name in sys.argv[2:]:
        checks[name](Path(sys.argv[1]))
