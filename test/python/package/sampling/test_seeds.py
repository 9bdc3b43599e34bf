"""A seed or a generator for each sample."""

import pytest
import torch
from test_rollouts import SCHEDULE
from toys import FLOW, ROWS, assert_close, draw

import suffuse
from harness.sampling import STEP_STREAM

SEEDS = [7, 2**64 - 1, 0, 7, 2**40]
ONE = (2, 6, 3)


def jitter(x, t):
    """It draws for each of a sample's frames, which it folds into the batch."""
    return x / 2 + torch.randn_like(x.flatten(0, 1)).view_as(x)


def make_generators(seeds):
    return [torch.Generator().manual_seed(seed) for seed in seeds]


def test_each_sample_draws_as_a_batch_of_one_does(target):
    options = {"shape": (5, *ONE), "steps": 2, "target": target}
    rollout = suffuse.Sampler(lambda x, t: 0 * x, FLOW, "flow_cps", **options)(seed=SEEDS)
    first, second = (torch.cat([draw((1, *ONE), x, 0, n) for x in SEEDS]) for n in (0, STEP_STREAM))
    assert_close(rollout.latents[:, 0], first, 1e-6)
    sigma, angle = rollout.sigmas[1].double(), torch.tensor(0.35 * torch.pi)
    want = (1 - sigma + sigma * angle.cos()) * first + sigma * angle.sin() * second
    assert_close(rollout.latents[:, 1], want, 1e-6)


@pytest.mark.parametrize(
    ("scheduler", "solver", "dtype", "options"),
    [
        (FLOW, "flow_sde", torch.bfloat16, {"mesh": {"dp": 2}, "layout": ("dp", None, None, None)}),
        (
            "student_t_edm",
            suffuse.Solver("edm_stochastic_euler", S_churn=4),
            torch.float32,
            {"mesh": {"dp": 2, "h": 2}, "layout": ROWS, "batch_axis": "dp", "batch_size": 2},
        ),
    ],
    ids=["split", "mapped"],
)
def test_a_sample_depends_on_its_own_seed_alone(scheduler, solver, dtype, options, target):
    def make(batch, **options):
        sampler = suffuse.Sampler(
            jitter, scheduler, solver, shape=(batch, *ONE), dtype=dtype, steps=2, **options
        )
        return lambda seed: x if isinstance(x := sampler(seed=seed), torch.Tensor) else x.latents

    alone, together = make(1), make(5, target=target, **options)
    want = torch.cat([alone(seed) for seed in SEEDS])
    assert torch.equal(together(SEEDS), want)
    assert torch.equal(together(SEEDS[::-1]), want.flip(0))
    assert torch.equal(together(7)[0], want[0])
    assert not torch.equal(together(7)[3], want[3])


def test_a_map_within_the_model_draws_for_its_samples():
    def model(x, t):
        return suffuse.map(lambda one: one + torch.randn_like(one), x, 2)

    alone, together = (suffuse.Sampler(model, FLOW, shape=(n, *ONE), steps=2) for n in (1, 5))
    assert torch.equal(together(seed=SEEDS), torch.cat([alone(seed=seed) for seed in SEEDS]))


def test_a_group_shares_its_first_latents(tmp_path):
    sampler = suffuse.Sampler(lambda x, t: x / 2, FLOW, "flow_sde", shape=(4, *ONE), steps=2)
    sampler.program.save(tmp_path / "p.sfb")
    for call in sampler, suffuse.load(tmp_path / "p.sfb"):
        first, second, _ = call(seed=1, latents_seed=torch.tensor([5, 5, 6, 6])).latents.unbind(1)
        assert_close(first, torch.cat([draw((1, *ONE), seed) for seed in (5, 5, 6, 6)]), 1e-6)
        assert len(second.unique(dim=0)) == 4
        assert torch.equal(call(seed=range(4), latents_seed=9)[0][:, 0], call(seed=9)[0][:, 0])


def test_a_list_of_generators():
    alone, together = (
        suffuse.Sampler(jitter, FLOW, "flow_sde", shape=(n, *ONE), steps=2) for n in (1, 3)
    )
    x = torch.randn(3, *ONE)
    listed, single, state = (
        make_generators([4, 5, 4]),
        make_generators([4, 5, 4]),
        torch.get_rng_state(),
    )
    for _ in range(2):
        want = [alone(generator=each).latents for each in single]
        assert torch.equal(together(generator=listed).latents, torch.cat(want))
        got = suffuse.sde_step_with_logprob(SCHEDULE, x, 750, x, generator=listed)[0]
        for i, each in enumerate(single):
            one = x[i : i + 1]
            want = suffuse.sde_step_with_logprob(SCHEDULE, one, 750, one, generator=each)[0]
            assert torch.equal(got[i], want[0])
    assert torch.equal(torch.get_rng_state(), state)


def test_refusals():
    x = torch.ones(2, 3)
    sampler = suffuse.Sampler(lambda x, t: x, FLOW, "flow_sde", latents=x, steps=2)
    for chosen, message in [
        ({"seed": [1, 2, 3]}, "seed: expected one, or a list of 2, given a list of 3"),
        ({"seed": [1, -2]}, "seed: expected an integer from 0"),
        ({"generator": make_generators([1])}, "generator: expected one, or a list of 2"),
        ({"generator": [1, 2]}, r"generator: expected a torch\.Generator, given 1"),
        ({"seed": [1, 2], "generator": make_generators([1, 2])}, "either a seed or a generator"),
        ({"latents_seed": 1}, "latents_seed: this sampler is given its latents"),
    ]:
        with pytest.raises(suffuse.Error, match=message):
            sampler(**chosen)
    with pytest.raises(suffuse.Error, match="only a Sampler's program takes one for each sample"):
        suffuse.compile(torch.nn.Dropout(), [x])(x, seed=[1, 2])
