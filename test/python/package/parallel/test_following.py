"""A parallelized module is never stale, and compiles no more than it must."""

import dataclasses
import math
import os
import sys
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from samples import Mlp, assert_same
from torch import nn
from twins import Layer, Twins, count_eager_products, counting_captures, falling_back, list_programs

import suffuse
from suffuse.support.tensors import find_address

X = torch.linspace(-1, 2, 24).reshape(6, 4)
GAIN = 2


def step(model):
    with torch.enable_grad():
        model.up.weight.sin().sum().backward()
    torch.optim.AdamW(model.parameters(), 0.1, fused=True).step()


NEW_VALUES = {
    "load_state_dict": lambda m: m.load_state_dict(
        {k: -v.double() for k, v in m.state_dict().items()}
    ),
    "assign": lambda m: m.load_state_dict({k: -v for k, v in m.state_dict().items()}, assign=True),
    "in_place": lambda m: m.up.weight.mul_(2),
    "through_data": lambda m: m.up.weight.data.add_(1),
    "one_element": lambda m: m.down.bias.data[1:2].fill_(5),
    "new_data": lambda m: setattr(m.up.bias, "data", torch.randn(16)),
    "other_strides": lambda m: setattr(m.up.weight, "data", m.up.weight.data.view(4, 16).T),
    "numpy": lambda m: m.up.weight.detach().numpy().fill(0.5),
    "optimizer": step,
    "there_and_back": lambda m: m.half().float(),
}


@pytest.mark.parametrize("change", NEW_VALUES)
def test_new_values_of_weights_compile_nothing(change):
    twins = Twins(lambda: Mlp(4))
    before = twins.check(X)
    with counting_captures() as captures:
        twins.change(NEW_VALUES[change])
        assert not torch.equal(twins.check(X), before)
    assert (captures.call_count, twins.count_programs()) == (0, 1)


def test_new_values_reach_every_shape_and_target(target):
    twins = Twins(lambda: Mlp(4), target=target)
    for _ in range(2):
        twins.check(X)
        twins.check(X[:3])
        twins.change(NEW_VALUES["through_data"])
    assert twins.count_programs() == 2


def test_a_view_that_numpy_keeps_is_followed():
    twins = Twins(lambda: Layer(lambda m, x: m.layer(x) + m.table, table=torch.zeros(4)))
    twins.check(X)
    views = [
        x.detach().numpy() for m in (twins.plain, twins.split) for x in (m.layer.bias, m.table)
    ]
    for _ in range(2):
        twins.check(X)
        for view in views:
            view += 1
    twins.check(X)


def test_weights_take_no_more_memory(tmp_path):
    model = Mlp(4)
    save_file(model.state_dict(), tmp_path / "mapped.safetensors")
    model.load_state_dict(load_file(tmp_path / "mapped.safetensors"), assign=True)
    want = model(X)
    assert_same(suffuse.parallelize(model)(X), want)
    (program,) = list_programs(model)
    assert find_address(program._weights.values["up.weight"]) == find_address(model.up.weight)
    model.up.weight.data.zero_()
    assert_same(model(X), model.forward(X))


def read_setting(name):
    return os.environ.get(name, "x")


def use_settings(self, x):
    y = (
        self.act(self.decorated(self.layer(x)).exp())
        * getattr(self.layer.bias, "gain", 1)
        * GAIN
        * type(self).factor
        * len(read_setting("a_setting"))
    )
    return (
        F.softplus(y + self.table * self.options["gains"][0] + self.array[1])
        * self.numbers.tolist()[0]
    )


class Settable(Layer):
    factor = 1

    def __init__(self):
        super().__init__(use_settings, act=nn.Tanh(), table=torch.arange(4.0))
        self.decorated = torch.no_grad()(lambda x: x)
        self.options, self.array, self.numbers = {"gains": [1]}, np.arange(2.0), torch.ones(2)


def replace_forward(model):
    model.layer.forward = partial(lambda run, x: run(x).flip(0), model.layer.forward)


