"""diffusers' schedulers, against their own loops."""

import diffusers
import pytest
import torch
from toys import BY_ROWS, SHAPE, Denoiser, assert_close, in_float64

import suffuse

SCHEDULERS = {
    "flow": lambda: diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0),
    "ddim": lambda: diffusers.DDIMScheduler(steps_offset=1),
    "euler": lambda: diffusers.EulerDiscreteScheduler(prediction_type="v_prediction"),
    "dpm": lambda: diffusers.DPMSolverMultistepScheduler.from_config(
        diffusers.DDPMScheduler(prediction_type="sample").config
    ),
    "unipc": lambda: diffusers.UniPCMultistepScheduler(solver_order=3, prediction_type="sample"),
}


def run_loop(model, scheduler, x, steps, start=0, **options):
    scheduler.set_timesteps(steps, **options)
    if hasattr(scheduler, "set_begin_index"):
        scheduler.set_begin_index(start)
    for t in scheduler.timesteps[start:]:
        scaled = getattr(scheduler, "scale_model_input", lambda x, _: x)(x, t)
        x = scheduler.step(model(scaled.double(), t.double().expand(len(x))).float(), t, x)[0]
    return x


@pytest.mark.parametrize("name", SCHEDULERS)
def test_any_steps_from_any_step(name, target):
    model, scheduler, x = Denoiser(), SCHEDULERS[name](), torch.randn(SHAPE)
    sampler = suffuse.Sampler(
        model, scheduler, latents=x, steps=5, start_step=0, target=target, **BY_ROWS
    )
    for steps, start in (5, 0), (9, 4), (2, 1):
        want = run_loop(in_float64(model), scheduler, x, steps, start)
        assert_close(sampler(steps=steps, start_step=start), want)
        assert_close(
            suffuse.DiffusersScheduler(scheduler).timesteps(steps), scheduler.timesteps, 1e-6
        )


def test_a_flag_that_is_null_is_off():
    model, x = Denoiser(), 3 * torch.randn(SHAPE)
    scheduler = diffusers.DDIMScheduler(clip_sample=None, set_alpha_to_one=None)
    got = suffuse.Sampler(model, scheduler, latents=x, steps=4)()
    assert_close(got, run_loop(in_float64(model), scheduler, x, 4))


def test_the_schedule_of_flux():
    theirs = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    ours = suffuse.DiffusersScheduler(theirs, image_seq_len=1024, even_sigmas=True)
    theirs.set_timesteps(sigmas=torch.linspace(1, 1 / 7, 7).tolist(), mu=0.5 + 0.65 / 5)
    assert_close(ours.sigmas(7), theirs.sigmas, 1e-6)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_on_disk(tmp_path, encoding):
    theirs = diffusers.DPMSolverMultistepScheduler(use_karras_sigmas=True)
    file = tmp_path / "a modèl" / "scheduler" / "scheduler_config.json"
    file.parent.mkdir(parents=True)
    file.write_text(theirs.to_json_string(), encoding, newline="\r\n")
    theirs.set_timesteps(6)
    for path in file, file.parent, str(file.parents[1]):
        assert_close(suffuse.DiffusersScheduler(path).sigmas(6), theirs.sigmas, 1e-4)


DDIM = b'{"_class_name": "DDIMScheduler", "beta_start": %s}'


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (DDIM[:30], "cannot read it as JSON"),
        (DDIM % b'"\xe9"', "cannot read it as JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[]", "expected a JSON object"),
        (b"{}", "_class_name"),
        (DDIM % (b"[" * 600 + b"]" * 600), "beta_start: it is nested more than 32 deep"),
        (DDIM % (b"9" * 400), "beta_start: the number is too large"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_config_is_named(tmp_path, data, message):
    (tmp_path / "scheduler_config.json").write_bytes(data)
    with pytest.raises(suffuse.Error, match=rf"scheduler_config\.json: .*{message}"):
        suffuse.DiffusersScheduler(tmp_path)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("DDPM", "eta", 0.5),
        ("DDPM", "variance_type", "learned_range"),
        ("EulerDiscrete", "prediction_type", "flow_prediction"),
        ("UniPCMultistep", "solver_p", "DDIM"),
    ],
)
def test_what_has_no_result_in_diffusers_is_refused_by_name(name, key, value):
    with pytest.raises(suffuse.Error, match=f"{name}Scheduler: {key} .* is not implemented"):
        suffuse.DiffusersScheduler({"_class_name": f"{name}Scheduler", key: value})


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("FlowMatchEulerDiscrete", "invert_sigmas", True),
        ("DDIM", "use_clipped_model_output", True),
        ("EulerDiscrete", "interpolation_type", "log_linear"),
        ("DPMSolverMultistep", "solver_order", 3),
    ],
)
def test_a_config_that_we_lack_is_tabulated(name, key, value):
    assert not suffuse.DiffusersScheduler({"_class_name": f"{name}Scheduler"}).is_tabulated
    assert suffuse.DiffusersScheduler({"_class_name": f"{name}Scheduler", key: value}).is_tabulated


@pytest.mark.parametrize("option", ["etta", "timesteps", "use_karras_sigmas"])
def test_an_option_is_never_ignored(option):
    with pytest.raises(suffuse.Error, match=f'the option "{option}" is not implemented'):
        suffuse.DiffusersScheduler(SCHEDULERS["ddim"](), **{option: True})
    with pytest.raises(suffuse.Error, match=f'the option "{option}" is not implemented'):
        suffuse.DiffusersScheduler(diffusers.PNDMScheduler(), **{option: True})


def test_a_call_cannot_take_more_steps_than_training_had():
    sampler = suffuse.Sampler(lambda x, t: x, SCHEDULERS["ddim"](), shape=(1, 2), steps=5)
    with pytest.raises(suffuse.Error, match=r"cannot take 1001 steps: .* at most 1000"):
        sampler(steps=1001)
    with pytest.raises(suffuse.Error, match=r"the first timestep is 1000, .* steps_offset"):
        sampler(steps=1000)


@pytest.mark.parametrize(
    "options",
    [
        {"_class_name": "UniPCMultistepScheduler", "solver_type": "bh1"},
        {"_class_name": "UniPCMultistepScheduler", "lower_order_final": False, "solver_order": 3},
        {"_class_name": "DPMSolverMultistepScheduler", "algorithm_type": "sde-dpmsolver++"},
    ],
)
def test_the_last_step_has_its_limits(options):
    """It gives the prediction where it ends at 0, and its start where it goes nowhere."""

    def get_states(**more):
        config = options | more | {"prediction_type": "sample", "disable_corrector": [3]}
        return suffuse.Sampler(lambda x, t: x / 2, config, shape=SHAPE, steps=5, time_eval=[3, 4])()

    before, last = get_states()
    assert torch.equal(last, before / 2)
    before, last = get_states(use_karras_sigmas=True, final_sigmas_type="sigma_min")
    assert torch.equal(last, before)
