"""Modules cut into stages, against PyTorch in float64 and against the same sampler on one rank."""

import copy
import itertools
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import suffuse
from harness import edm
from harness.compare import assert_near
from suffuse import Stages

ROWS = (None, None, "h", None)
CUTS = ["down", "middle", "up"]
PLACEMENTS = pytest.mark.parametrize("placement", ["round_robin", "v"])


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv, self.time = nn.Conv2d(inputs, outputs, 3, padding=1), nn.Linear(4, outputs)

    def forward(self, x, context):
        return torch.tanh(self.conv(x) + self.time(context["time"])[:, :, None, None])


class Up(Block):
    def forward(self, low, skip, context):
        return super().forward(torch.cat([F.interpolate(low, scale_factor=2), skip], 1), context)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.enter, self.down = nn.Linear(1, 4), Block(2, 4), Block(4, 6)
        self.middle, self.up = Block(6, 6), Up(10, 2)

    def forward(self, x, t):
        context = {"time": self.embed(torch.cos(t[:, None])), "label": "unused"}
        skip = self.enter(x.tanh(), context)
        low = self.down(F.avg_pool2d(skip, 2), context)
        low = low + self.middle(low, context)
        return self.up(low, skip, context)


def assert_close(got, want):
    assert_near(got.double().numpy(), want.detach().double().numpy(), 1e-4)


def in_float64(model):
    return copy.deepcopy(model).double().requires_grad_(False)


def find_sends(program):
    return [each for each in program.report()["collectives"] if each["kind"] == "send"]


@PLACEMENTS
def test_more_stages_than_ranks_and_a_short_micro_batch(target, placement):
    model, x, t = UNet(), torch.randn(5, 2, 6, 4), torch.rand(5)
    program = suffuse.compile(
        model,
        (x, t),
        mesh={"pp": 2, "h": 2},
        layouts=[ROWS, None],
        stages=Stages(CUTS, placement=placement, micro_batch=2),
        target=target,
    )
    assert_close(program(x, t), in_float64(model)(x.double(), t.double()))
    shapes = [tuple(each["boundary"]["shape"]) for each in find_sends(program)]
    assert {shape[0] for shape in shapes} == {1, 2}
    # Only the skip connection is at full size.
    assert any(shape[1:] == (4, 6, 4) for shape in shapes) == (placement == "round_robin")


@PLACEMENTS
@pytest.mark.parametrize("solver", ["euler", "heun"])
def test_sampling(target, placement, solver):
    model, latents = UNet(), 3 * torch.randn(7, 2, 4, 4)
    sampler = suffuse.Sampler(
        model,
        suffuse.Scheduler("edm", sigma_min=0.2, sigma_max=3),
        solver,
        latents=latents,
        steps=3,
        mesh={"pp": 2 if solver == "euler" else 3},
        stages=Stages(CUTS, placement=placement, micro_batch=2),
        target=target,
    )

    def denoise(x, t):
        return in_float64(model)(torch.from_numpy(x), torch.full((7,), t).double()).numpy()

    for steps in 1, 4:
        times, x = edm.timesteps(steps, 0.2, 3), latents.double().numpy()
        if solver == "heun":
            x = edm.heun(denoise, x, times)
        else:
            for t, end in itertools.pairwise(times):
                x = x + (end - t) * (x - denoise(x, t)) / t
        assert_close(sampler(steps=steps), torch.from_numpy(x))


class Guided(UNet):
    def forward(self, x, t, label):
        return super().forward(x + label[:, :, None, None], t / 500)


def take_two_half_steps(denoiser, x, t, end):
    step = (end - t)[:, None, None, None] / 2
    x = x + step * denoiser(x, t)
    return x + step * denoiser(x, (t + end) / 2)


@PLACEMENTS
@pytest.mark.parametrize(
    "settings",
    [
        {"scheduler": {"_class_name": "DPMSolverMultistepScheduler"}, "guidance_scale": 2},
        {"scheduler": "edm", "solver": "heun", "start_step": 1, "time_eval": [1, 3]},
        {"scheduler": {"_class_name": "FlowMatchEulerDiscreteScheduler"}, "solver": "flow_sde"},
        {"scheduler": "edm", "solver": take_two_half_steps},
    ],
    ids=["history_and_guidance", "skipped_and_kept_steps", "rollout", "own_step"],
)
def test_samplers_give_what_they_give_on_one_rank(placement, settings):
    model = Guided()
    settings = settings | {"latents": torch.randn(5, 2, 4, 4), "cond": {"label": torch.randn(5, 2)}}
    if "guidance_scale" in settings:
        settings["uncond"] = {"label": torch.zeros(5, 2)}
    stages = Stages(CUTS, placement=placement, micro_batch=2)
    staged = suffuse.Sampler(model, steps=4, mesh={"pp": 2}, stages=stages, **settings)
    plain = suffuse.Sampler(model, steps=4, **settings)
    for got, want in zip(staged(seed=3), plain(seed=3), strict=True):
        assert_close(got, want)
    report = staged.program.report()
    stored = sum(report["peak_bytes"]) - sum(report["arena_bytes"])
    assert stored == sum(weight.nbytes for weight in model.parameters())


