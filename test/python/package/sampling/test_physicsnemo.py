"""PhysicsNeMo's own objects, against its unsplit results. It needs `nvidia-physicsnemo`."""

import copy
import warnings

import pytest
import torch
from samples import assert_same, refused

import suffuse

pytestmark = pytest.mark.slow
pytest.importorskip("physicsnemo")

from physicsnemo.diffusion import guidance, noise_schedulers, samplers  # noqa: E402
from physicsnemo.diffusion.metrics.losses import MSEDSMLoss  # noqa: E402
from physicsnemo.diffusion.preconditioners import EDMPreconditioner  # noqa: E402
from physicsnemo.diffusion.utils import ConcatConditionWrapper  # noqa: E402
from physicsnemo.models.diffusion_unets import SongUNet  # noqa: E402
from tensordict import TensorDict  # noqa: E402

SHAPE, MESH = (2, 2, 16, 16), {"h": 3}


@pytest.fixture(autouse=True)
def _without_fallbacks():
    with warnings.catch_warnings():
        warnings.simplefilter("error", suffuse.FallbackWarning)
        yield


def make_model():
    net = SongUNet(
        16, 3, 2, label_dim=4, model_channels=8, channel_mult=[1, 2], num_blocks=1,
        attn_resolutions=[8], dropout=0,
    )  # fmt: skip
    with torch.no_grad():
        # Its last layers start near zero, which would hide the others.
        for weight in net.parameters():
            weight += 0.05 * torch.randn_like(weight)
    entries = {"cond_concat": torch.randn(2, 1, 16, 16), "cond_vec": torch.randn(2, 4)}
    return EDMPreconditioner(ConcatConditionWrapper(net)), TensorDict(entries, [2])


def split(model):
    twin = copy.deepcopy(model)
    suffuse.parallelize(twin, mesh=MESH)
    return twin


def seeded(function, *args, **kwargs):
    torch.manual_seed(1)
    return function(*args, **kwargs)


def test_a_training_step_with_its_loss():
    (model, condition), x0 = make_model(), torch.randn(SHAPE)
    inner, found = noise_schedulers.EDMNoiseScheduler(), []
    for net, scheduler in (split(model), suffuse.DomainParallel(inner, MESH, 2)), (model, inner):
        loss = seeded(MSEDSMLoss(net, scheduler), x0, condition=condition)
        loss.backward()
        gradients = [x.grad.flatten() for x in net.parameters() if x.grad is not None]
        found.append((loss.detach(), torch.cat(gradients)))
    assert_same(*found, 1e-4)


def make_posterior(model, condition, scheduler):
    draws = torch.Generator().manual_seed(2)
    mask, seen = torch.rand(SHAPE, generator=draws) < 0.2, torch.randn(SHAPE, generator=draws)
    return guidance.DPSScorePredictor(
        lambda x, t: model(x, t, condition=condition),
        scheduler.x0_to_score,
        guidance.DataConsistencyDPSGuidance(mask, seen, 0.5, gamma=1.0, sigma_fn=scheduler.sigma),
    )


@torch.no_grad()
def test_posterior_sampling_in_its_loop_and_in_ours():
    model, condition = make_model()
    model.eval().requires_grad_(False)
    inner, x = (
        noise_schedulers.EDMNoiseScheduler(sigma_min=0.3, sigma_max=3),
        torch.randn(SHAPE) * 3,
    )
    scheduler = suffuse.DomainParallel(inner, MESH, 2)

    def sample(model, scheduler):
        denoiser = scheduler.get_denoiser(score_predictor=make_posterior(model, condition, inner))
        return samplers.sample(denoiser, x, scheduler, 4)

    want = sample(model, inner)
    assert_same(sample(split(model), scheduler), want, 1e-4)
    posterior = make_posterior(model, condition, inner)
    assert_same(
        suffuse.Sampler(posterior, scheduler, latents=x, steps=4, predicts="score")(), want, 1e-4
    )


def toy(x, t):
    return x.roll(1, 2).tanh() * 0.5


