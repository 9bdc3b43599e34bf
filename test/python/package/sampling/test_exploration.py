"""The window and the noise level that a call chooses, and whose schedule scores a rollout."""

import pickle

import diffusers
import numpy as np
import pytest
import torch
from test_rollouts import SCHEDULE, step_exactly
from torch.utils._pytree import tree_map
from toys import BY_ROWS, FLOW, ROWS, SHAPE, Denoiser, assert_close, draw, in_float64

import suffuse
from harness.sampling import STEP_STREAM
from harness.tools import invoke
from suffuse import toolchain


def halve(x, t):
    """Its outputs are exact, and so the same wherever they are computed."""
    return x / 2


def rescore(scheduler, rollout, **settings):
    steps = [(*rollout.latents[:, i : i + 2].unbind(1), t) for i, t in enumerate(rollout.timesteps)]
    scores = [
        suffuse.sde_step_with_logprob(scheduler, x / 2, t, x, prev_sample=y, **settings)[1]
        for x, y, t in steps
    ]
    return torch.stack(scores, 1)


@pytest.mark.parametrize("kind", ["flow_sde", "flow_cps"])
def test_a_call_chooses_its_window_and_its_noise(kind, target, monkeypatch):
    model = Denoiser()
    sampler = suffuse.Sampler(model, FLOW, kind, shape=SHAPE, steps=4, target=target, **BY_ROWS)
    monkeypatch.delattr(toolchain, "compile")
    for window, level in (range(1, 3), 0.4), ((0, 1), 0.9), (range(0), 0.7):
        rollout, x = sampler(seed=4, window=window, noise_level=level), draw(SHAPE, 4)
        inside = window if isinstance(window, range) else range(*window)
        assert (rollout.window, rollout.noise_level) == (inside, level)
        sigmas = rollout.sigmas.double()
        for i, t in enumerate(rollout.timesteps.double()):
            v, noise = in_float64(model)(x, t.expand(3)), draw(SHAPE, 4, i, STEP_STREAM)
            if i in inside:
                x, log_prob, _ = step_exactly(kind, x, v, *sigmas[[i, i + 1, 1]], noise, eta=level)
                assert_close(rollout.log_probs[:, i], log_prob)
            else:
                x = x + (sigmas[i + 1] - sigmas[i]) * v
                assert not rollout.log_probs[:, i].any()
            assert_close(rollout.latents[:, i + 1], x)


@pytest.mark.parametrize(
    ("kind", "dtype", "options"),
    [
        ("flow_sde", torch.float32, {"mesh": {"h": 2}, "layout": ROWS}),
        ("flow_cps", torch.bfloat16, {"mesh": {"dp": 2}, "batch_axis": "dp", "batch_size": 2}),
    ],
)
def test_a_rollout_is_scored_as_it_was_made(kind, dtype, options, target, monkeypatch):
    sampler = suffuse.Sampler(
        halve,
        FLOW,
        kind,
        shape=SHAPE,
        dtype=dtype,
        steps=5,
        window=(1, 3),
        target=target,
        **options,
    )
    rollout = sampler(seed=1)
    assert rollout.window == range(1, 3)
    assert torch.equal(rescore(rollout, rollout), rollout.log_probs)
    monkeypatch.delattr(toolchain, "compile")
    rollout = pickle.loads(pickle.dumps(sampler(window=range(2, 9), noise_level=0.31)))
    assert rollout.window == range(2, 5)
    assert rollout.log_probs[:, 2:4].all()
    assert torch.equal(rescore(rollout, rollout), rollout.log_probs)
    assert torch.equal(rescore(rollout, rollout, window=(0, 5))[:, 2:], rollout.log_probs[:, 2:])


def test_a_window_stays_on_its_steps():
    whole = suffuse.Sampler(halve, FLOW, "flow_sde", shape=SHAPE, steps=5)(seed=1, window=(2, 4))
    resume = suffuse.Sampler(
        halve, FLOW, "flow_sde", latents=whole.latents[:, 1], start_step=1, steps=5
    )
    cut = {name: x[:, 1:] if x.ndim > 1 else x[1:] for name, x in whole._asdict().items()}
    for rest in resume(seed=1, window=(2, 4)), whole.take_steps(1, 5), whole._replace(**cut):
        assert rest.window == range(1, 3)
        assert torch.equal(rest.log_probs, whole.log_probs[:, 1:])
        assert torch.equal(rescore(rest, rest), rest.log_probs)


