"""What a model or a solver keeps from step to step."""

import itertools

import pytest
import torch
from samples import line_of, refused
from stateful import BY_TOKENS, SHAPE, TIMES, Drifting, Stack, euler, guided, wide
from torch import nn
from toys import assert_close

import suffuse
from harness.sweeps import slow_case


@pytest.fixture
def x():
    return 3 * torch.randn(SHAPE)


def sample(model, x, solver="euler", **options):
    return suffuse.Sampler(model, "edm", solver, latents=x, time_steps=TIMES, **options)


class Smoothing(Stack):
    """Keeps a running mean of its predictions, and counts its calls."""

    def __init__(self, start):
        super().__init__(depth=1)
        self.kept, self.history = start, []
        self.register_buffer("calls", torch.ones(()))

    def forward(self, x, t, prompt=0):
        y = super().forward(x, t, prompt)
        self.calls += 1
        self.kept = y if self.kept is None else self.kept + (y - self.kept) / self.calls.to(y.dtype)
        return self.kept + y / 2


STARTS = {"none": lambda: None, "values": lambda: torch.randn(SHAPE), "one": lambda: torch.ones(8)}


@pytest.mark.parametrize("start", STARTS)
def test_each_call_starts_from_the_state_that_was_compiled(x, start):
    model = Smoothing(STARTS[start]())
    kept, want = model.kept, euler(wide(model), x, heun=True)
    sampler = sample(model, x, "heun", **BY_TOKENS)
    assert (model.kept is kept, model.calls) == (True, 1)
    for _ in range(2):
        assert_close(sampler(), want, 1e-5)
    assert "state_bytes" not in sampler.program.report()


def test_a_model_that_branches_on_its_drift_equals_its_loop(target, x):
    model = Drifting()
    want, never_reusing = euler(wide(model), x), euler(Stack.forward.__get__(wide(model)), x)
    assert (want - never_reusing).abs().max() > 1e-3
    sampler = sample(model, x, target=target, **BY_TOKENS)
    # A GPU records its graphs in the second call, and replays them in the third.
    for _ in range(3):
        assert_close(sampler(), want, 1e-5)


def test_state_in_bf16(x):
    model = Smoothing(None).bfloat16()
    got = sample(model, x.bfloat16(), **BY_TOKENS)()
    assert_close(got, euler(wide(model), x.bfloat16()), 0.03)


@pytest.mark.parametrize("axis", [slow_case(None), "cfg"])
@pytest.mark.parametrize("make", [Drifting, lambda: Smoothing(None)], ids=["drift", "phases"])
def test_each_branch_of_guidance_has_its_own(x, axis, make):
    model, cond, uncond = make(), torch.randn(2, 1, 8), 4 * torch.ones(2, 1, 8)
    options = {"cond": {"prompt": cond}, "uncond": {"prompt": uncond}, "guidance_scale": 3}
    options |= BY_TOKENS | {"mesh": {"cfg": 2, "x": 2}, "guidance_axis": axis}
    want = euler(guided(wide(model), wide(model), cond, uncond, 3), x)
    assert_close(sample(model, x, **options)(), want, 1e-5)


@pytest.mark.parametrize("batch_size", [slow_case(1), 2])
def test_each_example_has_its_own(batch_size):
    model, x = (
        Drifting((1, *SHAPE[1:])),
        torch.randn(5, *SHAPE[1:]) * torch.arange(5)[:, None, None],
    )
    sampler = sample(model, x, mesh={"dp": 2}, batch_axis="dp", batch_size=batch_size, threads=1)
    assert_close(sampler(), torch.cat([euler(wide(model), one[None]) for one in x]), 1e-5)


class AdamsBashforth:
    WEIGHTS = ([1], [-1 / 2, 3 / 2], [5 / 12, -16 / 12, 23 / 12])

    def __init__(self, denoiser):
        self.denoiser, self.slopes = denoiser, []

    def step(self, x, t, end):
        self.slopes = [*self.slopes[-2:], self.denoiser(x, t)]
        weights = self.WEIGHTS[len(self.slopes) - 1]
        return x + (end - t)[:, None, None] * sum(map(torch.mul, self.slopes, weights))


@pytest.mark.parametrize("start", [0, 3])
def test_a_solver_may_keep_a_history(x, start):
    model = Stack(depth=1)
    twin, want = wide(model), x.double()
    solver = AdamsBashforth(lambda x, t: (x - twin(x, t)) / t[:, None, None])
    for times in itertools.pairwise(TIMES[start:]):
        want = solver.step(want, *(torch.full((2,), t).double() for t in times))
    assert_close(sample(model, x, AdamsBashforth, start_step=start, **BY_TOKENS)(), want, 1e-5)


def test_state_passes_through_the_stages_of_a_pipeline(x):
    model = Smoothing(None)
    sampler = sample(model, x, mesh={"pp": 2}, stages=suffuse.Stages(["head"]), threads=1)
    assert_close(sampler(), euler(wide(model), x), 1e-5)


class Keeper(nn.Module):
    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        vars(self).update(attributes)

    def forward(self, x, t, **_):
        return self.function(self, x)


def test_a_state_that_grows_is_refused_at_its_line(x):
    def grow(self, x):
        self.frames = torch.cat([self.frames, x], 1)
        return x + self.frames.mean()

    with refused(line_of(grow, 1), "'frames' goes from", "must keep its shape"):
        sample(Keeper(grow, frames=torch.zeros(2, 0, 8)), x)


def test_a_python_counter_is_refused_at_its_line(x):
    def count(self, x):
        self.seen += 1
        return x / self.seen

    with refused(line_of(count, 1), "'seen' changes with each call", "tensors"):
        sample(Keeper(count, seen=0), x)


def test_a_change_that_a_view_would_miss_is_refused(x):
    def add(self, x):
        self.whole[0] += x[0]
        return x + self.row

    whole = torch.zeros(SHAPE)
    with refused("shares its memory", "clone()"):
        sample(Keeper(add, whole=whole, row=whole[0]), x)


def test_the_state_of_a_branch_of_guidance_is_not_read_outside_it(x):
    model, prompts = Smoothing(torch.ones(SHAPE)), {"prompt": torch.ones(2, 1, 8)}
    options = {"cond": prompts, "uncond": prompts, "guidance_scale": 2}
    with refused("has its own state", "outside"):
        sample(model, x, after_step=lambda x, _: x + model.kept, **options)
    with refused("may differ only in the values"):
        sample(model, x, **options | {"uncond": {"prompt": torch.ones(2, 7, 8)}})