def test_stages_compose_with_a_split_batch():
    model, x, t = UNet(), torch.randn(7, 2, 4, 4), torch.rand(7)
    program = suffuse.compile(
        model,
        (x, t),
        mesh={"d": 2, "p": 2},
        layouts=[("d", None, None, None), None],
        stages=Stages(["middle"], axis="p", micro_batch=2),
    )
    assert_close(program(x, t), in_float64(model)(x.double(), t.double()))
    assert {tuple(each["axes"]) for each in find_sends(program)} == {("p",)}
    first, second = program.report()["flops"][::2]
    assert first == second


def test_a_saved_pipeline_gives_the_same_bytes(tmp_path):
    model, x, t = UNet(), torch.randn(3, 2, 4, 4), torch.rand(3)
    program = suffuse.compile(model, (x, t), mesh={"pp": 4}, stages=Stages(CUTS, micro_batch=1))
    program.save(tmp_path / "model.sfb")
    assert torch.equal(suffuse.load(tmp_path / "model.sfb")(x, t), program(x, t))


def compile_with(stages, mesh=None, **options):
    example = torch.randn(3, 2, 4, 4), torch.rand(3)
    return suffuse.compile(UNet(), example, mesh=mesh or {"pp": 2}, stages=stages, **options)


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        ([(3, 6, 2, 2)], "the number of tensors: expected 1, given 2"),
        (
            [(3, 6, 2, 2), (3, 5)],
            "tensor 1, args[1]['time']: expected the shape (3, 5), given (3, 4)",
        ),
        ([(3, 6, 2, 2), (3, 4)], "tensor 0, args[0]: expected float16, given float32"),
    ],
)
def test_a_mismatch_names_the_stage_and_the_value(expected, message):
    first, *rest = (torch.empty(shape, device="meta") for shape in expected)
    nested = {"z": rest, "a": first.half() if "float16" in message else first}
    with pytest.raises(suffuse.PipelineShapeError) as caught:
        compile_with(Stages(CUTS, expects={"middle": nested}))
    assert str(caught.value) == f"stage 2 ('middle'): {message}"


def test_a_boundary_that_is_as_expected():
    expected = torch.empty(3, 6, 2, 2), {"time": torch.empty(3, 4)}
    reasons = [
        s["reason"]
        for s in find_sends(compile_with(Stages(["middle"], expects={"middle": expected})))
    ]
    assert "stage 0 passes embed:linear to stage 1" in reasons


@pytest.mark.parametrize(
    ("stages", "options", "message"),
    [
        (["down"], {}, "expected a suffuse.Stages"),
        (Stages("down"), {}, "cuts: expected a list of module names"),
        (Stages(["midle"]), {}, "'midle' names no submodule; the nearest names are ['middle'"),
        (Stages(["up", "up"]), {}, "'up' is listed twice"),
        (Stages(["up", "down"]), {}, "in the order that they run: ['down', 'up']"),
        (Stages(["embed"]), {}, "'embed' leaves nothing for stage 0"),
        (Stages(CUTS), {"mesh": {"h": 2}}, "the mesh needs the axis 'pp', but its axes are ['h']"),
        (Stages(CUTS, placement="w"), {}, "expected 'round_robin' or 'v', given 'w'"),
        (Stages(CUTS, micro_batch=0), {}, "micro_batch: expected an integer from 1"),
        (Stages(CUTS, expects={"enter": ()}), {}, "expected a dict by the names in cuts"),
        (Stages(CUTS), {"layouts": [None, ("pp",)]}, 'cannot name the mesh axis "pp"'),
    ],
)
def test_refusals(stages, options, message):
    with pytest.raises(suffuse.Error, match=re.escape(message)):
        compile_with(stages, **options)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x, mask):
        return self.second(self.first(x) * mask)


def test_an_argument_that_all_examples_share():
    model, x, mask = Masked(), torch.randn(4, 4, 4), torch.ones(4, 4).tril()
    stages = Stages(["second"], micro_batch=2, unmapped=["mask"])
    program = suffuse.compile(model, (x, mask), mesh={"pp": 2}, stages=stages)
    torch.testing.assert_close(program(x, mask), model(x, mask))
    with pytest.raises(suffuse.Error, match=r"mask: expected a batch of 3 or of 1, .* unmapped"):
        suffuse.compile(
            model, (x[:3], mask), mesh={"pp": 2}, stages=Stages(["second"], micro_batch=2)
        )


def test_a_cut_that_computes_nothing():
    model, stages = nn.Sequential(nn.Tanh(), nn.Identity(), nn.Tanh()), Stages(["1"])
    with pytest.raises(suffuse.Error, match=r"'1' begins no stage: it computes nothing, .* next"):
        suffuse.compile(model, (torch.ones(2),), mesh={"pp": 2}, stages=stages)
