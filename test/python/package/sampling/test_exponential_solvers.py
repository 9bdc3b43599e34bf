"""Exponential Euler, DPM-Solver++(2M) and rectified flow, against what defines them."""

import itertools

import pytest
import torch
from plain_loops import SPLIT, X, make, model, run_plainly
from toys import assert_close

import suffuse

TIMES = torch.tensor([0.9, 0.7, 0.4, 0.3], dtype=torch.float64)
START = X.double()


@pytest.mark.parametrize(
    ("scheduler", "predicts", "denoising_type"),
    [
        ("vp", "x0", "sde"),
        ("vp", "epsilon", "sde"),
        ("rectified_flow", "score", "ode"),
        ("rectified_flow", "flow", "ode"),
        ("rectified_flow", "flow", "sde"),
    ],
)
def test_a_prediction_that_stays_is_followed_exactly(scheduler, predicts, denoising_type):
    """A few steps equal very many of Heun's, if the model's x0 or noise is the same throughout."""
    held = START.flip(3)

    def predict(x, t):
        t = t.reshape(-1, 1, 1, 1)
        if predicts == "flow":
            return (x - held) / t
        return -held / t if predicts == "score" else held

    settings = {"latents": START, "predicts": predicts, "denoising_type": denoising_type}
    fine = torch.linspace(0.9, 0.3, 4000, dtype=torch.float64)
    want = suffuse.Sampler(predict, scheduler, "heun", time_steps=fine, **settings)()
    got = suffuse.Sampler(predict, scheduler, "exponential_euler", time_steps=TIMES, **settings)()
    assert_close(got, want, 1e-5)


def test_dpmpp_2m_is_that_of_diffusers(target):
    theirs = make(
        "DPMSolverMultistep",
        use_flow_sigmas=True,
        prediction_type="flow_prediction",
        lower_order_final=False,
    )
    theirs.set_timesteps(7)

    def predict(x, t):
        return model(x, t * 0)

    sampler = suffuse.Sampler(
        predict,
        "rectified_flow",
        "dpmpp_2m",
        predicts="flow",
        latents=X,
        time_steps=theirs.sigmas,
        start_step=0,
        target=target,
        **SPLIT,
    )
    for start in 0, 3:
        want = run_plainly(theirs, X, 7, start, model=predict)[-1]
        assert_close(sampler(start_step=start), want)


def test_rectified_flow():
    scheduler = suffuse.Scheduler("rectified_flow", t_min=0.2, t_max=0.8)
    for steps in 1, 4:
        assert_close(scheduler.timesteps(steps), torch.linspace(0.8, 0, steps + 1), 1e-7)
    times = scheduler.sample_time(4000).sort().values
    assert (times - torch.linspace(0.2, 0.8, 4000)).abs().max() < 0.03
    assert torch.equal(scheduler.loss_weight(times), torch.ones(4000))
    want, sampler = (
        START,
        suffuse.Sampler(model, scheduler, "euler", predicts="flow", latents=START, steps=4),
    )
    for t, end in itertools.pairwise(torch.linspace(0.8, 0, 5, dtype=torch.float64)):
        want = want + (end - t) * model(want, t.expand(2))
    assert_close(sampler(), want, 1e-12)
