"""Gradients that a compiled module takes itself."""

import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from samples import Denoiser, assert_same, refused
from trainees import Stack, Trainee

import suffuse


def energy(self, x):
    return self.b(self.a(x).tanh()).square().sum()


def by_autograd(self, x):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad(energy(self, x), x)[0]


def only_later_uses(self, x):
    with torch.enable_grad():
        x = x + 1
        early = x * 3
        x.requires_grad = True
        return torch.autograd.grad((early * x * x.to(x.dtype)).sum(), x)


def for_what_lies_between(self, x):
    with torch.enable_grad():
        hidden = self.a(x)
        view, unused = hidden.view_as(hidden), self.b(x)
        y = view.sin() * hidden
        *found, none = torch.autograd.grad(
            y, [view, hidden, self.a.weight, unused], x, allow_unused=True
        )
    assert none is None
    return found


def by_vjp(self, x):
    y, pull_back, aux = torch.func.vjp(
        lambda d: (self.a(d["x"]).sin(), d["x"] + 1), {"x": x}, has_aux=True
    )
    return y, aux, pull_back(y), pull_back(x)


FUNCTIONS = {
    "autograd": by_autograd,
    "only later uses": only_later_uses,
    "for what lies between": for_what_lies_between,
    "func.grad": lambda self, x: x + torch.func.grad(lambda y: energy(self, y * x))(x),
    "grad_and_value": lambda self, x: torch.func.grad_and_value(
        lambda x, y: energy(self, x * y), argnums=(0, 1)
    )(x, x),
    "vjp": by_vjp,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_module_takes_gradients_itself(name, target):
    module, x = Stack(FUNCTIONS[name]), torch.randn(7, 4)
    with torch.no_grad():
        program = suffuse.compile(module, [x], mesh={"x": 3}, layouts=[("x", None)], target=target)
        want = copy.deepcopy(module).double()(x.double())
        got = program(x)
    assert_same(torch.utils._pytree.tree_map(torch.Tensor.double, got), want)


def test_it_does_so_under_parallelize_and_while_it_is_trained():
    trainee = Trainee(Stack(lambda self, x: self.a(x) * by_autograd(self, x)))
    x = torch.randn(7, 4)
    with torch.no_grad():
        assert_same(trainee.split(x), trainee.plain(x.double()).float())
    trainee.check(x)


def force(self, x):
    return torch.autograd.grad(energy(self, x), x, create_graph=True)[0]


@pytest.mark.parametrize("function", [force, FUNCTIONS["func.grad"]])
def test_training_through_a_gradient_is_left_to_pytorch(function):
    trainee = Trainee(Stack(function))
    with pytest.warns(suffuse.FallbackWarning, match="a second derivative"):
        trainee.check(torch.randn(7, 4))


def test_a_second_derivative_within_is_refused_by_name():
    def curvature(self, x):
        return torch.func.grad(lambda y: torch.func.grad(lambda z: energy(self, z))(y).sum())(x)

    with refused("a second derivative is not supported"):
        suffuse.compile(Stack(curvature), [torch.randn(7, 4)])


class Guided(torch.nn.Module):
    """Draws its estimate towards a coarse observation."""

    def __init__(self):
        super().__init__()
        self.denoiser = Denoiser()
        self.register_buffer("seen", torch.randn(1, 2, 5, 3))

    def forward(self, x, t):
        def misfit(x):
            estimate = self.denoiser(x, t)
            return (F.avg_pool2d(estimate, 2) - self.seen).square().sum(), estimate

        slope, estimate = torch.func.grad(misfit, has_aux=True)(x)
        return estimate - 0.1 * slope


def test_the_model_of_a_sampler_takes_gradients(target):
    model, x = Guided(), torch.randn(2, 2, 10, 6)
    scheduler = suffuse.Scheduler("edm", sigma_max=2)
    split = {"mesh": {"h": 3}, "layout": (None, None, "h", None), "target": target}
    got = suffuse.Sampler(model, scheduler, "euler", latents=x, steps=3, **split)()
    plain, want, times = copy.deepcopy(model).double(), x.double(), scheduler.timesteps(3).double()
    for now, later in itertools.pairwise(times):
        want = want + (later - now) * (want - plain(want, now.expand(2))) / now
    assert_same(got, want.float())
