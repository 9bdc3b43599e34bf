"""Grows random graphs, with random layouts, on random meshes."""

import functools
import itertools
import math

import torch

from harness.graph import REDUCTIONS, Graph

MAX_ELEMENTS = 20_000


def draw_mesh(rng):
    """Returns a Graph that is still empty."""
    axes = "xyz"[: rng.choice([1, 1, 2, 2, 3])]
    largest = {1: 7, 2: 3, 3: 2}[len(axes)]
    mesh = {axis: rng.randint(2, largest) for axis in axes}
    if len(axes) > 1 and rng.random() < 0.25:
        mesh[rng.choice(axes)] = 1
    count = math.prod(mesh.values())
    ranks = rng.sample(range(count), count) if rng.random() < 0.4 else None
    return Graph(rng.randrange(2**32), ranks, **mesh)


def draw_shards(rng, extent, count):
    """Spells out shards that may be uneven, empty, out of order, in segments or overlapping."""
    runs = rng.choice([count, count, 2 * count])
    cuts = [0, *sorted(rng.randint(0, extent) for _ in range(runs - 1)), extent]
    owners = [run % count for run in range(runs)]
    if rng.random() < 0.2:
        rng.shuffle(owners)
    margin = rng.choice([0, 0, 0, 1, 2])
    held = [set() for _ in range(count)]
    for owner, (begin, end) in zip(owners, itertools.pairwise(cuts), strict=True):
        held[owner].update(range(max(0, begin - margin), min(extent, end + margin)))

    def spell(indices):
        begins = sorted(i for i in indices if i - 1 not in indices)
        ends = sorted(i + 1 for i in indices if i + 1 not in indices)
        return "[" + ",".join(f"{b}:{e}" for b, e in zip(begins, ends, strict=True)) + "]"

    return ",".join(map(spell, held))


