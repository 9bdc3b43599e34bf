"""A scheduler object is followed in all that has been done to it, or refused."""

import itertools
from unittest import mock

import diffusers
import pytest
import torch
from test_diffusers import run_loop
from toys import assert_close

import suffuse
from harness.sweeps import sweep_case

X = torch.linspace(-2, 2, 8).reshape(1, 8)
SD_BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}


def feels_the_time(x, t):
    return 0.3 * x + (t[:, None] / 50).sin()


def assert_follows(ours, theirs, steps=10, **timing):
    got = suffuse.Sampler(feels_the_time, ours, latents=X, steps=steps)()
    assert_close(got, run_loop(feels_the_time, theirs, X, steps, **timing))


@pytest.mark.parametrize("shift", [3.0, 5.0])
def test_the_scheduler_of_wan(shift):
    scheduler = diffusers.UniPCMultistepScheduler(
        prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=shift
    )
    assert_follows(scheduler, scheduler)


def test_a_shift_that_was_set_later():
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=2.0)
    scheduler.set_shift(5.0)
    assert_follows(scheduler, scheduler)


def test_a_config_that_was_changed_later():
    scheduler = diffusers.DDIMScheduler(clip_sample=False)
    scheduler.config.prediction_type = "v_prediction"
    scheduler.register_to_config(timestep_spacing="trailing")
    assert_follows(scheduler, scheduler)


def change_one_signal(scheduler):
    scheduler.alphas_cumprod[300] *= 0.9


def change_the_last_signal(scheduler):
    scheduler.final_alpha_cumprod = torch.tensor(0.99995)


def change_the_step(scheduler):
    scheduler.step = lambda m, t, x: diffusers.DDIMScheduler.step(scheduler, 1.01 * m, t, x)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("DDIM", change_one_signal),
        ("EulerDiscrete", lambda s: setattr(s.config, "beta_end", 0.012)),
        ("DDIM", change_the_last_signal),
        ("FlowMatchEulerDiscrete", lambda s: setattr(s, "sigma_max", 0.9)),
    ],
)
def test_a_change_that_no_config_shows_is_followed(name, change):
    scheduler = getattr(diffusers, f"{name}Scheduler")()
    change(scheduler)
    assert_follows(scheduler, scheduler)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (change_the_step, {}, "its step has been replaced"),
        (change_the_step, {"clip_sample": False}, "its step has been replaced"),
        (change_one_signal, {"clip_sample": False}, "its alphas_cumprod is not"),
    ],
)
def test_a_change_that_a_copy_would_lose_is_refused(change, options, message):
    scheduler = diffusers.DDIMScheduler()
    change(scheduler)
    with pytest.raises(suffuse.Error, match=f"cannot follow this DDIMScheduler: {message}"):
        suffuse.DiffusersScheduler(scheduler, **options)


def test_another_first_noise_is_followed():
    with mock.patch.object(diffusers.EulerDiscreteScheduler, "init_noise_sigma", 1.5):
        ours = suffuse.DiffusersScheduler(diffusers.EulerDiscreteScheduler())
        assert ours.init_noise_sigma(5) == 1.5


def test_an_object_whose_history_has_gradients_is_taken():
    scheduler = diffusers.DPMSolverMultistepScheduler()
    scheduler.set_timesteps(5)
    scheduler.step(X.clone().requires_grad_() * 2, scheduler.timesteps[0], X)
    assert_follows(scheduler, diffusers.DPMSolverMultistepScheduler())


def test_a_release_that_steps_otherwise_is_followed():
    cls = diffusers.DPMSolverMultistepScheduler
    convert = cls.convert_model_output

    def convert_otherwise(*args, **kwargs):
        return 1.01 * convert(*args, **kwargs)

    with mock.patch.object(cls, "convert_model_output", convert_otherwise):
        assert_follows(cls(), cls())


