"""Constraints, strict mode, automatic layouts, links and rank lists."""

import ast
import re

import pytest
import torch
import torch.nn.functional as F
from samples import Mlp, assert_right, assert_same, kinds, line_of, refused, short_line_of, wrap
from torch import nn

import suffuse
from workloads import DiT, UNet

ROWS = {"mesh": {"h": 4}, "layouts": [("h", None)]}


def to_columns(x):
    return suffuse.constrain(x.sin(), (None, "h")) * 2


def test_a_constraint_pins_a_layout_at_its_line(target):
    x = torch.randn(10, 7)
    program = suffuse.compile(wrap(to_columns), (x,), strict=True, target=target, **ROWS)
    assert_right(program, wrap(to_columns), x)
    (collective,) = program.report()["collectives"]
    assert collective["kind"] == "all_to_all"
    assert collective["location"].startswith(short_line_of(to_columns, 1))
    assert "output result0 f32[10, 7]: dimension 1 over h" in program.explain()


def test_a_constraint_does_nothing_in_pytorch():
    x = torch.randn(3, 5, requires_grad=True)
    assert suffuse.constrain(x, ("h", None)) is x
    compiled = torch.compile(to_columns, backend="aot_eager", fullgraph=True)
    exported = torch.export.export(wrap(to_columns), (x,)).module()
    for function in (to_columns, compiled, exported):
        result = function(x)
        torch.testing.assert_close(result, x.sin() * 2)
        torch.testing.assert_close(torch.autograd.grad(result.sum(), x)[0], x.cos() * 2)


def test_a_constraint_does_nothing_without_a_mesh():
    x = torch.randn(3, 5)
    assert_right(suffuse.compile(wrap(to_columns), (x,)), wrap(to_columns), x)


def in_place(x):
    return suffuse.constrain(x * 2, (None, "h")).relu_()


def complex_numbers(x):
    return suffuse.constrain(torch.polar(x, x), [None, ("h",)]).imag


def in_a_branch(x):
    return torch.cond(x[0, 0] > 0, to_columns, lambda y: -to_columns(y), (x,))


@pytest.mark.parametrize("function", [in_place, complex_numbers, in_a_branch])
def test_a_constraint_survives(function):
    x = torch.randn(100, 70)
    program = suffuse.compile(wrap(function), (x,), **ROWS)
    torch.testing.assert_close(program(x), function(x))
    assert "all_to_all" in kinds(program)


def test_a_change_in_place_is_not_lost_across_a_constraint():
    def forward(x):
        doubled = x * 2
        suffuse.constrain(doubled, (None, "h"))[0].zero_()
        return doubled + 1

    with refused(line_of(forward, 3), "changed in place", "use only what it returns"):
        suffuse.compile(wrap(forward), (torch.randn(4, 4),), **ROWS)


@pytest.mark.parametrize(
    ("layout", "fragments"),
    [
        (("h", "h"), ["'h' at most once", "give the mesh an axis for each"]),
        ((None, "w"), ["['h'], given 'w'", "add it to mesh="]),
        (("h",), ["expected 2 items", "given 1"]),
        ((None, object), ["expected axis names and None"]),
    ],
)
def test_a_bad_constraint_is_refused_at_its_line(layout, fragments):
    def forward(x):
        return suffuse.constrain(x, layout)

    with refused(line_of(forward, 1), "suffuse.constrain", *fragments):
        suffuse.compile(wrap(forward), (torch.randn(4, 4),), **ROWS)


