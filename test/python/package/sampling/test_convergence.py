"""Every solver on a mixture of two Gaussians, whose denoiser and whose flow are known exactly."""

import math

import pytest
import torch

import suffuse

WEIGHTS, MEANS, DEVIATIONS = torch.tensor([[0.3, 0.7], [-1.5, 1], [0.5, 0.7]], dtype=torch.float64)
NOISE = torch.linspace(-2, 2, 33, dtype=torch.float64)[:, None]
BETAS = torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64)
SIGNALS = (1 - BETAS).cumprod(0)


def denoise(x, alpha, sigma):
    """The mean of the data, given x = alpha * data + sigma * noise."""
    variances = (alpha * DEVIATIONS) ** 2 + sigma**2
    distances = x - alpha * MEANS
    shares = (WEIGHTS.log() - variances.log() / 2 - distances**2 / (2 * variances)).softmax(-1)
    return (shares * (MEANS + alpha * DEVIATIONS**2 * distances / variances)).sum(-1, keepdim=True)


def find_share(x, alpha, sigma):
    deviations = ((alpha * DEVIATIONS) ** 2 + sigma**2).sqrt()
    return (WEIGHTS * torch.special.ndtr((x - alpha * MEANS) / deviations)).sum(-1, keepdim=True)


def measure_error(start, start_level, end, end_level):
    """In one dimension the flow keeps each point's quantile."""
    return (find_share(end, *end_level) - find_share(start, *start_level)).abs().max()


def get_vp_level(t):
    alpha = torch.exp(-19.1 * t**2 / 4 - 0.1 * t / 2)
    return alpha, (1 - alpha**2).sqrt()


LEVELS = {"edm": lambda t: (1, t), "ve": lambda t: (1, t.sqrt()), "vp": get_vp_level}
LEVELS["rectified_flow"] = lambda t: (1 - t, t)


def make_model(scheduler):
    return lambda x, t: denoise(x, *LEVELS[scheduler](t[:, None]))


def get_discrete_level(t):
    signal = SIGNALS[t.long()][:, None]
    return signal.sqrt(), (1 - signal).sqrt()


def predict_discrete(x, t):
    return denoise(x, *get_discrete_level(t))


def predict_velocity(x, t):
    sigma = t[:, None] / 1000
    return (x - denoise(x, 1 - sigma, sigma)) / sigma


def find_order(errors):
    return math.log2(errors[0] / errors[1])


@pytest.mark.parametrize(
    ("scheduler", "solver", "options", "order"),
    [
        ("edm", "euler", {}, 1),
        ("edm", "heun", {}, 2),
        ("ve", "heun", {"alpha": 0.5}, 2),
        ("vp", "euler", {}, 1),
        ("vp", "heun", {}, 2),
        ("vp", "exponential_euler", {}, 1),
        ("vp", "dpmpp_2m", {}, 2),
        ("rectified_flow", "dpmpp_2m", {}, 2),
        ("edm", "edm_stochastic_euler", {}, 1),
        ("edm", "edm_stochastic_heun", {}, 2),
    ],
)
def test_order(scheduler, solver, options, order):
    errors = []
    for steps in 128, 256:
        times = suffuse.Scheduler(scheduler).timesteps(steps + 1)[:-1].double()
        levels = LEVELS[scheduler](times[0]), LEVELS[scheduler](times[-1])
        start = NOISE * levels[0][1]
        sampler = suffuse.Sampler(
            make_model(scheduler),
            scheduler,
            solver,
            solver_options=options,
            latents=start,
            time_steps=times,
        )
        errors.append(measure_error(start, levels[0], sampler(), levels[1]))
    assert find_order(errors) == pytest.approx(order, abs=0.2)


