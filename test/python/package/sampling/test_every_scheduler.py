"""Each scheduler of the installed diffusers, with each of its options, is matched or refused."""

import inspect
import typing

import diffusers
import pytest
import torch
from plain_loops import SD, SPLIT, X, draw_as_seed, make, model, run_plainly
from toys import assert_close

import suffuse
from harness.sweeps import slow_case, sweep_case

pytestmark = pytest.mark.filterwarnings("ignore:__array:DeprecationWarning")

NAMES = [
    name.removesuffix("Scheduler")
    for name in dir(diffusers.schedulers)
    if name.endswith("Scheduler") and not name.startswith("Flax")
]
REFUSED = {
    # Their steps are over tokens.
    **dict.fromkeys(["Amused", "BlockRefinement", "DiscreteDDIM", "EntropyBound", "VQDiffusion"]),
    "HeliosDMD": "raises",
    "KarrasVe": "sample_hat",
    "Piflow": "raises",
    "RePaint": "original_image",
    "RFD4Proteina": "raises",
    "ScoreSdeVe": "step",
    "ScoreSdeVp": "step",
}
# Those with a Brownian tree have a test of their own.
WITH_TREE = ["CosineDPMSolverMultistep", "DPMSolverSDE"]
DRIVEN = [name for name in NAMES if name not in REFUSED and name not in WITH_TREE]
# What it takes for a plain loop to drive them: of the config, and for `set_timesteps`.
NEEDS = {"Helios": ({"stages": 1}, {}), "SCM": ({}, {"intermediate_timesteps": None})}
RUNS = [(5, 0), (16, 0), (16, 5), (9, 6)]
OWN_RUNS = {"ConsistencyDecoder": [(2, 0), (2, 1)]}
IN_CI = {
    "CogVideoXDPM",
    "DDPMWuerstchen",
    "KDPM2AncestralDiscrete",
    "LCM",
    "LMSDiscrete",
    "SASolver",
    "SCM",
}

# Besides those that a switch or a `Literal` shows.
CHOICES = {
    "algorithm_type": ["dpmsolver", "sde-dpmsolver", "sde-dpmsolver++", "noise_prediction"],
    "beta_schedule": ["scaled_linear", "squaredcos_cap_v2"],
    "final_sigmas_type": ["sigma_min"],
    "lambda_min_clipped": [-5.1],
    "prediction_type": ["sample", "v_prediction", "flow_prediction"],
    "predictor_order": [3],
    "scheduler_type": ["euler"],
    "shift": [3.0],
    "shift_terminal": [0.1],
    "solver_order": [1, 3],
    "solver_type": ["heun", "bh1"],
    "timestep_spacing": ["linspace", "leading", "trailing"],
    "variance_type": ["fixed_large", "fixed_small_log", "learned_range"],
}
STEPPING = {"eta": 0.6, "s_churn": 2.0, "use_clipped_model_output": True, "order": 2}
# How diffusers fails on an option that it does not implement.
FAILURES = (
    ArithmeticError,
    AttributeError,
    LookupError,
    NameError,
    RuntimeError,
    TypeError,
    ValueError,
)
COMPANIONS = {
    "thresholding": {"sample_max_value": 2.5, "dynamic_thresholding_ratio": 0.8},
    "use_flow_sigmas": {"prediction_type": "flow_prediction"},
}


def list_choices(name):
    cls = getattr(diffusers.schedulers, f"{name}Scheduler")
    keys = inspect.signature(cls.__init__).parameters
    for key, parameter in keys.items():
        further = {k: v for k, v in COMPANIONS.get(key, {}).items() if k in keys}
        values = [not parameter.default] if isinstance(parameter.default, bool) else []
        if typing.get_origin(parameter.annotation) is typing.Literal:
            values = typing.get_args(parameter.annotation)
        for value in dict.fromkeys([*values, *CHOICES.get(key, [])]):
            if value != parameter.default:
                yield {key: value, **further}, {}
    for key in inspect.signature(inspect.getattr_static(cls, "step", lambda: None)).parameters:
        if key in STEPPING:
            yield {}, {key: STEPPING[key]}


def list_cases():
    cases = [(name, *choice) for name in DRIVEN for choice in list_choices(name)]
    return [
        sweep_case(
            name,
            config,
            stepping,
            name="-".join([name, *(f"{k}={v}" for k, v in [*(config | stepping).items()][:1])]),
            is_quick=i % 61 == 0,
        )
        for i, (name, config, stepping) in enumerate(cases)
    ]


def find_references(name, scheduler, timing, stepping):
    """For those of the runs that diffusers itself gets through."""
    references = {}
    for run in OWN_RUNS.get(name, RUNS):
        try:
            scheduler.set_timesteps(run[0], **timing)
            x = X * float(getattr(scheduler, "init_noise_sigma", 1))
            want = run_plainly(scheduler, x, *run, draw_as_seed(3), timing, **stepping)[-1]
        except FAILURES:
            continue
        if want.isfinite().all():
            references[run] = x, want
    return references


