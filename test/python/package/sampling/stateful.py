"""Models that keep state, and a plain loop around them."""

import copy
import itertools

import torch
import torch.nn.functional as F
from torch import nn

TIMES = [4.0, 3.0, 2.6, 2.5, 2.4, 1.5, 1.4, 1.0, 0.5]
SHAPE = (2, 7, 8)
BY_TOKENS = {"mesh": {"x": 3}, "layout": (None, "x", None), "threads": 1}


class Block(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        return x + self.out(
            F.scaled_dot_product_attention(*self.qkv(x)[:, None].chunk(3, -1))[:, 0]
        )


class Stack(nn.Module):
    def __init__(self, depth=3):
        super().__init__()
        self.blocks, self.head = nn.ModuleList(Block() for _ in range(depth)), nn.Linear(8, 8)

    def embed(self, x, t, prompt):
        return x.tanh() + t.to(x.dtype)[:, None, None] / 4 + prompt

    def forward(self, x, t, prompt=0):
        h = self.embed(x, t, prompt)
        for block in self.blocks:
            h = block(h)
        return self.head(h)


class Drifting(Stack):
    """Reuses what its blocks have added, while their input changes little."""

    def __init__(self, shape=SHAPE):
        super().__init__()
        self.register_buffer("seen", torch.zeros(shape))
        self.added = torch.zeros(shape)

    def run_blocks(self, h):
        start = h
        for block in self.blocks:
            h = block(h)
        return h - start, start.clone()

    def forward(self, x, t, prompt=0):
        h = self.embed(x, t, prompt)
        drift = (h - self.seen).abs().mean() / h.abs().mean()
        self.added, seen = choose(
            drift > 0.1, self.run_blocks, lambda _: (self.added.clone(), self.seen.clone()), (h,)
        )
        self.seen.copy_(seen)
        return self.head(h + self.added)


def choose(predicate, yes, no, operands):
    """Outside a trace, `torch.cond` would compile its branches."""
    if torch.compiler.is_compiling():
        return torch.cond(predicate, yes, no, operands)
    return (yes if predicate else no)(*operands)


class CachedByHand:
    """The first-block cache of a `Stack`."""

    def __init__(self, model, threshold):
        self.model, self.threshold, self.residual, self.skips = model, threshold, None, []

    def __call__(self, x, t, prompt=0):
        first, *rest = self.model.blocks
        h = self.model.embed(x, t, prompt)
        head = first(h)
        last, residual = self.residual, head - h
        drift = None if last is None else (residual - last).abs().mean() / last.abs().mean()
        self.skips.append(drift is not None and drift.item() <= self.threshold)
        if self.skips[-1]:
            return self.model.head(head + self.added)
        tail = nn.Sequential(*rest)(head)
        self.residual, self.added = residual, tail - head
        return self.model.head(tail)


def wide(model):
    twin = copy.deepcopy(model).double().requires_grad_(False)
    for module in twin.modules():
        vars(module).update({k: x.double() for k, x in vars(module).items() if torch.is_tensor(x)})
    return twin


def euler(model, x, times=TIMES, after=lambda x, _: x, heun=False):
    """Under the scheduler "edm", for a model that predicts x0."""
    x = x.double()

    def slope(x, t):
        return (x - model(x, torch.full((len(x),), t, dtype=x.dtype))) / t

    for index, (now, then) in enumerate(itertools.pairwise(times)):
        ahead = x + (then - now) * (first := slope(x, now))
        x = after(x + (then - now) * (first + slope(ahead, then)) / 2 if heun else ahead, index)
    return x


def guided(positive, negative, cond, uncond, scale):
    def model(x, t):
        c, u = positive(x, t, cond.double()), negative(x, t, uncond.double())
        return u + scale * (c - u)

    return model
