"""suffuse.Sampler with the linear-Gaussian schedulers, against loops in float64."""

import numpy as np
import pytest
import torch
from toys import ROWS, SHAPE, Denoiser, assert_close, draw, in_float64

import suffuse
from harness import edm
from harness.sampling import STEP_STREAM


def heun(model, x, times):
    def denoise(x, t):
        return model(torch.from_numpy(x), torch.full((len(x),), t, dtype=torch.float64)).numpy()

    return torch.from_numpy(edm.heun(denoise, x.double().numpy(), list(times)))


def guided(model, cond, uncond, scale, rescale=0.0):
    def predict(x, t):
        c, u = model(x, t, cond.double()), model(x, t, uncond.double())
        m = u + scale * (c - u)
        ratio = c.std(dim=(1, 2, 3), keepdim=True) / m.std(dim=(1, 2, 3), keepdim=True)
        return m * (1 - rescale + rescale * ratio)

    return predict


def test_seed_steps_and_weights_change_without_compiling(target, tmp_path):
    model = Denoiser()
    sampler = suffuse.Sampler(
        model, "edm", shape=SHAPE, steps=4, mesh={"h": 2}, layout=ROWS, target=target
    )
    for seed, steps in (0, 4), (7, 6), (1, 1):
        want = heun(in_float64(model), 80 * draw(SHAPE, seed), edm.timesteps(steps))
        assert_close(sampler(seed=seed, steps=steps), want)

    other = Denoiser()
    sampler.program.update_weights(other.state_dict())
    assert_close(sampler(seed=0), heun(in_float64(other), 80 * draw(SHAPE, 0), edm.timesteps(4)))
    sampler.program.save(tmp_path / "sampler.sfb")
    assert torch.equal(
        suffuse.load(tmp_path / "sampler.sfb")(steps=5, seed=2), sampler(steps=5, seed=2)
    )


@pytest.mark.parametrize("axis", [None, "cfg"])
def test_guidance(target, axis):
    model, (cond, uncond, later) = Denoiser(), torch.randn(3, 3, 5, 4)
    sampler = suffuse.Sampler(
        model,
        # Three long steps down to 0.002 would magnify f32's rounding a thousandfold.
        suffuse.Scheduler("edm", sigma_min=0.2),
        shape=SHAPE,
        steps=3,
        cond={"prompt": cond},
        uncond={"prompt": uncond},
        guidance_scale=3,
        guidance_rescale=0,
        guidance_axis=axis,
        mesh={"cfg": 2, "h": 2} if axis else {"h": 2},
        layout=ROWS,
        target=target,
    )
    start, times, exact = 80 * draw(SHAPE, 0), edm.timesteps(3, 0.2), in_float64(model)
    assert_close(sampler(seed=0), heun(guided(exact, cond, uncond, 3), start, times))
    got = sampler(seed=0, cond={"prompt": later}, guidance_scale=1.5, guidance_rescale=0.7)
    assert_close(got, heun(guided(exact, later, uncond, 1.5, 0.7), start, times))


@pytest.mark.parametrize("negative", [(3, 2, 4), (1, 5, 4), (1, 2, 4)], ids=str)
@pytest.mark.parametrize(
    "options",
    [{"mesh": {"cfg": 2}, "guidance_axis": "cfg"}, {"batch_size": 2}],
    ids=["axis", "micro_batches"],
)
def test_a_negative_prompt_of_another_shape(negative, options):
    model, cond, uncond = Denoiser(), torch.randn(3, 5, 4), torch.randn(negative)
    settings = {"cond": {"prompt": cond}, "uncond": {"prompt": uncond}, "guidance_scale": 3}
    settings |= {"guidance_rescale": 0.5, "latents": torch.randn(SHAPE), "time_steps": [2, 1, 0.5]}
    predict = guided(in_float64(model), cond, uncond.expand(3, -1, -1), 3, 0.5)
    want = heun(predict, settings["latents"], [2, 1, 0.5])
    assert_close(suffuse.Sampler(model, "edm", **settings, **options)(), want)


class Narrow(torch.nn.Module):
    """Its first weight stays in f32, as a few of Wan's do."""

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.rand(()) + 1)
        self.conv = torch.nn.Conv2d(2, 2, 3, padding=1).bfloat16()

    def forward(self, x, t):
        return self.conv(x) * self.gain


def test_a_model_in_bf16_samples_latents_of_either_type(target):
    model, x = Narrow().requires_grad_(False), torch.randn(SHAPE)
    options = {"time_steps": [2, 1], "mesh": {"h": 2}, "layout": ROWS, "target": target}
    got = suffuse.Sampler(model, "edm", "euler", latents=x, **options)()
    assert got.dtype == torch.float32
    assert_close(got, (x + model(x.bfloat16(), None)) / 2, 2**-8)
    assert suffuse.Sampler(model, "edm", shape=SHAPE, **options)().dtype == torch.bfloat16


