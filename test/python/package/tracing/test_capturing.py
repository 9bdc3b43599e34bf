"""Tracing leaves a module as it was, and what the module does besides returning is not lost."""

import copy
import functools
import itertools
import random
import sys
import threading
import weakref
from collections import Counter, defaultdict, deque
from types import SimpleNamespace

import diffusers
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from samples import assert_same, line_of, refused, wrap
from torch import nn

import suffuse

X = torch.linspace(-1, 2, 4)
TABLES = {}


def make_table():
    return torch.arange(4.0).cos()


class Helper:
    table = None

    def __call__(self):
        if self.table is None:
            self.table = make_table()
        return self.table


class Slotted:
    __slots__ = ("table",)

    def __call__(self):
        if not hasattr(self, "table"):
            self.table = make_table()
        return self.table


class InClass:
    table = None

    def __call__(self):
        if InClass.table is None:
            InClass.table = make_table()
        return InClass.table


class Lazy:
    @functools.cached_property
    def table(self):
        return make_table()

    def __call__(self):
        return self.table


def in_global():
    if "cos" not in TABLES:
        TABLES["cos"] = make_table()
    return TABLES["cos"]


def in_closure():
    table = None

    def get():
        nonlocal table
        table = make_table() if table is None else table
        return table

    return get


def in_default(kept=[]):  # noqa: B006
    if not kept:
        kept.append(make_table())
    return kept[0]


def in_weak_keys():
    tables = weakref.WeakKeyDictionary()
    return lambda: tables.setdefault(make_table, make_table())


CACHES = {
    "weak_keys": in_weak_keys,
    "attribute": Helper,
    "slot": Slotted,
    "class": InClass,
    "cached_property": Lazy,
    "global": lambda: in_global,
    "closure": in_closure,
    "default": lambda: in_default,
    "lru_cache": lambda: functools.lru_cache(make_table),
}


class Scaled(nn.Module):
    def __init__(self, get_table, fails=False):
        super().__init__()
        self.get_table, self.fails = get_table, fails

    def forward(self, x):
        y = x * self.get_table()
        return y.nonzero() if self.fails else y


@pytest.mark.parametrize("kind", CACHES)
def test_a_cache_keeps_no_fake_tensor(kind):
    model, want = Scaled(CACHES[kind](), fails=True), X * make_table()
    with refused("nonzero"):
        suffuse.compile(model, (X,))
    model.fails = False
    assert_same(suffuse.compile(model, (X,))(X), want)
    assert type(model.get_table()) is torch.Tensor
    assert_same(suffuse.compile(model, (X,))(X), want)


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_module_that_is_imported_in_the_call_keeps_no_fake_tensor(
    is_loaded, tmp_path, monkeypatch
):
    lines = ["import torch", "kept = {}", "def get(): return kept.setdefault(0, torch.ones(4))"]
    (tmp_path / "late_tables.py").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)

    def get_table():
        from late_tables import get

        return get()

    if is_loaded:
        __import__("late_tables")
    suffuse.compile(Scaled(get_table), (X,))
    assert type(get_table()) is torch.Tensor
    del sys.modules["late_tables"]


def test_what_another_thread_writes_meanwhile_is_kept():
    model, trainer = wrap(lambda x: wait_for_a_write() or x + 1), SimpleNamespace(losses=[])
    model.trainer, asked, written = trainer, threading.Event(), threading.Event()

    def wait_for_a_write():
        asked.set()
        written.wait()

    def write():
        asked.wait()
        trainer.losses.append(1.0)
        written.set()

    threading.Thread(target=write, daemon=True).start()
    suffuse.compile(model, (X,))
    assert trainer.losses == [1.0]


def test_z_image_is_right_in_pytorch_after_compiling():
    model = diffusers.ZImageTransformer2DModel(
        in_channels=4,
        dim=32,
        n_layers=1,
        n_refiner_layers=1,
        n_heads=2,
        n_kv_heads=2,
        cap_feat_dim=8,
        axes_dims=[8, 4, 4],
        axes_lens=[64, 8, 8],
    ).eval()
    for token in (model.x_pad_token, model.cap_pad_token):
        nn.init.normal_(token)
    inputs = [torch.randn(4, 1, 4, 4)], torch.tensor([0.5]), [torch.randn(5, 8)]
    with torch.no_grad():
        want = copy.deepcopy(model)(*inputs, return_dict=False)
        program = suffuse.compile(model, inputs, {"return_dict": False})
        assert_same(program(*inputs, return_dict=False), want)
        assert_same(model(*inputs, return_dict=False), want)


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.count, self.last = step, 0, None
        self.notes, self.history = SimpleNamespace(count=0), deque(maxlen=2)
        self.total, self.number = torch.zeros(4), torch.zeros(())
        self.numbers = itertools.count()

    def forward(self, x, t=None):
        return self.step(self, x)


