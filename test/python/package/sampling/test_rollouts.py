"""Rollouts, and the flow step on PyTorch's autograd."""

import math
import pickle
from types import SimpleNamespace

import diffusers
import pytest
import torch
from toys import BY_ROWS, FLOW, ROWS, SHAPE, Denoiser, assert_close, draw, in_float64

import suffuse
from harness.sampling import STEP_STREAM

SCHEDULE = SimpleNamespace(
    sigmas=torch.tensor([1, 0.75, 0.5, 0.25, 0]), timesteps=torch.tensor([1000.0, 750, 500, 250])
)


def step_exactly(kind, x, v, sigma, after, sigma_max, noise=None, given=None, eta=0.7):
    dt = after - sigma
    if kind == "flow_sde":
        g = eta * (sigma / (1 - torch.where(sigma == 1, sigma_max, sigma))).sqrt()
        mean, scale = x + (v + g**2 * (x + (1 - sigma) * v) / (2 * sigma)) * dt, g * (-dt).sqrt()
    else:
        scale = after * math.sin(eta * math.pi / 2)
        mean = (1 - after) * (x - sigma * v) + (after**2 - scale**2).sqrt() * (x + (1 - sigma) * v)
    y = mean + scale * noise if given is None else given
    terms = -((y.detach() - mean) ** 2)
    if kind == "flow_sde":
        terms = terms / (2 * scale**2) - (scale * math.sqrt(2 * math.pi)).log()
    return y, terms.flatten(1).mean(1), mean


@pytest.mark.parametrize("kind", ["flow_sde", "flow_cps"])
def test_a_rollout_has_every_step(kind, target):
    model = Denoiser()
    sampler = suffuse.Sampler(
        model, FLOW, kind, shape=SHAPE, steps=3, max_steps=5, target=target, **BY_ROWS
    )
    for steps in 3, 5:
        rollout, x = sampler(seed=4, steps=steps), draw(SHAPE, 4)
        theirs = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0)
        theirs.set_timesteps(steps)
        assert_close(rollout.sigmas, theirs.sigmas, 1e-6)
        states, log_probs, sigmas = [x], [], rollout.sigmas.double()
        for i, t in enumerate(theirs.timesteps.double()):
            v, noise = in_float64(model)(x, t.expand(3)), draw(SHAPE, 4, i, STEP_STREAM)
            x, log_prob, _ = step_exactly(kind, x, v, *sigmas[[i, i + 1, 1]], noise)
            states.append(x)
            log_probs.append(log_prob)
        assert_close(rollout.latents, torch.stack(states, 1))
        assert_close(rollout.log_probs, torch.stack(log_probs, 1))
    with pytest.raises(suffuse.Error, match=r"cannot take 6 steps: .* room to return at most 5"):
        sampler(steps=6)


def test_a_resumed_rollout_has_its_own_steps_alone(target):
    options = {"steps": 4, "target": target}
    whole = suffuse.Sampler(lambda x, t: x / 2, FLOW, "flow_sde", shape=SHAPE, **options)(seed=1)
    rest = suffuse.Sampler(
        lambda x, t: x / 2, FLOW, "flow_sde", latents=whole.latents[:, 1], start_step=1, **options
    )(seed=1)
    for got, want in zip(rest, whole, strict=True):
        assert torch.equal(got, want[:, 1:] if want.ndim > 1 else want[1:])


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ({"sigmas": [1, 0.5, 0]}, "the sigmas must leave out the final 0"),
        ({"sigmas": [2, 0.5]}, r"the sigmas must lie in \[0, 1\], but one is 2"),
        ({"sigmas": [1, 0.7, 0.7]}, r"the sigmas are out of order: 0\.7 follows 0\.7"),
        ({"time_steps": [1000, 500, 0]}, r"its sigmas, must lie in \[0, 1\], but one is 1000"),
    ],
)
def test_schedules_that_are_refused(schedule, message):
    with pytest.raises(suffuse.Error, match=message):
        suffuse.Sampler(lambda x, t: x, FLOW, "flow_sde", shape=(1, 2), **schedule)()