@pytest.mark.parametrize(
    ("options", "fragments"),
    [
        ({"layouts": [("h", "h")]}, ["'h' at most once", "give the mesh an axis for each"]),
        ({"layouts": [("w", None)]}, ["given 'w'", "add it to mesh="]),
        ({"layouts": "automatic"}, ["or 'auto', given 'automatic'"]),
        ({"ranks": [0, 1, 1, 3]}, ["rank 1 is listed twice", "with rank 2"]),
        ({"ranks": [0, 1]}, ["ranks: expected a list of 4"]),
        ({"ranks": [0, 1, 2, 4]}, ["from 0 to 3, given 4"]),
        ({"memory_limit": 16}, ["memory limit of 16 bytes", "raise the limit to"]),
        ({"memory_limit": "24 gigs"}, ["memory_limit", '"24 GiB"', 'given "24 gigs"']),
        ({"memory_limit": -1}, ["memory_limit", 'given "-1"']),
        ({"memory_limit": True}, ["memory_limit", "given True"]),
        ({"links": {"w": {}}}, ["links", "['h'], given 'w'"]),
        ({"links": {"h": {"latency": 0}}}, ["links['h']", "'bandwidth'"]),
        ({"links": {"h": {"latency": 0, "bandwidth": 0}}}, ["['bandwidth']", 'given "0"']),
        ({"links": {"h": {"latency": torch.nan, "bandwidth": 1}}}, ["['latency']", '"nan"']),
        ({"weight_layouts": ["up.weight"]}, ["weight_layouts: expected a dict"]),
        ({"weight_layouts": {"upp.weight": None}}, ["'upp.weight' matches no", "['up.weight'"]),
        ({"weight_layouts": {"up.*": ("h", None)}}, ["'up.*' gives to 'up.bias'", "1 items"]),
    ],
)
def test_a_bad_option_is_refused_at_the_call(options, fragments):
    def call():
        suffuse.compile(Mlp(8), (torch.randn(4, 8),), **ROWS | options)

    with refused(*fragments) as caught:
        call()
    assert str(caught.value).startswith(line_of(call, 1))


class Pinnable(nn.Module):
    """Each needs a reshard of what it passes to `pin`."""

    layout = None

    def pin(self, x):
        return x if self.layout is None else suffuse.constrain(x, self.layout)


class Projection(Pinnable):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 16)

    def forward(self, x):
        return self.pin(self.linear(x)).exp()


class Mean(Pinnable):
    def forward(self, x):
        return self.pin(x.mean(1, keepdim=True)).exp()


class Softmax(Pinnable):
    def forward(self, x):
        return self.pin(x.softmax(1))


class Transposed(Pinnable):
    def forward(self, x):
        return suffuse.constrain(x + self.pin(x.T), (None, "h"))


class SplitNorm(Pinnable):
    def forward(self, x):
        return F.layer_norm(self.pin(x), (16,))


class PartialNorm(Pinnable):
    def forward(self, x):
        return F.rms_norm(self.pin(x.sum(1)), (16,), eps=1e-6)


class SplitGain(Pinnable):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(16))

    def forward(self, x):
        return F.rms_norm(x.T, (16,), self.pin(self.weight), 1e-6)


@pytest.mark.parametrize(
    ("make", "weight_layouts", "cause"),
    [
        (Projection, {"*.weight": (None, "h")}, "each rank holds a term"),
        (Mean, None, "each rank holds a term"),
        (Softmax, None, "each rank holds a term"),
        (Transposed, None, 'pass the operand that lies as ("h", None)'),
        (SplitNorm, None, "split over 'h' [normalized_dim_split]"),
        (PartialNorm, None, "partial along 'h' [partial_input]"),
        (SplitGain, {"weight": ("h",)}, "[gamma_mismatch]"),
    ],
)
def test_strict_mode_shows_a_fix_that_works(make, weight_layouts, cause, target):
    module, x = make(), torch.randn(16, 16)
    options = {"mesh": {"h": 4}, "layouts": [(None, "h")], "weight_layouts": weight_layouts}
    assert_right(suffuse.compile(module, (x,), target=target, **options), module, x)
    with refused(f"{line_of(make.forward, 1)} strict mode: ", cause) as caught:
        suffuse.compile(module, (x,), strict=True, target=target, **options)
    assert "dist." not in str(caught.value)
    fix = re.search(r"suffuse.constrain\(x, (.*)\)$", str(caught.value))
    module.layout = ast.literal_eval(fix[1])
    assert_right(suffuse.compile(module, (x,), strict=True, target=target, **options), module, x)