def test_churn_cannot_pass_the_range_of_a_custom_sigma():
    k = torch.pi / 2
    cosine = suffuse.Scheduler(
        "custom",
        alpha=lambda t: (k * t).cos(),
        sigma=lambda t: (k * t).sin(),
        alpha_dot=lambda t: -k * (k * t).sin(),
        sigma_dot=lambda t: k * (k * t).cos(),
        sigma_inv=lambda level: level.asin() / k,
        timesteps=lambda way: 0.95 - 0.9 * way,
    )

    def sample(**limit):
        solver = suffuse.Solver("edm_stochastic_euler", S_churn=5, churn_in_sigma=True, **limit)
        return suffuse.Sampler(lambda x, t: x.tanh(), cosine, solver, shape=(1, 3), steps=6)()

    with pytest.raises(suffuse.Error, match="S_max"):
        sample()
    assert sample(S_max=0.7).isfinite().all()


def count_flops(steps=3, tokens=5, **options):
    prompts = {name: {"prompt": torch.zeros(3, tokens, 4)} for name in ("cond", "uncond")}
    sampler = suffuse.Sampler(
        Denoiser(), "edm", "euler", shape=SHAPE, steps=steps, guidance_scale=2, **prompts, **options
    )
    return sampler.program.report()["flops"]


def test_the_prompt_is_projected_once():
    (one,), (two,) = count_flops(steps=1), count_flops(steps=2)
    assert one - (two - one) == 2 * 2 * 3 * 5 * 4 * 16


def test_each_rank_of_the_guidance_axis_runs_one_branch():
    (whole,), halves = count_flops(), count_flops(mesh={"cfg": 2}, guidance_axis="cfg")
    # The first convolution comes before the prompt, and so serves both branches.
    shared = 3 * 2 * np.prod(SHAPE) * 8 * 9
    assert halves[0] == halves[1] <= (whole + shared) / 2


def test_a_run_resumes_from_one_of_its_own_steps(target):
    model, solver = Denoiser(), suffuse.Solver("edm_stochastic_heun", S_churn=4)
    options = {"steps": 6, "mesh": {"h": 2}, "layout": ROWS, "target": target}
    whole = suffuse.Sampler(model, "edm", solver, shape=SHAPE, time_eval=[5, 2, 2], **options)
    third, last = whole(seed=3)
    rest = suffuse.Sampler(model, "edm", solver, latents=third, start_step=0, **options)
    assert_close(rest(seed=3, start_step=3), last, 1e-6)
    with pytest.raises(suffuse.Error, match=r"cannot start at step 6, outside \[0, 6\)"):
        rest(start_step=6)
    with pytest.raises(suffuse.Error, match="time_eval has 1, before the first step 2"):
        suffuse.Sampler(model, "edm", latents=third, start_step=2, time_eval=[1], **options)()


def test_given_times(target):
    model, latents = Denoiser(), torch.randn(SHAPE)
    sampler = suffuse.Sampler(model, "edm", latents=latents, time_steps=[3, 2, 1], target=target)
    assert_close(sampler(time_steps=[2, 0.5, 0]), heun(in_float64(model), latents, [2, 0.5, 0]))
    with pytest.raises(suffuse.Error, match=r"the times are out of order: 2\.5 follows 0\.3"):
        sampler(time_steps=[3, 0.3, 2.5])
    with pytest.raises(suffuse.Error, match=r"the times must lie in \[0, inf\], but one is -1"):
        sampler(time_steps=[1, 0, -1])


def test_a_scheduler_a_solver_and_churn_of_ones_own(target):
    def midpoint(denoise, x, t, end):
        h = (end - t)[:, None, None, None]
        return x + h * denoise(x + h / 2 * denoise(x, t), (t + end) / 2)

    rectified = suffuse.Scheduler(
        "custom",
        alpha=lambda t: 1 - t,
        sigma=lambda t: t,
        alpha_dot=lambda t: -1,
        sigma_dot=torch.ones_like,
        sigma_inv=lambda level: level,
        timesteps=lambda way: 0.8 - 0.6 * way,
    )
    model = Denoiser()
    sampler = suffuse.Sampler(model, rectified, midpoint, shape=SHAPE, steps=3, target=target)
    exact, x = in_float64(model), 0.8 * draw(SHAPE, 0)
    for t, end in torch.tensor([[0.8, 0.5], [0.5, 0.2], [0.2, 0]]).double()[..., None]:
        x = midpoint(lambda x, t: (x - exact(x, t.expand(3))) / t, x, t, end)
    assert_close(sampler(seed=0), x)

    functions = {"sigma_fn": torch.sqrt, "sigma_inv_fn": torch.square, "diffusion_fn": lambda t: 3}
    churn = suffuse.Solver("edm_stochastic_heun", S_churn=4.5, **functions)
    still = suffuse.Sampler(
        lambda x, t: x, "edm", churn, latents=torch.zeros(SHAPE), time_steps=[4, 1], target=target
    )
    variance = (2.5**2 - 2**2) * 3 / (2 * 4)
    assert_close(still(seed=0), variance**0.5 * draw(SHAPE, 0, stream=STEP_STREAM), 1e-6)