class Scorer(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    def forward(self, x, y, t, sigmas, timesteps):
        schedule = SimpleNamespace(sigmas=sigmas, timesteps=timesteps)
        return suffuse.sde_step_with_logprob(schedule, x / 2, t, x, 0.7, y, None, self.kind)[1]


@pytest.mark.parametrize(
    ("kind", "dtype", "options"),
    [
        ("flow_sde", torch.float32, {"mesh": {"h": 3}, "layout": ROWS}),
        ("flow_cps", torch.bfloat16, {"mesh": {"dp": 2}, "batch_axis": "dp", "batch_size": 3}),
    ],
)
def test_stored_steps_score_the_same_bits_on_any_mesh(kind, dtype, options, target):
    """The model's outputs are exact, and so the same wherever they are computed."""
    shape = (13, 2, 31, 17)
    rollout = suffuse.Sampler(
        lambda x, t: x / 2, FLOW, kind, shape=shape, dtype=dtype, steps=4, target=target, **options
    )(seed=1)
    steps = [
        (*rollout.latents[:, i : i + 2].unbind(1), t, rollout.sigmas, rollout.timesteps)
        for i, t in enumerate(rollout.timesteps)
    ]
    layouts = [(None, None, None, "w"), None, None, None, None]
    split = suffuse.compile(Scorer(kind), steps[0], mesh={"w": 4}, layouts=layouts, target=target)
    for score in Scorer(kind), split:
        assert torch.equal(torch.stack([score(*step) for step in steps], 1), rollout.log_probs)


def test_a_rollout_writes_its_steps_in_place():
    def measure(steps):
        sampler = suffuse.Sampler(Denoiser(), FLOW, "flow_sde", shape=(2, 2, 32, 32), steps=steps)
        return sampler.program.report()["arena_bytes"][0]

    # Only the schedule grows, by less than one more field would take.
    assert measure(200) - measure(2) < 2 * 2 * 32 * 32 * 4


@pytest.mark.parametrize("batches", [{}, {"batch_axis": "dp", "batch_size": 2}])
def test_a_trajectory_stays_where_it_is_made(batches):
    shape, options = (7, 2, 64, 64), {"mesh": {"dp": 2, "h": 2}, "layout": ROWS}
    sampler = suffuse.Sampler(
        Denoiser(), FLOW, "flow_sde", shape=shape, steps=3, **options | batches
    )
    assert (
        max(each["bytes"] for each in sampler.program.report()["collectives"]) < 2 * 64 * 64 * 4 * 2
    )


@pytest.mark.parametrize("kind", ["flow_sde", "flow_cps"])
@pytest.mark.parametrize("origin", ["drawn", "given", "deterministic"])
def test_gradients(kind, origin):
    x, v, given, *weights = torch.randn(5, 3, 4, 5)
    at = torch.tensor([0, 2, 1])
    options = {"prev_sample": given if origin == "given" else None, "sde_type": kind}

    def differentiate(step, *inputs):
        inputs = [each.detach().requires_grad_() for each in inputs]
        y, log_prob, mean = step(*inputs)[:3]
        loss = (y * weights[0]).sum() + (mean * weights[1]).sum() + 30 * (log_prob * (at + 1)).sum()
        return y.detach(), log_prob, mean.detach(), *torch.autograd.grad(loss, inputs)

    def ours(x, v):
        timestep, is_fixed = SCHEDULE.timesteps[at], origin == "deterministic"
        return suffuse.sde_step_with_logprob(
            SCHEDULE, v, timestep, x, deterministic=is_fixed, **options
        )

    got = differentiate(ours, x, v)
    sigmas = [
        each.double()[:, None, None] for each in (SCHEDULE.sigmas[at], SCHEDULE.sigmas[at + 1])
    ]

    def exact(x, v):
        if origin == "drawn":
            spread, _, mean = step_exactly(kind, x, v, *sigmas, 0.75, torch.ones(()))
            return step_exactly(
                kind, x, v, *sigmas, 0.75, ((got[0] - mean) / (spread - mean)).detach()
            )
        y = given.double() if origin == "given" else x + (sigmas[1] - sigmas[0]) * v
        return step_exactly(kind, x, v, *sigmas, 0.75, given=y)

    for each, want in zip(got, differentiate(exact, x.double(), v.double()), strict=True):
        assert_close(each, want, 1e-5)


def test_both_return_forms_and_the_generator():
    x, v = torch.randn(2, 2, 3, 4, 5, 6, dtype=torch.bfloat16)

    def step(seed, **options):
        generator = torch.Generator().manual_seed(seed)
        return suffuse.sde_step_with_logprob(SCHEDULE, v, 750, x, generator=generator, **options)

    y, _, _, scale, sigma, sigma_max = step(0)
    again, _, _, g, root, *_ = step(0, return_sqrt_dt_and_std_dev_t=True)
    assert torch.equal(y, again)
    assert not torch.equal(y, step(1)[0])
    assert (y.dtype, scale.shape, sigma_max.shape) == (torch.float32, (2, 1, 1, 1, 1), ())
    assert [each.flatten()[0] for each in (scale, g, root, sigma, sigma_max)] == pytest.approx(
        [0.35 * 3**0.5, 0.7 * 3**0.5, 0.5, 0.75, 0.75]
    )
    assert step(0, diffusion_clip=True)[3].flatten().tolist() == pytest.approx([0.45] * 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sde_type": "flow"}, "sde_type: expected one of flow_sde, flow_cps, given 'flow'"),
        ({"timestep": 600.5}, r"the timestep 600\.5 is not in the schedule"),
        ({"timestep": torch.tensor([750, 3])}, "the timestep 3 is not in the schedule"),
        ({"noise_level": -1}, "noise_level must be finite and not negative, but is -1"),
        ({"sample": torch.ones(0, 3)}, r"sample: expected a batch that is not empty, .*\(0, 3\)"),
        ({"model_output": torch.ones(2, 4)}, r"model_output: expected the shape \(2, 3\)"),
        ({"scheduler": None}, r"scheduler\.sigmas: expected a tensor, given None"),
        (
            {
                "scheduler": SimpleNamespace(
                    sigmas=1 - SCHEDULE.sigmas, timesteps=SCHEDULE.timesteps
                )
            },
            r"the sigmas are out of order: 0\.25 follows 0",
        ),
    ],
)
def test_refusals(changes, message):
    x = torch.ones(2, 3)
    arguments = {"scheduler": SCHEDULE, "model_output": x, "timestep": 750, "sample": x}
    with pytest.raises(suffuse.Error, match=message):
        suffuse.sde_step_with_logprob(**arguments | changes)