def count(self, x):
    self.count += 1
    return x * self.count


def count_to_a_later_branch(self, x):
    self.notes.count += 1
    return x if self.notes.count < 5 else -x


def carry(self, x):
    y = x if self.last is None else x + self.last
    self.last = y
    return y


def keep_history(self, x):
    self.history.append(x)
    return x + self.history[0]


def accumulate(self, x):
    self.total += x
    return self.total + 0


def count_in_a_tensor(self, x):
    self.number += 1
    return x * self.number


def draw_in_python(self, x):
    return x * random.random()


def draw_after_an_import(self, x):
    from random import random

    return x * random()


def draw_from_a_new_generator(self, x):
    return x * np.random.default_rng().random()


def keep_noise(self, x):
    self.last = torch.randn(4) if self.last is None else self.last
    return x + self.last


def set_the_seed(self, x):
    torch.manual_seed(0)
    return x + torch.randn(4)


def count_with_an_iterator(self, x):
    return x if next(self.numbers) < 5 else -x


def add_a_number(self, x):
    self.total += 1
    return x * self.total


@pytest.mark.parametrize("is_looped", [False, True])
@pytest.mark.parametrize(
    "step",
    [
        count,
        count_to_a_later_branch,
        draw_in_python,
        draw_after_an_import,
        draw_from_a_new_generator,
        set_the_seed,
        count_with_an_iterator,
    ],
)
def test_state_is_refused_at_its_line_and_put_back(step, is_looped):
    model = Stateful(step)
    with refused("test_capturing.py:"):
        if is_looped:
            suffuse.Sampler(model, "edm", shape=(1, 4), steps=3)
        else:
            suffuse.compile(model, (X,))
    assert (model.count, model.notes.count, model.last, len(model.history)) == (0, 0, None, 0)
    assert_same([model.total, model.number], [torch.zeros(4), torch.zeros(())])


@pytest.mark.parametrize("step", [carry, keep_history, accumulate, count_in_a_tensor, add_a_number])
def test_state_in_tensors_is_carried_and_put_back(step):
    model = Stateful(step)
    program = suffuse.compile(model, (X,))
    assert (model.last, len(model.history)) == (None, 0)
    assert_same([model.total, model.number], [torch.zeros(4), torch.zeros(())])
    for scale in range(1, 6):
        assert_same(program(scale * X), model(scale * X))


def test_noise_that_is_kept_is_drawn_once():
    program = suffuse.compile(Stateful(keep_noise), (X,))
    first = program(X, seed=1)
    assert_same(program(X, seed=2), first)
    program.reset()
    assert not torch.equal(program(X, seed=2), first)


def test_what_is_only_noted_is_no_state():
    def note(self, x):
        self.calls += 1
        self.latest = x.shape
        self.counts["all"] += 1
        self.seen["x"].append(x)
        return 2 * x

    model = Stateful(note)
    model.calls, model.counts, model.seen = 0, Counter(), defaultdict(list)
    assert_same(suffuse.compile(model, (X,))(X), 2 * X)
    assert (model.calls, hasattr(model, "latest")) == (0, False)
    assert not model.counts
    assert not model.seen


def test_state_in_an_argument_is_refused():
    def replace(x, cache):
        cache["sum"] = cache["sum"] + x
        return cache["sum"]

    with refused("stores a tensor in its argument 'cache'"):
        suffuse.compile(wrap(replace), (X, {"sum": X}))
    with refused("stores a tensor in its argument 'seen'"):
        suffuse.compile(wrap(lambda x, seen: seen.append(x) or sum(seen)), (X, []))
    assert_same(suffuse.compile(wrap(lambda xs: xs.pop(0) - xs[0]), ([X, X],))([X, -X]), 2 * X)