def test_checking_leaves_the_object_and_the_generator_as_they_were():
    scheduler = diffusers.DDPMScheduler()
    scheduler.set_timesteps(3)
    state = torch.get_rng_state()
    suffuse.Sampler(feels_the_time, scheduler, latents=X, steps=10)
    assert len(scheduler.timesteps) == 3
    assert torch.equal(torch.get_rng_state(), state)


def test_a_swapped_class_has_its_own_defaults():
    shipped = diffusers.PNDMScheduler.from_config({**SD_BETAS, "steps_offset": 1})
    theirs = diffusers.DPMSolverMultistepScheduler.from_config(shipped.config)
    swap = {"_class_name": "DPMSolverMultistepScheduler"}
    assert_follows(suffuse.DiffusersScheduler(shipped, **swap), theirs)
    assert_follows(suffuse.DiffusersScheduler(shipped.config, **swap), theirs)
    assert_follows({**shipped.config, **swap}, theirs)


def test_the_advice_on_a_dynamic_shift_leads_to_the_sigmas_of_flux():
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    with pytest.raises(suffuse.Error, match=r"image_seq_len.*even_sigmas: true .* Flux"):
        suffuse.DiffusersScheduler(scheduler)
    with pytest.raises(suffuse.Error, match=r"even_sigmas: true .* Flux"):
        suffuse.DiffusersScheduler(scheduler, image_seq_len=4096).sigmas(4)
    ours = suffuse.DiffusersScheduler(scheduler, image_seq_len=4096, even_sigmas=True)
    assert_follows(ours, scheduler, 4, sigmas=[1, 0.75, 0.5, 0.25], mu=1.15)


@pytest.mark.parametrize("key", ["beta_end", "num_train_timesteps", "prediction_type"])
def test_a_null_is_not_taken_for_the_default(key):
    with pytest.raises(suffuse.Error, match=f"{key} .*null"):
        suffuse.DiffusersScheduler({"_class_name": "EulerDiscreteScheduler", key: None})


def list_configs():
    """CI takes a sample of them."""
    variants = {
        "DDIM": [{}, {"set_alpha_to_one": False, "clip_sample": False}],
        "DDPM": [{}, {"variance_type": "fixed_large", "clip_sample": False}],
        "EulerDiscrete": [{}, {"use_karras_sigmas": True}],
        "DPMSolverMultistep": [
            {},
            {"algorithm_type": "sde-dpmsolver++", "use_karras_sigmas": True},
            {"final_sigmas_type": "sigma_min", "solver_type": "heun"},
        ],
        "UniPCMultistep": [{}, {"solver_order": 3, "use_karras_sigmas": True}],
    }
    betas = [{}, SD_BETAS, {"beta_schedule": "squaredcos_cap_v2"}]
    betas.append({**SD_BETAS, "rescale_betas_zero_snr": True})
    spacings, targets = ["linspace", "leading", "trailing"], ["epsilon", "v_prediction", "sample"]
    configs = [
        (name, {**own, **beta, "timestep_spacing": spacing, "prediction_type": target})
        for name in variants
        for own, beta, spacing, target in itertools.product(
            variants[name], betas, spacings, targets
        )
    ]
    return [sweep_case(*each, is_quick=i % 53 == 0) for i, each in enumerate(configs)]


@pytest.mark.parametrize(("name", "config"), list_configs())
def test_an_object_that_nobody_changed_is_taken(name, config):
    theirs = getattr(diffusers, f"{name}Scheduler")(**config)
    try:
        want = suffuse.DiffusersScheduler({**config, "_class_name": f"{name}Scheduler"}).timesteps(
            9
        )
    except suffuse.Error:
        with pytest.raises(suffuse.Error, match="rescale_betas_zero_snr"):
            suffuse.DiffusersScheduler(theirs).timesteps(9)
        return
    ours = suffuse.DiffusersScheduler(theirs)
    assert not ours.is_tabulated
    assert torch.equal(ours.timesteps(9), want)