class Grower:
    """Each step takes a value and returns a new one, or None if it does not apply."""

    def __init__(self, graph, rng, dtype="f32"):
        self.g, self.rng, self.dtype = graph, rng, dtype
        self.pool = [self.fresh(tuple(self.extent() for _ in range(rng.randint(2, 4))))]

    def extent(self):
        return self.rng.choice([1, 2, 3, 4, 5, 6, 7, 9, 12, 17])

    def divisor(self, number):
        return self.rng.choice([d for d in range(1, number + 1) if number % d == 0])

    def layout(self, shape):
        """Returns the `dims` and the `root` of a layout."""
        dims, root = [""] * len(shape), ""
        for axis in self.rng.sample(list(self.g.mesh), len(self.g.mesh)):
            chance = self.rng.random()
            if chance < 0.75:
                dims[self.rng.randrange(len(shape))] += axis
            elif chance < 0.85:
                root += axis
        for dim, axes in enumerate(dims):
            if axes and self.rng.random() < 0.3:
                count = math.prod(self.g.mesh[axis] for axis in axes)
                dims[dim] += "=" + draw_shards(self.rng, shape[dim], count)
        return " ".join(word or "." for word in dims), "".join(sorted(root))

    def fresh(self, data, dtype=None):
        """`data` is a tensor, or the shape of a random one."""
        dims, root = self.layout(data if isinstance(data, tuple) else data.shape)
        return self.g.input(
            data, dims if self.rng.random() < 0.9 else None, dtype or self.dtype, root
        )

    def weight(self, shape):
        return self.g.weight(shape, self.dtype)

    def operand(self, shape):
        """Prefers a value that exists, which makes the graph more than a chain."""
        known = [value for value in self.pool if value.shape == shape]
        if known and self.rng.random() < 0.6:
            return self.rng.choice(known)
        return self.fresh(shape) if self.rng.random() < 0.7 else self.weight(shape)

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
        return self.g.constrain(x, *self.layout(x.shape))

    def transpose(self, x):
        return self.g.transpose(x, self.rng.sample(range(len(x.shape)), len(x.shape)))

    def reshape(self, x):
        """Merges up to three dimensions and splits the product anew."""
        first = self.dim(x)
        end = first + self.rng.randint(1, 3)
        rest, middle = math.prod(x.shape[first:end]), []
        for _ in range(self.rng.randint(0, 2)):
            middle.append(self.divisor(rest))
            rest //= middle[-1]
        shape = (*x.shape[:first], *middle, rest, *x.shape[end:])
        return self.g.reshape(x, shape) if len(shape) <= 5 else None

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
        parts = [x, self.operand(tuple(shape)), *[x] * (self.rng.random() < 0.2)]
        return self.g.concat(self.rng.sample(parts, len(parts)), dim)

    def resize(self, x):
        if len(x.shape) < 3:
            return None
        sizes = [self.rng.choice([size, 2 * size, self.extent()]) for size in x.shape[2:]]
        return self.g.resize(x, (*x.shape[:2], *sizes))

    def reduce(self, x):
        if len(x.shape) < 2:
            return None
        dims = sorted({self.dim(x) for _ in range(min(2, len(x.shape) - 1))})
        return self.g.reduce(self.rng.choice(list(REDUCTIONS)), x, dims)

    def norm(self, x):
        kind, count = self.rng.choice(["layer", "rms"]), self.dim(x) + 1
        if len(x.shape) >= 3 and self.rng.random() < 0.5:
            kind, count = "group", self.divisor(x.shape[1])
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
        groups = self.rng.choice([1, 1, self.divisor(x.shape[1])])
        channels = self.extent() if groups == 1 else groups * self.rng.randint(1, 2)
        w = self.weight((channels, x.shape[1] // groups, *size))
        bias = self.weight((channels,)) if self.rng.random() < 0.5 else None
        return self.g.conv(x, w, bias, stride=stride, dilation=dilation, pad=(low, high))

    def reverse(self, x):
        return self.g.reverse(x, sorted({self.dim(x), self.dim(x)}))

    def position(self, x):
        strides = [self.rng.randint(0, 3) for _ in x.shape]
        iota = self.g.cast(self.g.iota(x.shape, strides), self.dtype, "sitofp")
        return self.g.add(x, self.g.map("math.sin", torch.sin, iota))

    def gather(self, x):
        """The indices are a constant, which may ascend or descend, an iota, or an input."""
        dim, shape = self.dim(x), (self.extent(),)
        if len(x.shape) < 4 and self.rng.random() < 0.4:
            shape += (self.rng.randint(1, 3),)
        values = [self.rng.randrange(x.shape[dim]) for _ in range(math.prod(shape))]
        order = self.rng.choice([values, sorted(values), sorted(values), sorted(values)[::-1]])
        data, chance = torch.tensor(order).reshape(shape), self.rng.random()
        if chance < 0.45:
            indices = self.g.table(data)
        elif chance < 0.7:
            indices = self.fresh(data, self.rng.choice(["i32", "i64"]))
        else:
            strides = [self.rng.randint(0, 3), 1][: len(shape)]
            room = x.shape[dim] - math.prod(shape[1:])
            if room < 0:
                return None
            rows = room // strides[0] + 1 if strides[0] else shape[0]
            indices = self.g.iota((rows, *shape[1:]), strides)
        return self.g.gather(x, indices, dim)

    def taps(self, x):
        """Combines shifted slices, as a pool does."""
        dim, slices, taps = self.dim(x), [slice(None)] * len(x.shape), []
        reach, step = self.rng.randint(0, min(4, x.shape[dim] - 1)), self.rng.randint(1, 2)
        for start in range(reach + 1):
            slices[dim] = slice(start, x.shape[dim] - reach + start, step)
            taps.append(self.g.slice(x, *slices))
        return functools.reduce(self.g.add, taps)

    def add_terms(self, x):
        """Adds or subtracts results that may be partial, by the same reduction or by others."""
        if len(x.shape) < 2:
            return None
        dim, width, layout = self.dim(x), self.extent(), self.layout(x.shape)
        is_product = self.rng.random() < 0.5

        def term(y):
            if self.rng.random() < 0.7:
                y = self.g.constrain(y, *layout)
            if is_product:
                return self.g.matmul(y, self.weight((x.shape[-1], width)))
            return self.g.reduce(self.rng.choice(["sum", "sum", "sum", "max"]), y, [dim])

        total = term(x)
        for _ in range(self.rng.randint(1, 2)):
            op = self.rng.choice([("arith.addf", torch.add), ("arith.subf", torch.sub)])
            other = total if self.rng.random() < 0.1 else term(self.operand(x.shape))
            total = self.g.map(*op, total, other)
        return total

    def attention(self, x):
        if len(x.shape) > 4 or x.shape[-1] > 64:
            return None
        # Bounded scores keep the softmax from magnifying rounding errors.
        q = self.g.tanh(self.g.reshape(x, (1,) * (4 - len(x.shape)) + x.shape))
        batch, heads, queries, depth = q.shape
        k = v = q
        if self.rng.random() < 0.8:
            leading = (batch, self.divisor(heads), self.rng.choice([queries, self.extent()]))
            k, v = self.fresh((*leading, depth)), self.operand((*leading, self.extent()))
        keys, mask, upto = k.shape[2], None, None
        if self.rng.random() < 0.5:
            shape = tuple(self.rng.choice([1, n]) for n in (batch, heads, queries, keys))
            mask = self.fresh(
                self.g.random(shape).masked_fill(self.g.random(shape, "i1"), -math.inf)
            )
        if (chance := self.rng.random()) < 0.3:
            upto = self.g.iota((queries,), [1])
        elif chance < 0.5:
            last = [self.rng.randint(-2, keys + 1) for _ in range(queries)]
            upto = self.fresh(torch.tensor(last), "i64")
        return self.g.attention(q, k, v, mask, upto)

    def grow(self, count):
        """Returns two results."""
        steps = [self.unary, self.binary, self.binary, self.constrain, self.transpose, self.reshape]
        steps += [self.broadcast, self.slice, self.concat, self.resize, self.reduce, self.norm]
        steps += [self.matmul, self.conv, self.reverse, self.position, self.gather, self.taps]
        steps += [self.add_terms, self.attention, self.reshape, self.concat]
        while len(self.pool) <= count:
            value = self.rng.choice(steps)(self.pool[-1])
            if value:
                self.pool.append(value)
            if len(self.pool) > 1 and self.pool[-1].data.numel() > MAX_ELEMENTS:
                break
        return [
            result.pinned(*self.layout(result.shape)) if self.rng.random() < 0.4 else result
            for result in (self.rng.choice(self.pool[1:]), self.pool[-1])
        ]


def grow_graphs(graph, rng, count, dtype="f32"):
    """Their results, each with the largest value of its graph.

    A result may be what is left when larger values cancel, and then carries their errors.
    """
    results, scales = [], []
    for _ in range(count):
        grower = Grower(graph, rng, dtype)
        results += grower.grow(8)
        scales += [max(value.data.abs().max().item() for value in grower.pool)] * 2
    return results, scales
