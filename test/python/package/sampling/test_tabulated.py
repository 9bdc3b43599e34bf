"""A scheduler whose coefficients are read off the object, in all that a loop can do."""

import json
import subprocess
import sys
from unittest import mock

import diffusers
import numpy as np
import pytest
import torch
from plain_loops import SD, SPLIT, X, draw_as_seed, make, model, run_plainly
from toys import assert_close, draw

import suffuse
from harness.tools import BIN
from suffuse import toolchain

pytestmark = pytest.mark.filterwarnings("ignore:__array:DeprecationWarning")

PNDM = SD | {"skip_prk_steps": True, "steps_offset": 1}
THRESHOLDING = {"thresholding": True, "dynamic_thresholding_ratio": 0.7, "sample_max_value": 4.0}


def test_the_scheduler_of_stable_diffusion_takes_any_steps_without_compiling(target):
    scheduler = make("PNDM", **PNDM)
    sampler = suffuse.Sampler(
        model, scheduler, latents=X, steps=4, start_step=0, target=target, **SPLIT
    )
    assert sampler.program.ir("expand").count("math.sin") == 1
    with mock.patch.object(toolchain, "compile", side_effect=AssertionError):
        for steps, start in (4, 0), (2, 1), (137, 0), (20, 7):
            want = run_plainly(scheduler, X, steps, start)[-1]
            assert_close(sampler(steps=steps, start_step=start), want)
    for keywords, message in [
        ({"steps": 1}, "cannot take 1 steps from step 0: .* calls the model 1 times, and not 2"),
        ({"steps": 1001}, "room for at most 1000"),
        ({"steps": 9, "start_step": 9}, r"cannot start at step 9, outside \[0, 9\)"),
    ]:
        with pytest.raises(suffuse.Error, match=message):
            sampler(**keywords)


@pytest.mark.parametrize(
    ("name", "config", "last_calls"),
    [("HeunDiscrete", {}, [1, 3, 6]), ("PNDM", {}, [9, 10, 12])],
)
def test_steps_of_several_calls(name, config, last_calls):
    """From step 1 of 5, the steps 1, 2 and 4 end with these calls."""
    scheduler, seen = make(name, **config), []
    sampler = suffuse.Sampler(
        model, scheduler, latents=X, steps=5, start_step=1, time_eval=[1, 2, 4]
    )
    path = run_plainly(scheduler, X, 5, 1)
    states = sampler(progress=lambda *counts: seen.append(counts))
    for got, call in zip(states, last_calls, strict=True):
        assert_close(got, path[call])
    scheduler.set_timesteps(5)
    assert seen[-1] == (len(scheduler.timesteps),) * 2
    assert torch.equal(
        suffuse.DiffusersScheduler(scheduler).timesteps(5), scheduler.timesteps.float()
    )