CHANGES = {
    "submodule": lambda m, _: setattr(m, "act", nn.ReLU()),
    "class": lambda m, _: setattr(m.act, "__class__", nn.Sigmoid),
    "item": lambda m, _: m.options["gains"].insert(0, 3),
    "table": lambda m, _: m.table.neg_(),
    "numbers": lambda m, _: m.numbers.add_(1),
    "array": lambda m, _: m.array.fill(4),
    "hook": lambda m, _: m.layer.register_forward_hook(lambda *call: -call[-1]),
    "forward": lambda m, _: replace_forward(m),
    "parametrization": lambda m, _: nn.utils.parametrize.register_parametrization(
        m.layer, "weight", nn.Softplus()
    ),
    "decorated": lambda m, _: setattr(m, "decorated", torch.no_grad()(lambda x: -x)),
    "attribute_of_a_weight": lambda m, _: setattr(m.layer.bias, "gain", 2),
    "method_of_tensors": lambda _, patch: patch.setattr(torch.Tensor, "exp", lambda x: x + 1),
    "class_attribute": lambda _, patch: patch.setattr(Settable, "factor", 3),
    "global": lambda _, patch: patch.setattr(sys.modules[__name__], "GAIN", 5),
    "environment": lambda _, patch: patch.setenv("a_setting", "xyz"),
    "function_of_pytorch": lambda _, patch: patch.setattr(F, "softplus", lambda x: x.sin()),
    "method_of_pytorch": lambda _, patch: patch.setattr(nn.Tanh, "forward", lambda _, x: x.cos()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_of_state_is_followed(change, monkeypatch):
    twins = Twins(Settable)
    before = twins.check(X)
    twins.change(lambda model: CHANGES[change](model, monkeypatch))
    assert not torch.allclose(twins.check(X), before)
    assert count_eager_products(twins.split, X) == 0


@dataclasses.dataclass
class Condition:
    shift: torch.Tensor

    def apply(self, x):
        return x + GAIN * self.shift


def test_what_the_method_of_an_argument_reads_is_followed(monkeypatch):
    twins = Twins(lambda: Layer(lambda self, x, condition: condition.apply(self.layer(x))))
    for gain in 2, 3:
        monkeypatch.setattr(sys.modules[__name__], "GAIN", gain)
        assert_same(twins.split(X, Condition(X)), twins.plain(X, Condition(X)))


def test_a_state_that_comes_back_finds_its_program():
    twins = Twins(Settable)
    twins.check(X)
    twins.change(lambda model: model.double())
    twins.check(X.double(), tolerance=1e-7)
    twins.change(lambda model: model.float())
    with counting_captures() as captures:
        twins.check(X)
    assert captures.call_count == 0
    twins.change(lambda model: setattr(model, "label", "without effect"))
    twins.check(X)
    assert twins.count_programs() == 2


def test_compiling_keeps_the_containers_that_others_share():
    model = nn.Sequential(Settable())
    options = model[0].options
    suffuse.parallelize(model)(X)
    assert model[0].options is options


USES = {
    "product": lambda x, s: s * x + x / s - (1 - s) * 3,
    "alpha": lambda x, s: torch.add(x, x, alpha=s).clamp(max=s),
    "tensor": lambda x, s: (
        x * torch.tensor([s], dtype=torch.float32 if isinstance(s, float) else int)
    ),
    "full": lambda x, s: x + torch.full((4,), s),
    "put": lambda x, s: x.__setitem__(slice(2), s) or x,
    "branch": lambda x, s: x if s == 1.0 else x * s,
}


@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize("use", USES)
def test_a_float_becomes_an_input_after_its_first_change(use, is_argument):
    def forward(self, x, options):
        return USES[use](self.layer(x), options.get("scale", self.scales["a"]))

    twins = Twins(lambda: Layer(forward, scales={"a": 1.0}))
    for scale in 1.0, 0.3, 0.7, -2.5:
        twins.change(lambda model, scale=scale: is_argument or model.scales.update(a=scale))
        twins.check(X, {"scale": scale} if is_argument else {})
    assert twins.count_programs() == 2
    twins.change(lambda model: model.scales.update(a=1.0))
    twins.check(X, {"scale": 1.0} if is_argument else {})


OTHER_USES = {
    "python": lambda x, s: x * math.sqrt(s) * float(np.cos(s)) * len(f"{s}"),
    "size": lambda x, s: x[:, : int(s)],
    "setting": lambda x, s: F.layer_norm(x, (4,), eps=s),
    "type": lambda x, s: x * s if type(s) is float else x,
    "rounded": lambda x, s: (x * s).long() + (x > 0).long() * s,
}


@pytest.mark.parametrize("use", OTHER_USES)
def test_a_float_that_python_needs_is_right_too(use):
    twins = Twins(lambda: Layer(lambda self, x, s: OTHER_USES[use](self.layer(x), s)))
    for scale in 1.5, 2.25, 3.0, 2.25:
        twins.check(X, scale)
    assert count_eager_products(twins.split, X, 3.0) == 0


def test_a_float_of_numpy_becomes_an_input_too():
    twins = Twins(lambda: Layer(lambda m, x, s: m.layer(x) * (np.float64(2) * s) if s > 0 else x))
    for scale in np.linspace(1, 2, 4):
        twins.check(X, scale)
    assert twins.count_programs() == 2


def test_a_step_number_becomes_an_input():
    twins = Twins(lambda: Layer(lambda m, x, t: m.layer(x) * torch.tensor([t]) + (t > 2)))
    for t in 9, 7, 5, 3:
        twins.check(X, t)
    assert twins.count_programs() == 2
    twins.check(X, 1)


def test_a_tensor_that_is_replaced_becomes_an_input():
    twins = Twins(lambda: Layer(lambda m, x: m.layer(x) * m.time, time=torch.tensor(1.0)))
    with counting_captures() as captures:
        for time in 1.0, 2.0, 3.0, 4.0:
            twins.change(lambda model, time=time: setattr(model, "time", torch.tensor(time)))
            twins.check(X)
    assert captures.call_count == 2


def test_what_a_call_notes_about_its_input_is_written():
    def forward(self, x):
        self.size, self.rows = tuple(x.shape), len(x)
        return self.layer(x)

    twins = Twins(lambda: Layer(forward))
    for rows in 6, 3, 3, 6, 3:
        twins.check(X[:rows])
        assert (twins.split.size, twins.split.rows) == ((rows, 4), rows)
    assert twins.count_programs() == 2


def test_a_cached_table_is_written():
    def forward(self, x):
        if self.rows != len(x):
            self.rows, self.table = len(x), torch.arange(len(x))[:, None].cos()
        return self.layer(x) * self.table

    twins = Twins(lambda: Layer(forward, rows=0, table=None))
    for rows in 6, 6, 3, 3, 6:
        twins.check(X[:rows])
        assert_same([twins.split.rows, twins.split.table], [rows, twins.plain.table])
    assert twins.count_programs() == 2
    assert_same(suffuse.unparallelize(twins.split)(X), twins.plain(X))


@pytest.mark.parametrize(
    "make_table",
    [lambda m, x, s: torch.full((4,), s), lambda m, x, s: m.layer.bias * len(x)],
    ids=["number", "weight"],
)
def test_a_cached_table_keeps_what_the_first_call_had(make_table):
    def forward(self, x, scale):
        self.table = make_table(self, x, scale) if self.table is None else self.table
        return self.layer(x) + self.table

    twins = Twins(lambda: Layer(forward, table=None))
    for rows, scale in (6, 1.5), (6, 1.5), (3, 2.5):
        twins.check(X[:rows], scale)
        twins.change(lambda model: model.layer.bias.add_(1))


def test_a_buffer_that_each_call_replaces_is_written():
    def forward(self, x):
        self.steps = torch.arange(4.0) / len(x)
        return self.layer(x) * self.steps

    twins = Twins(lambda: nn.Sequential(Layer(forward, steps=nn.Buffer(torch.zeros(4)))))
    for rows in 6, 3, 6:
        twins.check(X[:rows])
        assert_same(twins.split.state_dict(), twins.plain.state_dict())
    assert twins.count_programs() == 2


def test_a_changing_number_that_a_call_notes_is_written():
    def forward(self, x, scale):
        self.last = scale
        return self.layer(x) * scale

    twins = Twins(lambda: Layer(forward))
    for scale in 0.1, 0.2, 0.3, 0.4, 0.2:
        twins.check(X, scale)
        assert twins.split.last == scale
    assert twins.count_programs() <= 3


def test_a_call_may_compare_a_number_with_the_last():
    def forward(self, x, t):
        is_new_run, self.last = t > self.last, t
        return self.layer(x) * (2 if is_new_run else 1)

    twins = Twins(lambda: Layer(forward, last=10.0))
    with falling_back("'last'"):
        for t in 9.0, 7.0, 5.0, 8.0, 6.0, 6.5:
            twins.check(X, t)


def test_an_attribute_of_a_weight_that_changes_is_followed():
    twins = Twins(lambda: Layer(lambda m, x: m.layer(x) * m.layer.bias.gain))
    for gain in 1.0, 2.0, 3.0:
        twins.change(lambda model, gain=gain: setattr(model.layer.bias, "gain", gain))
        twins.check(X)


def test_a_weight_that_a_hook_computes_is_followed():
    with pytest.warns(FutureWarning):
        twins = Twins(lambda: nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 4))))
    twins.check(X)
    twins.change(lambda model: model[0].weight_g.mul_(3))
    twins.check(X)
    assert twins.count_programs() == 1