def test_a_deterministic_step_has_no_gradient_and_each_sample_its_level():
    x, v, y = torch.randn(3, 3, 4, 5)
    at, levels = torch.tensor([0, 1, 2]), torch.tensor([0.7, 0.3, 0.9])
    _, log_prob, *_ = suffuse.sde_step_with_logprob(
        SCHEDULE, v.requires_grad_(), SCHEDULE.timesteps[at], x, levels, y, window=range(1, 3)
    )
    (got,) = torch.autograd.grad(log_prob.sum(), v)
    sigmas = [SCHEDULE.sigmas[i].double()[:, None, None] for i in (at, at + 1)]
    eta = levels.double()[:, None, None]
    want = step_exactly("flow_sde", x.double(), v.double(), *sigmas, 0.75, given=y, eta=eta)[1]
    want = want * torch.tensor([0, 1, 1])
    assert_close(log_prob, want, 1e-5)
    assert_close(got, torch.autograd.grad(want.sum(), v)[0], 1e-5)


def test_a_saved_rollout_keeps_its_defaults_and_takes_others(tmp_path):
    solver = suffuse.Solver("flow_sde", noise_level=0.5)
    sampler = suffuse.Sampler(halve, FLOW, solver, shape=SHAPE, steps=4, window=(1, 3))
    sampler.program.save(tmp_path / "p.sfb")
    loaded = suffuse.load(tmp_path / "p.sfb")
    np.save(tmp_path / "level.npy", np.float64(0.25))
    np.save(tmp_path / "window.npy", np.int64([0, 2]))
    flags = [f"--input=noise_level={tmp_path}/level.npy", f"--input=window={tmp_path}/window.npy"]
    for chosen, given in ({}, []), ({"noise_level": 0.25, "window": (0, 2)}, flags):
        want, got = sampler(seed=3, **chosen), loaded(seed=3, **chosen)
        assert torch.equal(got.latents, want.latents)
        assert torch.equal(rescore(got, got), want.log_probs)
        invoke("suffuse-run", tmp_path / "p.sfb", "--seed=3", *given, "-o", tmp_path / "x.npy")
        np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), want.latents)


class Scorer(torch.nn.Module):
    def forward(self, rollout):
        return rescore(rollout, rollout)


def test_a_compiled_scorer_refuses_a_rollout_of_other_settings():
    sampler = suffuse.Sampler(halve, FLOW, "flow_sde", shape=SHAPE, steps=2)
    rollout = sampler(window=(1, 2))
    program = suffuse.compile(Scorer(), [rollout])
    assert torch.equal(program(rollout), rollout.log_probs)
    with pytest.raises(suffuse.Error, match=r"expected its noise_level to be 0\.7, .* given 0\.2"):
        program(sampler(window=(1, 2), noise_level=0.2))


class Explorer(torch.nn.Module):
    def forward(self, level):
        return suffuse.sample(halve, SHAPE, FLOW, 3, "flow_sde", noise_level=level, window=(1, 2))


def test_a_module_may_choose_the_noise_level():
    rollout = suffuse.compile(Explorer(), [torch.tensor(0.5)])(torch.tensor(0.25))
    with pytest.raises(
        suffuse.Error, match="noise_level: a module chose this rollout's by a tensor"
    ):
        rescore(rollout, rollout)
    assert rollout.window == range(1, 2)
    assert torch.equal(rescore(rollout, rollout, noise_level=0.25), rollout.log_probs)


def test_a_list_names_each_step_of_a_window():
    sampler = suffuse.Sampler(halve, FLOW, "flow_sde", shape=(2, 2), steps=4, window=[1])
    for window, want in (None, [1]), ([2, 3], [2, 3]), ([], []), (torch.tensor([2, 3]), [2]):
        rollout = sampler(seed=1, window=window)
        assert list(rollout.window) == rollout.log_probs[0].nonzero().flatten().tolist() == want
        assert torch.equal(rescore(rollout, rollout, window=want), rollout.log_probs)


def test_a_list_gives_each_sample_its_noise_level():
    sampler = suffuse.Sampler(halve, FLOW, "flow_sde", shape=(2, 2), steps=2)
    rollout = sampler(seed=1, noise_level=0.3)
    scores = rescore(rollout, rollout, noise_level=[0.3, 0.6])
    assert torch.equal(scores[0], rollout.log_probs[0])
    assert torch.equal(scores[1], rescore(rollout, rollout, noise_level=0.6)[1])


