"""Random graphs on random meshes and layouts give what PyTorch gives.

SUFFUSE_RANDOM_GRAPHS sets how many are tried.
"""

import math
import os
import random

import pytest
import torch

from harness.graph import REDUCTIONS, Graph

MAX_ELEMENTS = 20_000


class Grower:
    """Each step takes a value and returns a new one, or None if it does not apply."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        axes = "xyz"[: self.rng.choice([1, 1, 2, 2, 3])]
        largest = {1: 7, 2: 3, 3: 2}[len(axes)]
        self.g = Graph(seed, **{axis: self.rng.randint(2, largest) for axis in axes})
        self.pool = [self.fresh(tuple(self.extent() for _ in range(self.rng.randint(2, 4))))]

    def extent(self):
        return self.rng.choice([1, 2, 3, 4, 5, 6, 7, 9, 12, 17])

    def layout(self, rank):
        """Returns the `dims` and the `root` of a layout."""
        dims, root = [""] * rank, ""
        for axis in self.rng.sample(list(self.g.mesh), len(self.g.mesh)):
            chance = self.rng.random()
            if chance < 0.75:
                dims[self.rng.randrange(rank)] += axis
            elif chance < 0.85:
                root += axis
        return " ".join(word or "." for word in dims), "".join(sorted(root))

    def fresh(self, shape):
        dims, root = self.layout(len(shape))
        return self.g.input(shape, dims, root=root)

    def operand(self, shape):
        """Prefers a value that exists, which makes the graph more than a chain."""
        known = [value for value in self.pool if value.shape == shape]
        if known and self.rng.random() < 0.6:
            return self.rng.choice(known)
        return self.fresh(shape) if self.rng.random() < 0.7 else self.g.weight(shape)

    def dim(self, x):
        return self.rng.randrange(len(x.shape))

    def unary(self, x):
        choices = [("math.tanh", torch.tanh), ("math.absf", torch.abs), ("arith.negf", torch.neg)]
        return self.g.map(*self.rng.choice(choices), x)

    def binary(self, x):
        choices = [
            ("arith.addf", torch.add),
            ("arith.mulf", torch.mul),
            ("arith.maximumf", torch.maximum),
        ]
        return self.g.map(*self.rng.choice(choices), x, self.operand(x.shape))

    def constrain(self, x):
        return self.g.constrain(x, *self.layout(len(x.shape)))

    def transpose(self, x):
        return self.g.transpose(x, self.rng.sample(range(len(x.shape)), len(x.shape)))

    def reshape(self, x):
        """Merges up to two dimensions and splits the product anew."""
        dim = self.dim(x)
        size = math.prod(x.shape[dim : dim + 2])
        factor = self.rng.choice([f for f in range(1, size + 1) if size % f == 0])
        middle = [size] if factor == 1 else [factor, size // factor]
        return self.g.reshape(x, (*x.shape[:dim], *middle, *x.shape[dim + 2 :]))

    def broadcast(self, x):
        if len(x.shape) >= 4:
            return None
        new = self.rng.randint(0, len(x.shape))
        dims = [dim for dim in range(len(x.shape) + 1) if dim != new]
        return self.g.broadcast(x, dims, (*x.shape[:new], self.extent(), *x.shape[new:]))

    def slice(self, x):
        dim, slices = self.dim(x), [slice(None)] * len(x.shape)
        start = self.rng.randint(0, x.shape[dim] // 2)
        slices[dim] = slice(
            start, self.rng.randint(start + 1, x.shape[dim]), self.rng.randint(1, 3)
        )
        return self.g.slice(x, *slices)

    def concat(self, x):
        dim, shape = self.dim(x), list(x.shape)
        shape[dim] = self.rng.choice([shape[dim], self.extent()])
        return self.g.concat(self.rng.sample([x, self.operand(tuple(shape))], 2), dim)

    def resize(self, x):
        if len(x.shape) < 3:
            return None
        sizes = [self.rng.choice([size, 2 * size, self.extent()]) for size in x.shape[2:]]
        return self.g.resize(x, (*x.shape[:2], *sizes))

    def reduce(self, x):
        if len(x.shape) < 2:
            return None
        return self.g.reduce(self.rng.choice(list(REDUCTIONS)), x, [self.dim(x)])

    def norm(self, x):
        kind, count = self.rng.choice(["layer", "rms"]), self.dim(x) + 1
        if len(x.shape) >= 3 and self.rng.random() < 0.5:
            divisors = [d for d in range(1, x.shape[1] + 1) if x.shape[1] % d == 0]
            kind, count = "group", self.rng.choice(divisors)
        # A small epsilon would magnify the rounding errors of a row that is nearly constant.
        return self.g.norm(kind, count, x, eps=0.25)

    def matmul(self, x):
        if len(x.shape) < 2:
            return None
        batch = self.rng.choice([(), x.shape[:-2]])
        return self.g.matmul(x, self.operand((*batch, x.shape[-1], self.extent())))

    def conv(self, x):
        if not 3 <= len(x.shape) <= 5:
            return None
        size, stride, dilation, low = (
            [self.rng.randint(least, 3) for _ in x.shape[2:]] for least in (1, 1, 1, 0)
        )
        high = [
            max(self.rng.randint(0, 2), (k - 1) * d + 1 - extent - margin)
            for k, d, extent, margin in zip(size, dilation, x.shape[2:], low, strict=True)
        ]
        w = self.g.weight((self.extent(), x.shape[1], *size))
        return self.g.conv(x, w, stride=stride, dilation=dilation, pad=(low, high))

    def grow(self, count):
        steps = [self.unary, self.binary, self.binary, self.constrain, self.transpose, self.reshape]
        steps += [self.broadcast, self.slice, self.concat, self.resize, self.reduce, self.norm]
        steps += [self.matmul, self.conv]
        while len(self.pool) <= count:
            value = self.rng.choice(steps)(self.pool[-1])
            if value:
                self.pool.append(value)
            if self.pool[-1].data.numel() > MAX_ELEMENTS:
                break
        return self.rng.choice(self.pool[1:]), self.pool[-1]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SUFFUSE_RANDOM_GRAPHS", 40))))
def test_random_graph(check, seed):
    grower = Grower(seed)
    results = grower.grow(10)
    # A result may be what is left when larger values cancel, and then carries their errors.
    scale = max(value.data.abs().max().item() for value in grower.pool)
    check(grower.g, *results, scale=scale)