def compare(ours, references, record_property, **placement):
    x, _ = references[first := next(iter(references))]
    sampler = suffuse.Sampler(
        model, ours, latents=x, steps=first[0], start_step=first[1], **placement
    )
    record_property("tabulated", ours.is_tabulated)
    for (steps, start), (x, want) in references.items():
        got = sampler(latents=x, steps=steps, start_step=start, seed=3)
        record_property("error", float((got - want).abs().max() / want.abs().max()))
        assert_close(got, want)


@pytest.mark.parametrize(
    ("name", "placement"),
    [
        sweep_case(name, placement, is_quick=name in IN_CI and placement is SPLIT)
        for name in DRIVEN
        for placement in ({}, SPLIT)
    ],
)
def test_a_scheduler_is_matched(name, placement, record_property):
    config, timing = NEEDS.get(name, ({}, {}))
    scheduler = make(name, **config)
    references = find_references(name, scheduler, timing, {})
    assert list(references) == OWN_RUNS.get(name, RUNS)
    compare(
        suffuse.DiffusersScheduler(scheduler, **timing), references, record_property, **placement
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "config", "stepping"), list_cases())
def test_an_option_is_matched(name, config, stepping, record_property):
    needed, timing = NEEDS.get(name, ({}, {}))
    timing = timing | ({"mu": 0.9} if config.get("use_dynamic_shifting") else {})
    try:
        scheduler = make(name, **needed | config)
    except (ImportError, NotImplementedError, ValueError) as error:
        pytest.skip(f"diffusers refuses it: {error}")
    if references := find_references(name, scheduler, timing, stepping):
        ours = suffuse.DiffusersScheduler(scheduler, **timing, **stepping)
        compare(ours, references, record_property, **SPLIT)
    elif (refusal := find_refusal(scheduler, **timing, **stepping)) is not None:
        assert f"{name}Scheduler" in refusal or "rescale_betas_zero_snr" in refusal


def find_refusal(scheduler, **options):
    """Where diffusers has no result. Our own versions have one at some of its singularities."""
    try:
        ours = suffuse.DiffusersScheduler(scheduler, **options)
        got = suffuse.Sampler(model, ours, latents=X, steps=RUNS[0][0])()
    except suffuse.Error as error:
        return str(error)
    assert not ours.is_tabulated
    assert got.isfinite().all()
    return None


@pytest.mark.parametrize("name", [name for name in REFUSED if name in NAMES])
def test_any_other_is_refused_by_name(name):
    with pytest.raises(suffuse.Error, match=f"(?s)this {name}Scheduler: .*{REFUSED[name] or ''}"):
        suffuse.DiffusersScheduler({"_class_name": f"{name}Scheduler", "mask_token_id": 3})


class WithRecordedNoise(torch.nn.Module):
    def __init__(self, scheduler, steps, start):
        super().__init__()
        self.scheduler, self.steps, self.start = scheduler, steps, start

    def forward(self, x, noise):
        return suffuse.sample(
            model, x, self.scheduler, self.steps, start_step=self.start, noise=noise
        )


@pytest.mark.parametrize("mesh", [slow_case({"h": 1}), {"h": 3}])
@pytest.mark.parametrize(("steps", "start"), [RUNS[0], *(slow_case(*run) for run in RUNS[1:])])
@pytest.mark.parametrize("name", WITH_TREE)
def test_a_brownian_tree_is_matched(name, steps, start, mesh, monkeypatch, record_property):
    """We draw the same path, in the pieces between the times that the scheduler asks for."""
    tree = diffusers.schedulers.scheduling_dpmsolver_sde.BrownianTreeNoiseSampler
    ask, times, pieces = tree.__call__, [], []

    def record(sampler, begin, end):
        pieces.append(ask(sampler, times[-1] if times else begin, end))
        times.append(end)
        return ask(sampler, begin, end)

    monkeypatch.setattr(tree, "__call__", record)
    scheduler = make(name, **SD if name == "DPMSolverSDE" else {})
    want = run_plainly(scheduler, X, steps, start)[-1]
    scheduler.set_timesteps(steps)
    noise, first = torch.zeros(len(scheduler.timesteps), *X.shape), start * scheduler.order
    noise[first : first + len(pieces)] = torch.stack(pieces)
    module = WithRecordedNoise(suffuse.DiffusersScheduler(scheduler, step_counts=[]), steps, start)
    got = suffuse.compile(module, (X, noise), mesh=mesh, layouts=[SPLIT["layout"], None])(X, noise)
    record_property("error", float((got - want).abs().max() / want.abs().max()))
    assert_close(got, want)
