"""Equal blocks are traced once, and those that only look equal are not."""

import sys
from unittest import mock

import pytest
import torch
from samples import Mlp, assert_right, assert_same
from torch import nn

import suffuse
from suffuse.tracing import blocks

X = torch.linspace(-1, 2, 24).reshape(6, 4)
DEPTH = 0


class Block(nn.Module):
    def __init__(self, use=None, **attributes):
        super().__init__()
        self.mlp, self.use, self.gain = Mlp(4), use or (lambda self, x, y: self.mlp(x) + y), 1.0
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x, y):
        return self.use(self, x, y) * self.gain


class Stack(nn.Module):
    def __init__(self, blocks, step=lambda block, i, x, first: block(x, first)):
        super().__init__()
        self.blocks, self.step = nn.ModuleList(blocks), step

    def forward(self, x):
        first = x = x + 0
        for index, block in enumerate(self.blocks):
            x = self.step(block, index, x, first).tanh()
        return x + first


def compile_and_count(model, **options):
    """Also gives the number of calls that were not traced."""
    with mock.patch.object(blocks, "_repeat", wraps=blocks._repeat) as repeat:
        return suffuse.compile(model, (X,), **options), repeat.call_count


def test_the_ir_is_that_of_tracing_them_all(monkeypatch):
    model = Stack(Block(lambda m, x, y: m.mlp(x.to(x.dtype)).add_(y)) for _ in range(5))
    programs = []
    # The first is given one tensor twice, so the second is traced too.
    for most, count in (blocks._MOST_CHANGES, 3), (0, 0):
        monkeypatch.setattr(blocks, "_MOST_CHANGES", most)
        program, repeats = compile_and_count(model)
        assert repeats == count
        programs.append(program)
    assert programs[0].ir() == programs[1].ir()
    assert_right(programs[0], model, X)


def vary(**values):
    def make():
        return Stack(Block(**{k: v(i) for k, v in values.items()}) for i in range(4))

    return make


def with_hook():
    model = Stack(Block() for _ in range(4))
    model.blocks[2].mlp.up.register_forward_hook(lambda *call: -call[-1])
    return model


def with_tied_weight():
    model = Stack(Block() for _ in range(4))
    model.blocks[3].mlp.up.weight = model.blocks[1].mlp.up.weight
    return model


def with_sibling():
    model = Stack(Block(lambda m, x, y: m.mlp(x) + model.blocks[1].mlp(y)) for _ in range(4))
    return model


def with_lookup(find_key):
    gains = {}
    model = Stack(Block(lambda m, x, y: m.mlp(x) * gains[find_key(m.mlp)]) for _ in range(4))
    gains |= {find_key(block.mlp): index for index, block in enumerate(model.blocks)}
    return model


def set_depth(block, index, x, first):
    with mock.patch.object(sys.modules[__name__], "DEPTH", index):
        return block(x, first)


def note_and_double(self, x, y):
    y[0] *= 2
    return self.mlp(x) * y[0]


def pass_a_list(block, index, x, first):
    return block(x, notes := [3]) + notes[0]


DIFFERENCES = {
    "number": vary(gain=lambda i: 1.0 + i),
    "table": vary(use=lambda _: lambda m, x, y: m.mlp(x) * m.table, table=lambda _: torch.rand(4)),
    "values": vary(
        use=lambda _: lambda m, x, y: x * m.table.tolist()[0], table=lambda _: torch.rand(2)
    ),
    "closure": vary(use=lambda i: lambda m, x, y: m.mlp(x) + i),
    "function": vary(
        use=lambda _: lambda m, x, y: m.act(x), act=[torch.sin, torch.cos].__mul__(2).__getitem__
    ),
    "decorated": vary(use=lambda i: torch.no_grad()(lambda m, x, y: m.mlp(x) + i)),
    "lookup": lambda: with_lookup(lambda module: module),
    "lookup_by_id": lambda: with_lookup(id),
    "hook": with_hook,
    "tied": with_tied_weight,
    "argument": lambda: Stack((Block() for _ in range(4)), lambda b, i, x, _: b(x, i // 2)),
    "global": lambda: Stack((Block(lambda m, x, y: x + DEPTH) for _ in range(6)), set_depth),
    "in_place": lambda: Stack(Block(lambda m, x, y: m.mlp(x) + y.mul_(0.5)) for _ in range(4)),
    "list": lambda: Stack((Block(note_and_double) for _ in range(4)), pass_a_list),
    "sibling": with_sibling,
}


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_a_difference_is_not_missed(difference):
    model = DIFFERENCES[difference]()
    with torch.no_grad():
        assert_same(suffuse.compile(model, (X,))(X), model(X))


def test_a_block_may_give_two_parts_of_one_tensor():
    def step(block, index, x, first):
        head, tail = block(x, 0)
        return torch.cat([tail.mul_(2), head])

    class Parts(Block):
        def forward(self, x, y):
            return (z := self.mlp(x))[:2], z[self.gain :]

    # From row 1, they overlap.
    for start, count in (2, 2), (1, 0):
        model = Stack((Parts(gain=start) for _ in range(3)), lambda *call: step(*call)[:6])
        program, repeats = compile_and_count(model)
        assert repeats == count
        assert_right(program, model, X)


def test_each_block_keeps_its_own_table():
    def make_block():
        return Block(lambda m, x, y: m.mlp(x) * m.table, table=torch.ones(4))

    model = Stack(make_block() for _ in range(4))
    program, repeats = compile_and_count(model)
    assert repeats == 2
    model.blocks[3].table = torch.rand(4)
    program.update_weights(model.state_dict(), buffers={"blocks.3.table": model.blocks[3].table})
    assert_same(program(X), model(X))


def test_each_block_draws_its_own_noise():
    def step(block, index, x, first):
        return block(0 * x, 0 * x) - x

    model = Stack((Block(lambda m, x, y: torch.randn_like(x)) for _ in range(3)), step)
    program, repeats = compile_and_count(model)
    assert (repeats, program.ir().count("sampler.noise")) == (2, 3)
