"""The schedulers' methods outside any module, and their noise."""

import math

import pytest
import torch
from toys import SHAPE, assert_close

import suffuse
from harness import edm

# The Kolmogorov-Smirnov statistic, times the root of the count, passes this once in a million.
KS_BOUND = 2.7


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def test_formulas():
    vp, t = suffuse.Scheduler("vp"), torch.tensor([0.1, 0.4, 0.7], dtype=torch.float64)
    alpha = torch.exp(-19.1 * t**2 / 4 - 0.1 * t / 2)
    assert_close(vp.alpha(t), alpha, 1e-12)
    assert_close(vp.sigma_inv(vp.sigma(t)), t, 1e-6)
    assert_close(vp.loss_weight(t), alpha**2 / (1 - alpha**2), 1e-12)
    scheduler = suffuse.Scheduler("edm", sigma_data=[0.5, 2])
    assert_close(scheduler.loss_weight(t), t[:, None] ** -2 + torch.tensor([4, 0.25]), 1e-12)
    assert_close(scheduler.timesteps(5), torch.tensor(edm.timesteps(5)), 1e-6)

    x = torch.randn(3, 4, dtype=torch.float64)
    denoise = scheduler.get_denoiser(x0_predictor=lambda x, t: x.tanh(), denoising_type="sde")
    assert_close(denoise(x, t), 2 * (x - x.tanh()) / t[:, None], 1e-12)
    with pytest.raises(suffuse.Error, match=r"exactly one predictor, given \['x0', 'score'\]"):
        scheduler.get_denoiser(x0_predictor=print, score_predictor=print)
    with pytest.raises(suffuse.Error, match="nu must exceed 2, but is 2"):
        suffuse.Scheduler("student_t_edm", nu=2)


def test_a_split_domain_has_the_same_values(target):
    inner, x0 = suffuse.Scheduler("student_t_edm", nu=4), torch.randn(SHAPE)
    split = suffuse.DomainParallel(inner, {"h": 2, "w": 2}, -2, target=target)
    assert (split.inner, split.mesh) == (inner, {"h": 2, "w": 2})
    t = inner.sample_time(3, generator=seeded())
    assert torch.equal(split.sample_time(3, generator=seeded()), t)
    for method, first in ("add_noise", x0), ("init_latents", SHAPE[1:]):
        got, want = (getattr(s, method)(first, t, generator=seeded()) for s in (split, inner))
        assert torch.equal(got, want)
    assert not torch.equal(inner.add_noise(x0, t), inner.add_noise(x0, t))

    with pytest.raises(suffuse.Error, match=r"shard_dim: latents of shape \(3,\) have no -2"):
        split.init_latents((), t)
    with pytest.raises(suffuse.Error, match="expected a linear-Gaussian scheduler"):
        suffuse.DomainParallel(suffuse.DiffusersScheduler({"_class_name": "DDIMScheduler"}), {}, 0)


def student_cdf(x):
    """For four degrees of freedom."""
    u = x / torch.sqrt(4 + x**2)
    return 0.5 + 0.75 * u - 0.25 * u**3


@pytest.mark.parametrize(
    ("scheduler", "cdf"),
    [({"name": "edm"}, torch.special.ndtr), ({"name": "student_t_edm", "nu": 4}, student_cdf)],
)
def test_noise_has_its_distribution_on_each_rank(scheduler, cdf):
    count = 400_000
    split = suffuse.DomainParallel(suffuse.Scheduler(**scheduler), {"h": 2}, 1)
    shares = cdf(split.init_latents([2], torch.ones(count), generator=seeded()).double())
    for own in shares.T:
        gaps = own.sort().values - torch.arange(count) / count
        assert gaps.abs().max() < KS_BOUND / math.sqrt(count)
        for chance in 1e-2, 1e-3, 1e-4:
            for tail in own < chance, own > 1 - chance:
                assert abs(tail.sum() - count * chance) < 5 * math.sqrt(count * chance)
    between_ranks, between_samples = shares.T, torch.stack([shares[1:, 0], shares[:-1, 0]])
    for pair in between_ranks, between_samples:
        assert torch.corrcoef(pair)[0, 1].abs() < 5 / math.sqrt(count)


def test_noise_of_all_ranks_steps_and_samples_is_uncorrelated(target):
    """With a model that changes nothing, a step adds only its churn."""
    length, steps = 4000, 4
    sampler = suffuse.Sampler(
        lambda x, t: x,
        suffuse.Scheduler("edm", sigma_min=1, sigma_max=1),
        suffuse.Solver("edm_stochastic_euler", S_churn=18),
        shape=(4, 2, length),
        steps=steps + 1,
        time_eval=range(steps),
        mesh={"dp": 2, "h": 2},
        layout=(None, "h", None),
        batch_axis="dp",
        target=target,
    )
    states = torch.stack(sampler(seed=2))
    draws = torch.cat([states[:1], states.diff(dim=0)]).reshape(-1, length)
    correlations = torch.corrcoef(draws) - torch.eye(len(draws))
    assert correlations.abs().max() < 5 / math.sqrt(length)
