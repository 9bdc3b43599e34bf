"""examples/sampling at a small size."""

import runpy
from statistics import fmean

import diffusers
import pytest
from PIL import Image
from test_diffusers import run_loop
from toys import assert_close, draw, in_float64

from harness.tools import ROOT


def run(name, arguments):
    main = runpy.run_path(str(ROOT / "examples/sampling" / f"{name}.py"))["main"]
    return main(arguments if isinstance(arguments, list) else arguments.split())


def test_ensemble():
    split = run("ensemble", "--grid 13 8 --steps 3 --members 5")
    whole = run("ensemble", "--grid 13 8 --steps 3 --members 7 --batch-size 7 --mesh 1 1")
    assert_close(split, whole[:5])


@pytest.mark.slow
def test_grpo_learns_from_ratios_of_exactly_one(tmp_path):
    history = run("grpo", f"--pretraining 300 --rounds 36 --kl 3e-4 --plot {tmp_path}/reward.png")
    assert history.deviations == [0] * 36
    assert fmean(history.rewards[-6:]) > fmean(history.rewards[:6]) + 0.1
    assert Image.open(tmp_path / "reward.png").width > 0


def test_pipeline(tmp_path):
    unet = diffusers.UNet2DModel(
        sample_size=8,
        block_out_channels=(8, 8),
        layers_per_block=1,
        norm_num_groups=2,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(tmp_path)
    picture = tmp_path / "row.png"
    images = run(
        "from_diffusers", [str(tmp_path), "--images=2", "--steps=4", f"--output={picture}"]
    )
    assert Image.open(picture).size == (16, 8)

    saved = diffusers.DDPMScheduler.from_pretrained(tmp_path, subfolder="scheduler")
    exact, scheduler = (
        in_float64(unet),
        diffusers.DPMSolverMultistepScheduler.from_config(saved.config),
    )
    want = run_loop(lambda x, t: exact(x, t).sample, scheduler, draw(images.shape, 0).float(), 4)
    assert_close(images, want)


@pytest.mark.slow
def test_a_published_model(tmp_path):
    images = run("from_diffusers", [f"--output={tmp_path / 'row.png'}"])
    pipeline = diffusers.DiffusionPipeline.from_pretrained("google/ddpm-cifar10-32")
    scheduler = diffusers.DPMSolverMultistepScheduler.from_config(pipeline.scheduler.config)
    exact = in_float64(pipeline.unet)
    want = run_loop(lambda x, t: exact(x, t).sample, scheduler, draw(images.shape, 0).float(), 20)
    assert (images - want).abs().max() < 1e-4
