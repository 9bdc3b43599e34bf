"""What pipelines do inside their loops."""

import diffusers
import pytest
import torch
from samples import refused
from stateful import BY_TOKENS, SHAPE, TIMES, Drifting, Stack, euler, wide
from toys import FLOW, assert_close

import suffuse

STEPS = len(TIMES) - 1


@pytest.fixture
def x():
    return 3 * torch.randn(SHAPE)


@pytest.fixture
def prompts():
    return {"cond": {"prompt": torch.randn(2, 1, 8)}, "uncond": {"prompt": torch.ones(2, 1, 8)}}


def sample(model, x, **options):
    return suffuse.Sampler(
        model, "edm", "euler", latents=x, time_steps=TIMES, **BY_TOKENS | options
    )


def rescale_by_norm(u, c, scale):
    mixed = u + scale * (c - u)
    return mixed * c.norm(dim=-1, keepdim=True) / mixed.norm(dim=-1, keepdim=True)


@pytest.mark.parametrize("tokens", [1, 7], ids=["one batch", "two calls"])
def test_guidance_is_a_function_of_the_predictions_and_the_step(target, x, prompts, tokens):
    prompts["uncond"] = {"prompt": torch.ones(2, tokens, 8)}
    model, top = Stack(depth=1), torch.tensor(5.0)
    sampler = sample(
        model,
        x,
        guidance_fn=lambda u, c, s: rescale_by_norm(u, c, s.extras["top"] * s.index / s.count),
        guidance_when=lambda step: step.time[0] > 1.45,
        extras={"top": top},
        target=target,
        **prompts,
    )

    def plain(x, t):
        c, u = (wide(model)(x, t, each["prompt"]) for each in prompts.values())
        return rescale_by_norm(u, c, 2 * top * TIMES.index(t[0]) / STEPS) if t[0] > 1.45 else c

    assert_close(sampler(extras={"top": 2 * top}), euler(plain, x), 1e-5)


def test_guidance_that_is_off_costs_nothing_and_leaves_its_state(x, prompts):
    model = Drifting()
    positive, negative, cond, uncond = wide(model), wide(model), *prompts.values()

    def plain(x, t):
        c = positive(x, t, **cond)
        return c if TIMES.index(t[0]) % 2 else (u := negative(x, t, **uncond)) + 3 * (c - u)

    options = {"guidance_scale": 3, "guidance_when": lambda step: step.index % 2 == 0}
    assert_close(sample(model, x, **options, **prompts)(), euler(plain, x), 1e-5)

    # Only the branch that is skipped could make a NaN.
    options["guidance_when"] = lambda step: step.index < 0
    prompts["uncond"]["prompt"].fill_(3e38)
    sampler = sample(stack := Stack(depth=1), x, **options, **prompts).using(check_finite=True)
    assert_close(sampler(), euler(lambda x, t: wide(stack)(x, t, **cond), x), 1e-5)


def test_a_hook_inpaints(target, x):
    def keep(x, index, known, mask):
        return torch.where(mask, known + torch.tensor(TIMES)[index + 1] * 0.5, x)

    model, extras = Stack(depth=1), {"known": torch.randn(SHAPE), "mask": torch.rand(7, 1) < 0.5}
    hook = {"after_step": lambda x, step: keep(x, step.index, **step.extras), "extras": extras}
    sampler = sample(model, x, target=target, **hook)
    extras["mask"] = ~extras["mask"]
    want = euler(wide(model), x, after=lambda x, index: keep(x, index, **extras))
    assert_close(sampler(extras={"mask": extras["mask"]}), want, 1e-5)


@pytest.mark.parametrize("name", ["HeunDiscreteScheduler", "PNDMScheduler"])
def test_a_hook_follows_each_step_of_several_calls(x, name):
    def note(x, step):
        return torch.cat([x[:1], x[1:] * 0 + step.index], 0)

    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x, t):
            return x / 10

        def count(self, x, step):
            self.calls += 1
            return note(x, step) + 100 * self.calls * torch.tensor([0, 1])[:, None, None]

    model, scheduler = Counting(), getattr(diffusers, name)()
    got = suffuse.Sampler(model, scheduler, latents=x, steps=6, after_step=model.count)()
    assert got[1].unique().tolist() == [605]


def test_each_token_may_have_its_own_time(x):
    def model(x, t):
        return x.tanh() * t[:, :, None]

    mask = (torch.arange(7) > 1).expand(2, 7)
    want = euler(lambda x, t: model(x, t[:, None] * ~mask), x)
    assert_close(sample(model, x, time_mask=mask)(time_mask=~mask), want, 1e-5)


def test_a_loop_stops_at_a_step_and_another_goes_on(x):
    model = Stack(depth=1)
    sampler = sample(model, x, start_step=0, stop_step=3)
    assert_close(half := sampler(), euler(wide(model), x, TIMES[:4]), 1e-5)
    assert torch.equal(
        sampler(latents=half, start_step=3, stop_step=STEPS), sampler(stop_step=STEPS)
    )
    for wrong in {"stop_step": STEPS + 1}, {"start_step": 3}:
        with refused("cannot stop before step"):
            sampler(**wrong)


def test_a_rollout_ends_where_it_stops_and_has_no_hook(x):
    model, options = Stack(depth=1), {"latents": x, "steps": 5}
    whole = suffuse.Sampler(model, FLOW, "flow_sde", **options)
    part = suffuse.Sampler(model, FLOW, "flow_sde", stop_step=2, **options)
    assert torch.equal(part(seed=1).latents, whole(seed=1).latents[:, :3])
    with refused("after a step of a rollout"):
        suffuse.Sampler(lambda x, t: x, FLOW, "flow_sde", after_step=lambda x, _: x, **options)


def test_progress_sees_the_latents_after_each_step(target, x):
    model, seen, states = Stack(depth=1), [], []
    euler(wide(model), x, after=lambda x, _: states.append(x) or x)
    sampler = sample(model, x, previews=True, target=target)
    result = sampler(progress=lambda *each: seen.append(each))
    assert [(done, steps) for done, steps, _ in seen] == [(i + 1, STEPS) for i in range(STEPS)]
    assert_close(torch.stack([each for *_, each in seen]), torch.stack(states), 1e-5)
    with refused("cancelled"):
        sampler(progress=lambda done, *_: done < 2)
    assert torch.equal(sampler(), result)


def test_wrong_hooks_are_refused(x, prompts):
    model = Stack(depth=1)
    with refused("after_step: expected it to return a tensor of shape"):
        sample(model, x, after_step=lambda x, _: x[0])
    with refused("one bool for all samples"):
        sample(model, x, guidance_scale=2, guidance_when=lambda step: step.time > 1, **prompts)
    with refused("either guidance_scale or guidance_fn"):
        sample(model, x, guidance_scale=2, guidance_fn=lambda u, c, _: c, **prompts)
    with refused("previews: micro-batches"):
        sample(model, x, previews=True, batch_size=1)
