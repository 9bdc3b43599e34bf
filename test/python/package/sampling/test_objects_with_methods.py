"""Schedulers and solvers that are given as objects with PhysicsNeMo's methods."""

import itertools

import pytest
import torch
from samples import assert_same, refused

import suffuse

SHAPE = (2, 1, 7, 3)


def column(t):
    return t.reshape(-1, *[1] * (len(SHAPE) - 1))


class Cosine:
    """x = cos(t) x0 + sin(t) noise."""

    alpha, sigma, sigma_dot, sigma_inv = map(
        staticmethod, (torch.cos, torch.sin, torch.cos, torch.asin)
    )

    def alpha_dot(self, t):
        return -t.sin()

    def timesteps(self, steps, *, device=None, dtype=None):
        return torch.linspace(1.2, 0, steps + 1, device=device, dtype=dtype) ** 2

    def init_latents(self, shape, t, *, device=None, dtype=None):
        return self.add_noise(torch.zeros(len(t), *shape, device=device, dtype=dtype), t)

    def add_noise(self, x0, time):
        t = time.reshape(-1, *[1] * (x0.ndim - 1))
        return t.cos() * x0 + t.sin() * torch.randn_like(x0)

    def get_denoiser(self, denoising_type="ode", **predictors):
        ((name, predict),) = predictors.items()

        def denoise(x, time):
            t, m = time.reshape(-1, *[1] * (x.ndim - 1)), predict(x, time)
            scores = {"x0": (t.cos() * m - x) / t.sin() ** 2, "epsilon": -m / t.sin(), "score": m}
            return -t.tan() * (x + scores[name.partition("_")[0]] * (1 + (denoising_type == "sde")))

        return denoise


class Midpoint:
    def __init__(self, denoiser, share=0.5):
        self.denoiser, self.share = denoiser, share

    def step(self, x, t, end):
        part = self.share * (end - t)
        return x + column(end - t) * self.denoiser(x + column(part) * self.denoiser(x, t), t + part)


def predict(x, t):
    return x.roll(1, 2).tanh()


@pytest.mark.parametrize(
    "solver", ["euler", Midpoint, Midpoint(None)], ids=["named", "class", "object"]
)
def test_they_sample_as_they_do_themselves(solver, target):
    own, x = Cosine(), torch.randn(SHAPE)
    split = suffuse.DomainParallel(own, {"h": 3}, 2)
    stepper = Midpoint(own.get_denoiser(x0_predictor=predict), 0.5 * (solver != "euler"))
    want = x.double()
    for t, end in itertools.pairwise(own.timesteps(5, dtype=torch.float64)):
        want = stepper.step(want, t.expand(2), end.expand(2))
    sampler = suffuse.Sampler(predict, split, solver, latents=x, steps=5, target=target)
    assert_same(sampler(), want.float())
    with refused("steps"):
        sampler(steps=4)


def test_one_that_does_something_else_is_refused():
    class Uniform(Cosine):
        def add_noise(self, x0, time):
            return x0 + torch.rand_like(x0)

    class Damped(Cosine):
        def get_denoiser(self, **keywords):
            return lambda x, t: 0.9 * Cosine().get_denoiser(**keywords)(x, t)

    class Counting(Midpoint):
        count = 0

        def step(self, x, t, end):
            self.count += 1
            return x + column(end - t) * self.denoiser(x, t) / self.count

    for scheduler, solver, cause in (
        (Uniform(), "euler", "Uniform.init_latents is not"),
        (Damped(), "euler", "Damped.get_denoiser is not"),
        (Cosine(), Counting, "cannot keep state"),
    ):
        with refused(cause):
            suffuse.Sampler(predict, scheduler, solver, shape=SHAPE, steps=3)


def test_a_split_scheduler_has_the_surface_of_physicsnemos_and_gradients():
    inner, place = suffuse.Scheduler("vp"), {"device": "cpu", "dtype": torch.float64}
    split = suffuse.DomainParallel(inner, {"h": 3}, 2)
    assert split.inner_scheduler is inner
    t = split.sample_time(2, **place)
    made = t, split.timesteps(4, **place), split.init_latents(SHAPE[1:], t.float(), **place)
    assert {each.dtype for each in made} == {torch.float64}

    x = torch.randn(SHAPE, **place, requires_grad=True)
    (slope,) = torch.autograd.grad(split.add_noise(x, time=t).sum(), x)
    assert_same(slope, column(inner.alpha(t)).expand(SHAPE), 1e-12)
    for kind in "x0", "flow":
        denoise = split.get_denoiser(**{f"{kind}_predictor": predict}, denoising_type="sde")
        assert torch.autograd.gradcheck(denoise, (x, t), fast_mode=True)


def test_its_formulas_serve_a_model_that_takes_gradients():
    x, scheduler = torch.randn(SHAPE), Cosine()
    by_gradient = torch.func.grad(lambda x, t: x.roll(1, 2).cosh().log().mul(column(t)).sum())
    got, want = (
        suffuse.Sampler(model, scheduler, latents=x, steps=3)()
        for model in (by_gradient, lambda x, t: x.tanh() * column(t))
    )
    assert_same(got, want)