def test_a_lazy_module_is_refused():
    with refused("uninitialized parameter"):
        suffuse.compile(nn.LazyLinear(2), (X,))


@pytest.mark.parametrize(
    "config",
    [
        lambda: diffusers.FirstBlockCacheConfig(threshold=0.2),
        lambda: diffusers.PyramidAttentionBroadcastConfig(
            spatial_attention_block_skip_range=2, current_timestep_callback=lambda: 500
        ),
    ],
    ids=["first_block", "pyramid"],
)
def test_the_caches_of_diffusers_are_refused(config):
    model = diffusers.FluxTransformer2DModel(
        in_channels=4,
        num_layers=2,
        num_single_layers=1,
        attention_head_dim=8,
        num_attention_heads=1,
        joint_attention_dim=4,
        pooled_projection_dim=4,
        axes_dims_rope=(4, 2, 2),
    ).eval()
    inputs = (torch.randn(1, 6, 4), torch.randn(1, 3, 4), torch.randn(1, 4), torch.tensor([0.5]))
    inputs += (torch.zeros(6, 3), torch.zeros(3, 3))
    model.enable_cache(config())
    with torch.no_grad(), model.cache_context("cond"):
        with refused("diffusers/hooks/"):
            suffuse.compile(model, inputs)
        assert type(model(*inputs).sample) is torch.Tensor


def test_data_is_read_as_the_tensor_itself():
    class Net(nn.Linear):
        def forward(self, x):
            y = x @ self.weight.data + self.bias
            y.data.mul_(3)
            return y

    model = Net(4, 4)
    program = suffuse.compile(model, (X,))
    nn.init.normal_(model.weight)
    program.update_weights(model.state_dict())
    assert_same(program(X), model(X))


def assign_data(self, x):
    self.weight.data = F.normalize(self.weight.data)
    return F.linear(x, self.weight)


def change_data(self, x):
    self.weight.data.mul_(2)
    return F.linear(x, self.weight)


@pytest.mark.parametrize("forward", [assign_data, change_data])
def test_a_write_through_data_is_refused(forward):
    model = type("Net", (nn.Linear,), {"forward": forward})(4, 4)
    before = model.weight.detach().clone()
    with refused(line_of(forward, 1)):
        suffuse.compile(model, (X,))
    assert torch.equal(model.weight, before)


def test_a_literal_is_made_anew_in_each_step():
    def model(x, t):
        gains = torch.tensor([1.0, 2, 3, 4])
        gains[0] += 2
        return x.tanh() * gains * torch.tensor(0.5)

    def sample(model):
        return suffuse.Sampler(model, "edm", latents=X[None], steps=3)()

    gains = torch.tensor([1.5, 1, 1.5, 2])
    assert_same(sample(model), sample(lambda x, t: x.tanh() * gains))


@pytest.mark.parametrize(
    "forward",
    [lambda x: x if x.sum() > 0 else -x, lambda x: x @ torch.ones(5), lambda x: x[: int(x[0])]],
    ids=["branch", "shapes", "size"],
)
def test_a_failed_trace_prints_nothing(forward, capfd, caplog):
    with refused("test_capturing.py:") as caught:
        suffuse.compile(wrap(forward), (X,))
    assert "def forward" not in str(caught.value)
    assert capfd.readouterr() == ("", "")
    assert all(record.levelname == "DEBUG" for record in caplog.records)


def test_a_hook_on_all_modules_is_refused():
    with nn.modules.module.register_module_forward_hook(lambda *call: 2 * call[-1]):  # noqa: SIM117
        with refused("a forward hook is registered for all modules"):
            suffuse.compile(nn.Linear(4, 4), (X,))


def test_the_order_of_a_dict_matters_only_if_it_was_iterated(tmp_path):
    parts, swapped = {"a": X, "b": -X}, {"b": -X, "a": X}
    by_key = suffuse.compile(wrap(lambda d: d["a"] - d["b"]), (parts,))
    assert_same(by_key(swapped), 2 * X)
    suffuse.compile(wrap(lambda d: torch.cat([*d.values()])), (parts,)).save(tmp_path / "p.sfb")
    with refused("expected the order ['a', 'b']"):
        suffuse.load(tmp_path / "p.sfb")(swapped)
    with refused("expected the order ['a', 'b']"):
        suffuse.compile(wrap(lambda **d: torch.cat([*d.values()])), (), parts)(**swapped)