def test_a_step_that_the_scheduler_leaves_out_cannot_be_kept():
    class Shorter(diffusers.FlowMatchEulerDiscreteScheduler):
        def set_timesteps(self, num_inference_steps):
            super().set_timesteps(num_inference_steps - 1)

    sampler = suffuse.Sampler(model, Shorter(), latents=X, steps=6, time_eval=[4])
    assert_close(sampler()[0], run_plainly(Shorter(), X, 6)[-1])
    with pytest.raises(suffuse.Error, match="time_eval has 4, but the scheduler takes only 4"):
        sampler(steps=5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_thresholding(dtype, target):
    scheduler = make("DPMSolverMultistep", prediction_type="sample", **THRESHOLDING)

    def predict(x, t):
        """Its magnitudes have ties, and their quantile passes both bounds."""
        return (x * 2).round() * (t / 300).reshape(-1, 1, 1, 1).to(x.dtype) + (x > 0) * x / 9

    x = X.to(dtype)
    sampler = suffuse.Sampler(
        predict, scheduler, latents=x, steps=6, time_eval=range(6), target=target, **SPLIT
    )
    for got, want in zip(sampler(), run_plainly(scheduler, x, 6, model=predict), strict=True):
        assert_close(got, want)


def test_thresholding_a_large_field_exchanges_only_counts():
    scheduler, x = make("DEISMultistep", **THRESHOLDING), torch.randn(2, 3, 500, 256)

    def predict(x, t):
        return 0.99 * x

    sampler = suffuse.Sampler(predict, scheduler, latents=x, steps=3, **SPLIT)
    assert_close(sampler(), run_plainly(scheduler, x, 3, model=predict)[-1])
    assert max(sampler.program.report()["bytes_sent"]) < x.nbytes / 100


def test_a_guided_ensemble_draws_its_first_latents(target):
    scheduler = make("EulerAncestralDiscrete", timestep_spacing="leading", **SD)
    gains = torch.tensor([0.5, 2.0]).reshape(2, 1, 1, 1)
    sampler = suffuse.Sampler(
        lambda x, t, gain: model(x, t) * gain,
        scheduler,
        shape=X.shape,
        steps=3,
        cond={"gain": gains},
        uncond={"gain": torch.ones_like(gains)},
        guidance_scale=3,
        batch_size=1,
        batch_axis="dp",
        mesh={"dp": 2},
        target=target,
    )
    for steps in 3, 8:
        scheduler.set_timesteps(steps)
        x = draw(X.shape, 5) * scheduler.init_noise_sigma
        guided = lambda x, t: model(x, t) * (1 + 3 * (gains - 1))  # noqa: E731
        want = run_plainly(scheduler, x, steps, noise=draw_as_seed(5), model=guided)[-1]
        assert_close(sampler(seed=5, steps=steps), want)


def test_bf16_latents_are_rounded_once_in_each_call(target):
    scheduler, x = make("DEISMultistep", prediction_type="sample"), X.bfloat16()
    sampler = suffuse.Sampler(lambda x, t: x / 2, scheduler, latents=x, steps=4, target=target)
    got = sampler()
    assert got.dtype == torch.bfloat16
    assert_close(got, run_plainly(scheduler, x, 4, model=lambda x, t: x / 2)[-1], 4 * 2.0**-8)


class Sampling(torch.nn.Module):
    def __init__(self, scheduler):
        super().__init__()
        self.scheduler = scheduler

    def forward(self, x, **keywords):
        return suffuse.sample(model, x, self.scheduler, 6, **keywords)


def test_a_module_holds_the_usual_counts_and_takes_recorded_noise():
    scheduler, noise = make("LCM"), torch.randn(6, *X.shape)
    program = suffuse.compile(Sampling(scheduler), (X,), {"noise": noise})
    for steps in 6, 2:
        want = run_plainly(scheduler, X, steps, noise=noise.__getitem__)[-1]
        assert_close(program(X, noise=noise, steps=steps), want)
    with pytest.raises(suffuse.Error, match="has recorded noise for at most 6"):
        program(X, noise=noise, steps=7)
    with pytest.raises(suffuse.Error, match=r"cannot take 51 steps: .* are 1 to 50"):
        program(X, noise=noise, steps=51)


def test_a_module_holds_each_start_that_a_tensor_may_give():
    scheduler = make("KDPM2Discrete")
    program = suffuse.compile(Sampling(scheduler), (X,), {"start_step": torch.tensor(0)})
    for start in 0, 2, 5:
        want = run_plainly(scheduler, X, 6, start)[-1]
        assert_close(program(X, start_step=torch.tensor(start)), want)


def test_a_module_has_our_own_version_of_an_object_that_equals_it():
    scheduler = make("DDIM", clip_sample_range=1.25)
    program = suffuse.compile(Sampling(scheduler), (X,))
    assert_close(program(X, steps=75), run_plainly(scheduler, X, 75)[-1])


def test_a_saved_bundle_takes_the_counts_that_it_holds(tmp_path):
    theirs = make("HeunDiscrete", **SD)
    (tmp_path / "scheduler_config.json").write_text(theirs.to_json_string())
    ours = suffuse.DiffusersScheduler(tmp_path, step_counts=[2, 3, 4, 12], start_steps=[3])
    sampler = suffuse.Sampler(model, ours, latents=X, steps=7, start_step=0)
    sampler.program.save(tmp_path / "heun.sfb")
    loaded = suffuse.load(tmp_path / "heun.sfb")
    got = loaded(latents=X, start_step=torch.tensor(3), steps=4)
    assert_close(got, run_plainly(theirs, X, 4, 3)[-1])
    with pytest.raises(suffuse.Error, match=r"cannot start at step 1 of 7: .* are 0, 3"):
        loaded(latents=X, start_step=torch.tensor(1))

    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "start.npy", 0)

    def run(steps):
        files = ["--input", "latents=x.npy", "--input", "start_step=start.npy", "-o", "y.npy"]
        command = [BIN / "suffuse-run", "heun.sfb", *files, "--steps", str(steps)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    assert "error" not in run(12)
    assert_close(torch.from_numpy(np.load(tmp_path / "y.npy")), run_plainly(theirs, X, 12)[-1])
    assert "cannot take 5 steps" in (message := run(5))
    assert "are 2 to 4, 7, 12" in message


class Momentum(diffusers.EulerDiscreteScheduler):
    """It keeps a stack of outputs, draws twice, and has an option of its own."""

    def step(self, output, t, x, inertia=0.25, **keywords):
        if not hasattr(self, "past"):
            self.past = torch.zeros(2, *x.shape, dtype=x.dtype)
        mixed = output + inertia * (output - self.past.mean(0))
        self.past = torch.stack([output, self.past[0]])
        x = super().step(mixed.clip_(max=0.3), t, x, **keywords).prev_sample
        return (x + torch.randn_like(x) / 4 - torch.randn(x.shape) / 8,)


def test_a_subclass():
    scheduler, noise = Momentum(**SD), torch.randn(12, *X.shape)
    ours = suffuse.DiffusersScheduler(scheduler, inertia=0.5, step_counts=[])
    got = suffuse.compile(Sampling(ours), (X,), {"noise": noise})(X, noise=noise)
    with (
        mock.patch("torch.randn_like", side_effect=list(noise[::2])),
        mock.patch("torch.randn", side_effect=list(noise[1::2])),
    ):
        assert_close(got, run_plainly(scheduler, X, 6, inertia=0.5)[-1])


def test_an_option_of_set_timesteps():
    theirs = make("Helios")
    ours = suffuse.DiffusersScheduler(theirs, stage_index=1)
    want = run_plainly(theirs, X, 5, timing={"stage_index": 1})[-1]
    assert_close(suffuse.Sampler(model, ours, latents=X, steps=5)(), want)


def test_given_timesteps_fix_the_steps():
    theirs, timesteps = make("DDPM"), [900, 500, 450, 3]
    ours = suffuse.DiffusersScheduler(theirs, timesteps=timesteps)
    sampler = suffuse.Sampler(model, ours, latents=X, steps=4)
    want = run_plainly(theirs, X, None, noise=draw_as_seed(1), timing={"timesteps": timesteps})
    assert_close(sampler(seed=1), want[-1])
    with pytest.raises(suffuse.Error, match="that it is given make 4 steps"):
        sampler(steps=5)
    with pytest.raises(suffuse.Error, match="is tabulated, and so needs steps"):
        suffuse.Sampler(model, ours, latents=X, sigmas=[1, 0.5])


def test_the_sigmas_of_flux_with_an_option_that_we_lack():
    theirs = make("FlowMatchEulerDiscrete", use_dynamic_shifting=True, use_karras_sigmas=True)
    ours = suffuse.DiffusersScheduler(theirs, image_seq_len=1024, even_sigmas=True)
    with pytest.raises(suffuse.Error, match="image_seq_len needs even_sigmas"):
        suffuse.DiffusersScheduler(theirs, image_seq_len=1024)
    theirs.set_timesteps(sigmas=np.linspace(1, 1 / 7, 7), mu=0.5 + 0.65 / 5)
    assert_close(ours.sigmas(7), theirs.sigmas, 1e-7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (torch.tanh, "no sum of multiples"),
        (lambda x: x + 0.01, "no sum of multiples"),
        (lambda x: x.flip(0), "no sum of multiples"),
        (lambda x: x * (1 if x.shape[-2] < 99 else 0.99), "no sum of multiples"),
        (lambda x: torch.where(x.abs() < 20, x, 0), "no sum of multiples"),
        (lambda x: x + torch.rand_like(x) / 100, "no sum of multiples"),
        (lambda x: x.clamp(-9, 9).clamp(-1, 1), "clips twice"),
        (lambda x: x[..., :2], "changes the shape"),
        (lambda x: x / 0, "NaN or infinity"),
    ],
)
def test_a_step_that_no_table_holds_is_refused(change, message):
    class Changed(diffusers.EulerDiscreteScheduler):
        def step(self, *arguments):
            return (change(super().step(*arguments).prev_sample),)

    with pytest.raises(suffuse.Error, match=f"cannot follow this Changed: .*{message}"):
        suffuse.Sampler(model, Changed(**SD), shape=(1, 3, 100, 50), steps=5)


def test_reading_leaves_the_object_and_the_generator_as_they_were():
    scheduler, state = make("SASolver"), torch.get_rng_state()
    scheduler.set_timesteps(3)
    ours = suffuse.DiffusersScheduler(scheduler)
    assert len(scheduler.timesteps) == 3
    assert scheduler.last_sample is None
    assert torch.equal(torch.get_rng_state(), state)
    scheduler.register_to_config(timestep_spacing="leading")
    assert ours.timesteps(5)[0] == 999


def test_a_config_of_another_class_needs_diffusers():
    config = json.loads(make("PNDM").to_json_string())
    with mock.patch.dict(sys.modules, {"diffusers.schedulers": None}):  # noqa: SIM117
        with pytest.raises(suffuse.Error, match=r"PNDMScheduler: .* are read from diffusers"):
            suffuse.DiffusersScheduler(config)
    with pytest.raises(suffuse.Error, match="OwnScheduler: diffusers has no such scheduler"):
        suffuse.DiffusersScheduler({"_class_name": "OwnScheduler"})
