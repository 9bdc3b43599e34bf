"""`torch.cond` runs one side."""

import json

import diffusers
import pytest
import torch
from samples import assert_same, kinds, line_of, refused, wrap
from torch import nn

import suffuse
from harness import pipelines

ROWS = {"mesh": {"x": 3}, "layouts": [("x", None)], "threads": 1}


def list_started(program, x, folder):
    program.using(trace=folder / "trace.json")(x)
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    return {each["name"].split()[1] for each in events if each.get("cat") == "start"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_only_one_side_runs_with_its_collectives(target, tmp_path, dtype):
    def choose(x):
        return torch.cond(x.sum() > 0, lambda x: x.flip(0) * 2, lambda x: -x, (x,))

    x = torch.rand(7, 4).to(dtype)
    program = suffuse.compile(wrap(choose), (x,), target=target, **ROWS)
    for _ in range(3):
        assert_same((program(x), program(-x)), (x.flip(0) * 2, x), 0)
    assert list_started(program, -x, tmp_path) == {"all_reduce"}
    assert list_started(program, x, tmp_path) > {"all_reduce"}


def look_up(table, index):
    def read(table, index):
        return table[index[None]][0]

    return torch.cond(index < len(table), read, lambda table, _: table.sum(), (table, index))


def test_a_check_counts_only_where_its_side_runs():
    table, indices = torch.randn(3), torch.tensor([0, 7, 2, 3, 1])
    want = torch.stack([table[i] if i < 3 else table.sum() for i in indices])
    for options in {"batch_size": 1}, {"batch_size": 3}, {"mesh": {"dp": 2}, "batch_size": 2}:
        assert_same(suffuse.map(lambda i: look_up(table, i), indices, **options), want)
    with refused("out of range"):
        suffuse.map(lambda i: look_up(table, i), -indices, 3)


def test_one_rank_decides_where_ranks_could_round_differently():
    class Router(nn.Linear):
        def forward(self, x, key):
            return torch.cond(super().forward(key).sum() > 0, torch.sin, torch.cos, (x,))

    model, x, key = Router(4, 4), torch.randn(7, 4), torch.randn(1, 4)
    options = ROWS | {
        "layouts": [("x", None), (None, None)],
        "weight_layouts": {"weight": (None, None)},
    }
    program = suffuse.compile(model, (x, key), **options)
    assert kinds(program) == ["broadcast"]
    for each in key, -key:
        assert_same(
            program(x, each), x.sin() if nn.Linear.forward(model, each).sum() > 0 else x.cos()
        )


def test_a_predicate_that_could_differ_between_ranks_is_refused_at_its_line():
    def by_row(x):
        return torch.cond(x.sum(1) > 0, torch.sin, torch.cos, (x,))

    with refused(line_of(by_row, 1)):
        suffuse.compile(wrap(by_row), (torch.ones(3, 4),), **ROWS)

    def by_example(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    with refused(line_of(by_example, 1), "strict mode"):
        suffuse.map(by_example, torch.ones(4, 3), mesh={"dp": 2}, strict=True)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.early, self.late = (pipelines.make_wan().transformer for _ in range(2))
        self.late.proj_out.bias.data += 1

    def forward(self, x, t, text):
        def call(expert):
            return lambda x, t, text: expert(x, t, text, return_dict=False)[0].contiguous()

        return torch.cond(t[0] >= 875, call(self.early), call(self.late), (x, t, text))


@torch.no_grad()
def test_two_experts_are_one_loop():
    model, scheduler = Experts(), diffusers.FlowMatchEulerDiscreteScheduler(shift=5.0)
    config = model.early.config
    x, text = torch.randn(1, config.in_channels, 2, 6, 4), torch.randn(1, 3, config.text_dim)
    options = {"mesh": {"x": 3}, "layout": (None, None, None, "x", None), "threads": 1}
    sampler = suffuse.Sampler(model, scheduler, latents=x, steps=5, cond={"text": text}, **options)
    scheduler.set_timesteps(5)
    assert scheduler.timesteps[1] > 875 > scheduler.timesteps[-2]
    for t in scheduler.timesteps:
        expert = model.early if t >= 875 else model.late
        x = scheduler.step(expert(x, t[None], text).sample, t, x).prev_sample
    assert_same(sampler(), x, 1e-4)