def test_strict_mode_allows_halos(target):
    module, x = nn.Conv1d(2, 2, 3, padding=1), torch.randn(1, 2, 30)
    options = {"mesh": {"h": 4}, "layouts": [(None, None, "h")], "target": target}
    program = suffuse.compile(module, (x,), strict=True, **options)
    assert_right(program, module, x)
    (collective,) = program.report()["collectives"]
    assert collective["kind"] == "halo_exchange"
    # PyTorch's own module has no line of the user's but the call.
    assert collective["location"].startswith("test_layouts.py:")


@pytest.mark.parametrize(
    ("make", "shape"),
    [(lambda: UNet(16), (1, 4, 64, 24)), (lambda: DiT(128, 4, 1), (1, 128, 64))],
    ids=["unet", "dit"],
)
def test_automatic_layouts_split_the_work(make, shape, target):
    module, inputs = make(), (torch.randn(shape), torch.rand(1))
    (whole,) = suffuse.compile(module, inputs).report()["flops"]
    program = suffuse.compile(module, inputs, mesh={"d": 4}, layouts="auto", target=target)
    assert max(program.report()["flops"]) <= 1.2 * whole / 4
    assert_right(program, module, *inputs)
    assert '{"d"' in program.ir("infer")


def test_a_slow_link_changes_the_plan(target):
    module = nn.Sequential(*(nn.Conv2d(8, 8, 3, padding=1) for _ in range(4)))
    x = torch.randn(1, 8, 32, 16)
    options = {"mesh": {"h": 4}, "layouts": [(None, None, "h", None)], "target": target}
    links = [{"latency": 1e-9, "bandwidth": 1e12}, {"latency": "50 ms", "bandwidth": "1GB/s"}]
    fast, slow = (suffuse.compile(module, (x,), links={"h": link}, **options) for link in links)
    assert kinds(fast) == ["halo_exchange"] * 4
    assert len(kinds(slow)) == 1
    assert "dist.halo_exchange" not in slow.ir("collect")
    for program in (fast, slow):
        assert_right(program, module, x)


def test_a_rank_list_says_who_stands_where(target):
    module, x = nn.Linear(8, 4), torch.randn(7, 8)
    program = suffuse.compile(module, (x,), ranks=[2, 0, 3, 1], target=target, **ROWS)
    assert_right(program, module, x)
    assert program.report()["flops"] == [2 * 8 * 4 * rows for rows in (2, 1, 2, 2)]


@pytest.mark.parametrize(
    ("out_layouts", "first", "second"),
    [
        (None, "dimension 2", "dimension 0"),
        ([(None, None, None, "h"), None], "dimension 3", "dimension 0"),
        ({"field": (None,) * 4, "rows": (None, "h")}, "replicated", "dimension 1"),
    ],
)
def test_results_have_the_layouts_that_are_asked_for(out_layouts, first, second):
    def forward(x):
        # Sorting the rows moves the split.
        return {"field": x.sort(2).values, "rows": x[0, 0] * 2}

    x, layouts = torch.randn(2, 2, 30, 6), [(None, None, "h", None)]
    options = {"mesh": {"h": 3}, "layouts": layouts, "out_layouts": out_layouts}
    program = suffuse.compile(wrap(forward), (x,), **options)
    assert_same(program(x), forward(x))
    assert f"result0 f32[2, 2, 30, 6]: {first}" in program.explain()
    assert f"result1 f32[30, 6]: {second}" in program.explain()


def test_the_layout_of_a_lone_result_may_be_in_a_list():
    x = torch.randn(6, 4)
    for out_layouts in (None, "h"), [(None, "h")], [None, "h"]:
        program = suffuse.compile(torch.nn.Tanh(), (x,), mesh={"h": 2}, out_layouts=out_layouts)
        assert "result0 f32[6, 4]: dimension 1 over h" in program.explain()
    with refused("out_layouts: the layout of 'result': expected 2 items"):
        suffuse.compile(torch.nn.Tanh(), (x,), mesh={"h": 2}, out_layouts=("h",))
