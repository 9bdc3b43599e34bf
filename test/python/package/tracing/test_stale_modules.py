"""`update_weights` follows what has changed in a module, or refuses."""

import gc
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from samples import assert_same, refused
from torch import nn

import suffuse

X = torch.linspace(-1, 2, 6).reshape(2, 3)


class Adapted(nn.Module):
    """A layer with adapters, whose settings lie as peft's do."""

    def __init__(self):
        super().__init__()
        self.base, self.dropout = nn.Linear(3, 3), nn.Identity()
        self.adapters = nn.ModuleDict({name: nn.Linear(3, 3, bias=False) for name in "ab"})
        self.scaling, self.active, self.merged = {"a": 1.0, "b": 0.5}, ["a"], []
        self.is_disabled, self.gain, self.table = False, torch.tensor(2.0), torch.arange(3.0)
        self.label = "unused"

    def forward(self, x):
        y = self.base(x)
        for name in () if self.is_disabled or self.merged else self.active:
            y = y + self.scaling[name] * self.adapters[name](self.dropout(x))
        return y * self.gain + self.table

    def merge(self):
        self.base.weight.data += self.scaling["a"] * self.adapters["a"].weight.data
        self.merged.append("a")


CHANGES = {
    "self.scaling['a'] was 1.0, and is 0.3": lambda model: model.scaling.update(a=0.3),
    "self.active[0] was 'a', and is 'b'": lambda model: setattr(model, "active", ["b"]),
    "self.is_disabled was False": lambda model: setattr(model, "is_disabled", True),
    "self.merged[0]": Adapted.merge,
    "self.dropout was a Identity": lambda model: setattr(model, "dropout", nn.ReLU()),
    "self.gain was a tensor of 2.0": lambda model: model.gain.mul_(2),
    "self.table has changed": lambda model: model.table.add_(1),
    "_forward_hooks": lambda model: model.base.register_forward_hook(lambda *call: -call[-1]),
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_change_that_no_state_dict_holds_is_refused(message):
    model = Adapted()
    program, want = suffuse.compile(model, (X,)), model(X)
    CHANGES[message](model)
    with refused(message):
        program.update_weights(model.state_dict())
    assert_same(program(X), want)


class Set(nn.Module):
    def __init__(self, use, setting):
        super().__init__()
        self.layer, self.use, self.setting = nn.Linear(3, 3), use, setting

    def forward(self, x):
        return self.use(self, self.layer(x))


def normalise_and_scale(self, x):
    self.setting = float(self.setting)
    return x * self.setting


def run_in_order(self, x):
    for function in self.setting.values():
        x = function(x)
    return x


TABLES = torch.randn(2, 3).unbind()
STEPS = {"sin": torch.sin, "exp": torch.exp}
# How a setting is used, and its two values.
SETTINGS = {
    "literal": (lambda self, x: x * torch.tensor(self.setting), [1.0, 1, 1], [1.0, 2, 3]),
    "numpy": (lambda self, x: x * torch.tensor(self.setting ** np.arange(3)), 2, 3),
    "choice": (lambda self, x: x * TABLES[self.setting], 0, 1),
    "numbers": (lambda self, x: x * self.setting.tolist()[1], *TABLES),
    "rewritten": (normalise_and_scale, 1, 3),
    "partial": (lambda self, x: self.setting(x), partial(torch.sin), partial(torch.cos)),
    "order": (run_in_order, STEPS, dict(reversed(STEPS.items()))),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_changed_setting_is_refused_however_it_is_used(name):
    use, old, new = SETTINGS[name]
    model = Set(use, old)
    program = suffuse.compile(model, (X,))
    model(X)
    program.update_weights(model.state_dict())
    model.setting = new
    with refused("self.setting"):
        program.update_weights(model.state_dict())


def test_a_change_without_effect_is_taken():
    model = Adapted()
    program = suffuse.compile(model, (X,))
    model.label, model.scaling["b"] = "renamed", 7.0
    nn.init.normal_(model.eval().base.weight)
    model.table.add_(1)
    program.update_weights(model.state_dict(), buffers={"table": model.table})
    assert_same(program(X), model(X))


def test_a_sampler_guards_its_model():
    class Denoiser(Adapted):
        def forward(self, x, t):
            return super().forward(x)

    model = Denoiser()
    sampler = suffuse.Sampler(model, "edm", latents=X, steps=2)
    model.scaling["a"] = 0.3
    with refused("self.scaling['a'] was 1.0"):
        sampler.program.update_weights(model.state_dict())
    model.scaling["a"] = 1.0
    sampler.program.update_weights(model.state_dict())


def test_a_program_does_not_keep_its_module_alive():
    model = Adapted()
    program, state, alive = suffuse.compile(model, (X,)), model.state_dict(), weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None
    program.update_weights(state)


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.fused = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
        self.rows = self.fused.weight.detach()[1:3, :, 0, 1].T
        self.shift = self.fused.bias.data[3]

    def forward(self, x):
        return x @ self.rows + self.shift


def test_a_view_of_a_weight_follows_it(tmp_path):
    program, other = suffuse.compile(Viewing(), (X,)), Viewing()
    program.save(tmp_path / "p.sfb")
    for each in program, suffuse.load(tmp_path / "p.sfb"):
        each.update_weights({k: v.contiguous() for k, v in other.state_dict().items()})
        assert_same(each(X), other(X))
        with refused("missing weight 'fused.bias'"):
            each.update_weights({"fused.weight": other.fused.weight})


def test_a_view_that_no_longer_follows_its_weight_is_refused():
    model = Viewing()
    program = suffuse.compile(model, (X,))
    model.load_state_dict(Viewing().state_dict(), assign=True)
    with refused("self.rows was a view of a weight"):
        program.update_weights(model.state_dict())