def test_a_rollout_keeps_its_settings_or_asks_for_them(tmp_path):
    settings = {"noise_level": 0.4, "window": range(1, 3)}
    rollout = suffuse.Sampler(halve, FLOW, "flow_cps", shape=(2, 2), steps=4)(seed=1, **settings)
    torch.save(rollout, tmp_path / "r.pt")
    for each in tree_map(torch.clone, rollout), torch.load(tmp_path / "r.pt"):
        assert each.window == range(1, 3)
        assert torch.equal(rescore(each, each), rollout.log_probs)
    rebuilt, settings = suffuse.Rollout(**rollout._asdict()), settings | {"sde_type": "flow_cps"}
    assert rebuilt.window is None
    assert torch.equal(rescore(rebuilt, rebuilt, **settings), rollout.log_probs)
    for name in settings:
        with pytest.raises(suffuse.Error, match=f"^{name}: .* does not know its solver"):
            rescore(rebuilt, rebuilt, **settings | {name: None})


def test_refusals():
    sampler = suffuse.Sampler(halve, FLOW, "flow_sde", shape=(1, 2), steps=2)
    for chosen, message in [
        ({"window": (2, 1)}, "window: the stop: expected an integer from 2"),
        ({"window": (0, 1, 2)}, "window: expected a range of steps"),
        ({"window": [0, 2]}, "window: expected consecutive steps in a list"),
        ({"window": range(0, 4, 2)}, "window: expected a range of steps"),
        ({"noise_level": "high"}, "noise_level: expected a number"),
        ({"noise_level": -0.5}, r"noise_level must be finite and not negative, but is -0\.5"),
        ({"noise_level": float("nan")}, "noise_level must be finite and not negative, but is nan"),
    ]:
        with pytest.raises(suffuse.Error, match=message):
            sampler(**chosen)
    with pytest.raises(suffuse.Error, match="window: expected None, as the solver is neither"):
        suffuse.Sampler(halve, FLOW, shape=(1, 2), steps=2, window=(0, 1))
    with pytest.raises(suffuse.Error, match="noise_level: expected None, as the solver is neither"):
        suffuse.Sampler(halve, "edm", shape=(1, 2), steps=2)(noise_level=0.5)


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ({"shift": 3.0}, {}),
        ({"shift": 5.5, "shift_terminal": 0.1}, {}),
        ({"shift": 3.0}, {"even_sigmas": True}),
        ({"use_dynamic_shifting": True}, {"mu": 0.8}),
        ({"use_dynamic_shifting": True, "shift_terminal": 0.02}, {"mu": 1.15, "even_sigmas": True}),
    ],
    ids=repr,
)
def test_diffusers_own_scheduler_scores_the_same_bits(config, options):
    theirs = diffusers.FlowMatchEulerDiscreteScheduler(**config)
    ours = suffuse.DiffusersScheduler(theirs, **options)
    sampler = suffuse.Sampler(halve, ours, "flow_sde", shape=(2, 5), steps=10, max_steps=50)
    for steps in [*range(2, 51), 10]:
        sigmas = np.linspace(1, 1 / steps, steps) if "even_sigmas" in options else None
        theirs.set_timesteps(steps, sigmas=sigmas, mu=options.get("mu"))
        rollout = sampler(steps=steps)
        assert torch.equal(rollout.sigmas, theirs.sigmas)
        assert torch.equal(rollout.timesteps, theirs.timesteps)
    assert torch.equal(rescore(theirs, rollout), rollout.log_probs)


def test_a_first_sigma_that_misses_one_counts_as_one():
    schedulers = (diffusers.FlowMatchEulerDiscreteScheduler(shift=n / 100) for n in range(50, 200))
    by_side = {each.sigma_max > 1: each for each in schedulers if each.sigma_max != 1}
    assert len(by_side) == 2
    for theirs in by_side.values():
        spaced = suffuse.Sampler(halve, theirs, "flow_sde", shape=(2, 5), steps=6)()
        theirs.set_timesteps(6)
        given = suffuse.Sampler(halve, theirs, "flow_sde", shape=(2, 5), time_steps=theirs.sigmas)()
        for rollout in spaced, given:
            assert rollout.sigmas.tolist() == [1, *theirs.sigmas[1:].tolist()]
            assert torch.equal(rescore(theirs, rollout), rollout.log_probs)


def test_a_timestep_may_be_off_in_its_last_digits():
    x = torch.ones(2, 3)
    sigma = suffuse.sde_step_with_logprob(SCHEDULE, x, torch.tensor([750.0002, 249.9998]), x)[4]
    assert sigma.flatten().tolist() == [0.75, 0.25]
    for wrong in 750.01, float("nan"):
        with pytest.raises(suffuse.Error, match=f"the timestep {wrong} is not in the schedule"):
            suffuse.sde_step_with_logprob(SCHEDULE, x, wrong, x)