def rescore(rollout, model, **settings):
    x, y, t = rollout.latents[:, 2], rollout.latents[:, 3], rollout.timesteps[2]
    return suffuse.sde_step_with_logprob(rollout, model(x, t), t, x, prev_sample=y, **settings)[1]


@pytest.mark.parametrize(
    "solver",
    [
        suffuse.Solver("flow_cps", noise_level=0.8),
        suffuse.Solver("flow_sde", diffusion_clip=True, diffusion_clip_value=0.1),
    ],
    ids=repr,
)
@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_rollout_remembers_its_solver(solver, batch_size, tmp_path):
    gain = (torch.randn(2, 1, 1) + 2).bfloat16()

    def model(x, t):
        return x * gain

    settings = {"shape": SHAPE, "dtype": torch.bfloat16, "steps": 5, "batch_size": batch_size}
    sampler = suffuse.Sampler(model, FLOW, solver, **settings)
    sampler.program.save(tmp_path / "p.sfb")
    rollout = sampler(seed=1)
    loaded, copied = suffuse.load(tmp_path / "p.sfb")(seed=1), pickle.loads(pickle.dumps(rollout))
    for each in rollout, loaded, copied, rollout._replace(latents=rollout.latents.clone()):
        assert torch.equal(rescore(each, model), rollout.log_probs[:, 2])
    with pytest.raises(suffuse.Error, match="does not know its solver"):
        rescore(suffuse.Rollout(*rollout), model)
    given = {"noise_level": 0.7, "sde_type": solver.name} | solver.parameters
    assert torch.equal(rescore(suffuse.Rollout(*rollout), model, **given), rollout.log_probs[:, 2])