@pytest.mark.parametrize(
    "name", ["EDM", "EDMLogUniform", "StudentTEDM", "VE", "VP", "IDDPM", "RectifiedFlow"]
)
@pytest.mark.parametrize("solver", ["heun", samplers.HeunSolver, samplers.ExponentialEulerSolver])
def test_its_schedulers_and_solvers(name, solver):
    inner, x = getattr(noise_schedulers, f"{name}NoiseScheduler")(), torch.randn(SHAPE).double()
    denoiser = inner.get_denoiser(x0_predictor=toy)
    want = samplers.sample(denoiser, x, inner, 6, solver if solver == "heun" else solver(denoiser))
    scheduler = suffuse.DomainParallel(inner, MESH, 2)
    assert scheduler.inner_scheduler is inner
    assert_same(suffuse.Sampler(toy, scheduler, solver, latents=x, steps=6)(), want, 1e-6)


@pytest.mark.parametrize(
    ("name", "predicts", "denoising_type"),
    [
        ("edm", "x0", "ode"),
        ("edm", "score", "sde"),
        ("rectified_flow", "x0", "ode"),
        ("rectified_flow", "x0", "sde"),
        ("rectified_flow", "epsilon", "ode"),
    ],
)
@pytest.mark.parametrize("solver", ["exponential_euler", "dpmpp_2m"])
def test_our_exponential_solvers(solver, name, predicts, denoising_type):
    """Before the last steps, which its quadrature can get wrong by 0.1%."""
    is_edm, x = name == "edm", torch.randn(SHAPE).double()
    limits = {"sigma_max": 5} if is_edm else {"t_max": 0.8}
    inner = getattr(noise_schedulers, f"{'EDM' if is_edm else 'RectifiedFlow'}NoiseScheduler")
    inner, kind = inner(**limits), {"denoising_type": denoising_type}
    linear = inner.get_linear_denoiser(predicts, denoising_type)
    options = dict(zip(["bias_fn", "bias_int_fn", "slope_fn"], linear, strict=True))
    if solver == "dpmpp_2m":
        options["lambda_fn"] = lambda t: inner.snr(t).log()
    denoiser = inner.get_denoiser(**{f"{predicts}_predictor": toy}, **kind)
    (want,) = samplers.sample(denoiser, x, inner, 20, solver, None, options, [15])
    ours = suffuse.Scheduler(name, **limits)
    sampler = suffuse.Sampler(
        toy, ours, solver, latents=x, steps=20, time_eval=[15], predicts=predicts, **kind
    )
    assert_same(sampler()[0], want, 1e-6)


@torch.no_grad()
def test_conditions_in_a_tensor_dict_with_guidance():
    (model, condition), x = make_model(), torch.randn(SHAPE)
    inner, blank = (
        noise_schedulers.EDMNoiseScheduler(sigma_max=3),
        condition.apply(torch.zeros_like),
    )

    def predict(x, t):
        return model.eval()(x, t, condition=blank).lerp(model(x, t, condition=condition), 2)

    want = samplers.sample(inner.get_denoiser(x0_predictor=predict), x, inner, 3, "euler")
    guided = {"cond": {"condition": condition}, "uncond": {"condition": blank}, "guidance_scale": 2}
    solver = samplers.EulerSolver(None)
    sampler = suffuse.Sampler(
        model,
        inner,
        solver,
        latents=x,
        steps=3,
        mesh=MESH,
        layout=(None, None, "h", None),
        **guided,
    )
    assert_same(sampler(), want, 1e-4)
    assert_same(sampler(cond={"condition": condition.clone()}), want, 1e-4)


def test_a_solver_with_a_history_is_refused():
    with refused("_prev", "cannot keep state"):
        suffuse.Sampler(
            toy, noise_schedulers.EDMNoiseScheduler(), samplers.DPMPlusPlus2M, shape=SHAPE, steps=4
        )


def test_our_scheduler_in_its_loop_and_its_loss():
    theirs = noise_schedulers.VPNoiseScheduler()
    ours = suffuse.DomainParallel(suffuse.Scheduler("vp"), MESH, 2)
    x, found = torch.randn(SHAPE, dtype=torch.float64, requires_grad=True), []
    for scheduler in ours, theirs:
        y = samplers.sample(scheduler.get_denoiser(x0_predictor=toy), x, scheduler, 4)
        found.append((y.detach(), *torch.autograd.grad(y.square().sum(), x)))
    assert_same(*found, 1e-6)
    MSEDSMLoss(lambda x, t, condition: toy(x, t), ours)(x).backward()
    assert x.grad.isfinite().all()
    assert x.grad.any()
