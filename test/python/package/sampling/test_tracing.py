"""A model is traced once for all its calls, and what it does besides returning must not be lost."""

from unittest import mock

import pytest
import torch
from toys import FLOW, ROWS, SHAPE, Denoiser, assert_close

import suffuse

X = torch.linspace(-2, 2, 8).reshape(2, 4)


def run(model, solver="euler"):
    return suffuse.Sampler(model, "edm", solver, latents=X, time_steps=[2, 1, 0.5])()


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def test_a_model_may_change_its_arguments():
    def changing(x, t):
        x /= 2
        t += 1
        x[:, 0] = 0
        return x * t[:, None]

    assert torch.equal(run(changing), run(lambda x, t: changing(x.clone(), t.clone())))
    assert torch.equal(suffuse.map(lambda row: row.mul_(2), X), 2 * X)


class Caching(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.calls = None, []

    def forward(self, x, t):
        self.calls.append(None)
        if self.table is None:
            self.table = torch.arange(4.0).sin()
        return x * self.table


def test_a_cached_table_serves_several_loops_and_leaves_the_model_as_it_was():
    model, want = Caching(), run(lambda x, t: x * torch.arange(4.0).sin())
    assert_close(run(model), want, 1e-6)
    assert model.table is None

    def twice(x):
        times = torch.tensor([2, 1, 0.5])
        return [suffuse.sample(model, x, "edm", solver="euler", time_steps=times) for _ in "12"]

    for got in suffuse.compile(Function(twice), (X,))(X):
        assert_close(got, want, 1e-6)


def test_a_model_that_keeps_nothing_is_traced_once():
    model, spy = Denoiser(), mock.Mock(return_value=None)
    model.register_forward_hook(spy)
    prompts = {name: {"prompt": torch.zeros(3, 5, 4)} for name in ("cond", "uncond")}
    suffuse.Sampler(model, "edm", shape=SHAPE, steps=2, guidance_scale=2, **prompts)
    assert spy.call_count == 1


def test_a_model_that_keeps_a_log_works_in_nested_bodies():
    model, calls = Denoiser(), []
    prompts = {name: {"prompt": torch.randn(3, 5, 4)} for name in ("cond", "uncond")}
    settings = {"shape": SHAPE, "steps": 2, "guidance_scale": 2, "batch_size": 2, **prompts}
    want = suffuse.Sampler(model, "edm", **settings)(seed=1)
    model.register_forward_hook(lambda *_: calls.append(None))
    assert torch.equal(suffuse.Sampler(model, "edm", **settings)(seed=1), want)
    assert calls == []


def test_state_between_calls_is_refused():
    slopes = []

    def two_step(denoise, x, t, end):
        slopes.append(denoise(x, t))
        return x + (end - t)[:, None] * (1.5 * slopes[-1] - 0.5 * slopes[-2:][0])

    with pytest.raises(suffuse.Error, match="cannot keep state"):
        run(lambda x, t: x.tanh(), two_step)

    def accumulate(x):
        total = torch.zeros(4)
        return suffuse.map(lambda row: total.add_(row), x)

    with pytest.raises(suffuse.Error, match=r"test_tracing\.py:\d+: this changes in place"):
        suffuse.compile(Function(accumulate), (X,))

    def leak(x):
        seen = []
        return suffuse.map(lambda row: seen.append(2 * row) or row, x) + seen[-1]

    with pytest.raises(suffuse.Error, match="give only what they return"):
        suffuse.compile(Function(leak), (X,))


@pytest.mark.parametrize("members", [1, 3])
def test_strict_mode_allows_what_sampling_itself_sends(members):
    def sample(**options):
        return suffuse.Sampler(
            lambda x, t, extra: x.tanh() * extra["gain"] + extra["bias"],
            FLOW,
            "flow_sde",
            shape=(members, *SHAPE[1:]),
            steps=2,
            cond={"extra": {"gain": torch.tensor(2.0), "bias": torch.tensor(0.5)}},
            uncond={"extra": {"gain": torch.tensor(1.0)}},
            guidance_scale=3,
            guidance_rescale=0.5,
            **options,
        )(seed=1)

    mesh = {"dp": 2, "cfg": 2, "h": 2}
    split = sample(mesh=mesh, layout=ROWS, batch_axis="dp", guidance_axis="cfg", strict=True)
    for got, want in zip(split, sample(), strict=True):
        assert_close(got, want)