def test_progress_and_cancelling(target, capsys):
    sampler = suffuse.Sampler(Denoiser(), "edm", shape=SHAPE, steps=4, batch_size=2, target=target)
    seen = []
    want = sampler(seed=0, progress=lambda *counts: seen.append(counts))
    assert (seen[0], seen[-1]) == ((0, 8), (8, 8))
    assert seen == sorted(set(seen))
    with pytest.raises(suffuse.Error, match="the call was cancelled"):
        sampler(steps=100_000, progress=lambda done, _: done == 0)
    assert torch.equal(sampler(seed=0), want)
    assert not capsys.readouterr().err
    sampler(progress=True)
    assert "] 8/8 steps" in capsys.readouterr().err


def test_progress_cannot_use_the_program_that_it_watches():
    sampler = suffuse.Sampler(lambda x, t: x / 2, "edm", "euler", shape=(1, 2), steps=2)
    want = sampler(seed=0)
    for use in lambda *_: sampler(seed=0), lambda *_: sampler.program.update_weights({}):
        with pytest.raises(suffuse.Error, match="from within its own call"):
            sampler(progress=use)
    assert torch.equal(sampler(seed=0), want)


def test_the_settings_of_a_program(tmp_path):
    sampler = suffuse.Sampler(lambda x, t: x.log(), "edm", shape=SHAPE, steps=2)
    sampler.using(trace=tmp_path / "trace.json")()
    assert "traceEvents" in (tmp_path / "trace.json").read_text()
    with pytest.raises(suffuse.Error, match="NaN"):
        sampler.using(check_finite=True)()


def test_memory_does_not_grow_with_the_steps():
    def measure(**options):
        sampler = suffuse.Sampler(Denoiser(), "edm", shape=(2, 2, 32, 32), **options)
        return sampler.program.report()["arena_bytes"]

    assert measure(steps=5) == measure(steps=5000)
    assert measure(steps=50, time_eval=[3]) == measure(steps=50, time_eval=range(50))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": 0}, "steps: expected an integer from 1 to 1000000, given 0"),
        ({"shape": (0, 2, 4, 4)}, r"shape \(0, 2, 4, 4\): the batch size: .* given 0"),
        ({"scheduler": "karras"}, "scheduler: expected one of edm, .* given 'karras'"),
        ({"solver": "rk4"}, "solver: expected one of euler, .* given 'rk4'"),
        ({"solver_options": {"alpha": 2}}, r"alpha must lie in \(0, 1\], but is 2"),
        ({"solver_options": {"beta": 2}}, "unknown parameter.* beta"),
        ({"solver": print, "solver_options": {"alpha": 1}}, "cannot go with a ready-made solver"),
        ({"time_eval": [3]}, "time_eval: expected an integer from 0 to 2, given 3"),
        ({"predicts": "v"}, "predicts: expected one of x0, epsilon, score, flow, given 'v'"),
        ({"guidance_scale": 2}, "guidance needs both uncond and guidance_scale"),
        ({"time_steps": [2, 1]}, "expected only one of steps, time_steps and sigmas"),
        ({"time_eval": 1}, "time_eval: expected a list of steps, given 1"),
        ({"max_steps": 5}, "max_steps: only a rollout"),
        ({"dtype": torch.int64}, "expected a type of float, given torch.int64"),
        ({"num_inference_steps": 3}, "num_inference_steps: neither Sampler nor compile"),
        ({"batch_axis": 0}, "expected a mesh axis or several, given 0"),
        (
            {"cond": {"gain": torch.ones(4)}, "batch_size": 2},
            r"cond\['gain'\]: expected a batch of 3 or of 1, .* list it as unmapped",
        ),
        ({"batch_axis": "dp"}, 'unknown mesh axis "dp"'),
        ({"model": lambda x, t: x[:1]}, r"the model: expected .* shape \(3, 2, 9, 6\)"),
    ],
)
def test_refusals(changes, message):
    arguments = {"model": lambda x, t: x, "scheduler": "edm", "shape": SHAPE, "steps": 3}
    with pytest.raises(suffuse.Error, match=message):
        suffuse.Sampler(**arguments | changes)