# UniPC's corrector gains an order. Its first step has a lower one, but at too much noise to show.
@pytest.mark.parametrize(
    ("name", "options", "order"),
    [
        ("DPMSolverMultistep", {"solver_order": 1}, 1),
        ("DPMSolverMultistep", {}, 2),
        ("DPMSolverMultistep", {"solver_type": "heun"}, 2),
        ("UniPCMultistep", {"solver_order": 1}, 2),
        ("UniPCMultistep", {}, 3),
        ("UniPCMultistep", {"disable_corrector": list(range(999))}, 2),
        ("UniPCMultistep", {"solver_order": 3}, 4),
    ],
)
def test_order_of_multistep_solvers(name, options, order):
    """The schedule is even in the log signal-to-noise ratio, and its timesteps need no rounding."""
    betas = torch.linspace(-4, 4, 1025, dtype=torch.float64).neg().sigmoid()
    betas = 1 - betas / torch.cat([torch.ones(1), betas[:-1]])
    signals = (1 - betas).cumprod(0)

    def get_level(t):
        return signals[t.long()][:, None].sqrt(), (1 - signals[t.long()][:, None]).sqrt()

    config = {
        "_class_name": f"{name}Scheduler",
        "num_train_timesteps": 1025,
        "trained_betas": betas,
        "prediction_type": "sample",
        "final_sigmas_type": "sigma_min",
        "lower_order_final": False,
    }
    sampler = suffuse.Sampler(
        lambda x, t: denoise(x, *get_level(t)), config | options, latents=NOISE, steps=8
    )
    first, last = get_level(torch.tensor([1024])), get_level(torch.tensor([0]))
    errors = [measure_error(NOISE, first, sampler(steps=n), last) for n in (128, 256)]
    assert find_order(errors) == pytest.approx(order, abs=0.3)


@pytest.mark.parametrize("name", ["DDIM", "EulerDiscrete", "FlowMatchEulerDiscrete"])
def test_first_order_of_diffusers(name):
    config = {"_class_name": f"{name}Scheduler", "prediction_type": "sample"}
    config |= {"timestep_spacing": "trailing", "clip_sample": False, "even_sigmas": "Flow" in name}
    model, level = predict_discrete, get_discrete_level(torch.tensor([999]))
    if "Flow" in name:
        model, level = predict_velocity, (0, 1)
    start = NOISE / level[0] if name == "EulerDiscrete" else NOISE
    sampler = suffuse.Sampler(model, config, latents=start, steps=8)
    errors = [measure_error(NOISE, level, sampler(steps=n), (1, 0)) for n in (250, 500)]
    assert find_order(errors) == pytest.approx(1, abs=0.2)


DISCRETE = {"prediction_type": "sample", "clip_sample": False, "timestep_spacing": "trailing"}
CHURN = {"S_churn": 20, "num_steps": 500}


@pytest.mark.parametrize(
    ("model", "scheduler", "solver", "options"),
    [
        (make_model("edm"), "edm", "euler", None),
        (make_model("edm"), "iddpm", "heun", None),
        (make_model("vp"), "vp", "heun", None),
        (make_model("edm"), "edm", "edm_stochastic_euler", CHURN | {"S_churn": 2}),
        (make_model("edm"), "edm", "edm_stochastic_heun", CHURN),
        (predict_discrete, {"_class_name": "DDPMScheduler"}, None, None),
        (predict_discrete, {"_class_name": "DDIMScheduler", "eta": 0.5}, None, None),
        (predict_discrete, {"_class_name": "EulerDiscreteScheduler"}, None, None),
        (predict_discrete, {"_class_name": "UniPCMultistepScheduler"}, None, None),
        (
            predict_discrete,
            {"_class_name": "DPMSolverMultistepScheduler", "algorithm_type": "sde-dpmsolver++"},
            None,
            None,
        ),
        (predict_velocity, {"_class_name": "FlowMatchEulerDiscreteScheduler"}, "flow_sde", None),
    ],
)
def test_moments(model, scheduler, solver, options):
    count, steps = 10_000, 500
    sampler = suffuse.Sampler(
        model,
        scheduler | DISCRETE if isinstance(scheduler, dict) else scheduler,
        solver,
        solver_options=options,
        shape=(count, 1),
        steps=steps,
        time_eval=[steps - 1],
    )
    (samples,) = sampler(seed=1)
    means, variances = MEANS, DEVIATIONS**2
    exact = [means, means**2 + variances, means**3 + 3 * means * variances]
    for power, moment in enumerate(exact, 1):
        powers = samples.double() ** power
        assert abs(powers.mean() - (WEIGHTS * moment).sum()) < 5 * powers.std() / math.sqrt(count)
