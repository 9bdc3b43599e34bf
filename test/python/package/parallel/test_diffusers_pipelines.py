"""Whole pipelines through `parallelize`, beside plain diffusers."""

import runpy
import sys

import diffusers
import numpy as np
import pytest
import torch
from diffusers.models.attention_processor import AttnProcessor
from peft import LoraConfig
from peft.utils import get_peft_model_state_dict
from PIL import Image
from samples import assert_same, refused
from twins import Twins, count_eager_products, counting_captures, list_programs

import suffuse
from harness import pipelines
from harness.launcher import succeed
from harness.tools import ROOT

EXAMPLE = ROOT / "examples/generate.py"
FLUX = {"height": 24, "width": 20, "max_sequence_length": 8}


def run(pipeline, **settings):
    usual = {"prompt": pipelines.PROMPT, "num_inference_steps": 3, "output_type": "pt"}
    return pipeline(**usual | settings, generator=torch.Generator().manual_seed(2))[0]


def check(twins, tolerance=1e-4, **settings):
    assert_same(got := run(twins.split, **settings), run(twins.plain, **settings), tolerance)
    return got


def count(twins):
    return {name: len(programs) for name, programs in suffuse.programs(twins.split).items()}


def assert_is_shared_out(twins, **settings):
    with counting_captures() as captures:
        assert count_eager_products(run, twins.split, **settings) == 0
    assert captures.call_count == 0
    work = np.sum([program.report()["flops"] for program in list_programs(twins.split)], 0)
    assert work.min() > 0.6 * work.max()


@pytest.mark.slow
def test_stable_diffusion_with_a_controlnet():
    twins = Twins(pipelines.make_controlled_image_to_image, mesh={"x": 4})
    settings = {"image": torch.rand(1, 3, 32, 24), "control_image": torch.rand(1, 3, 32, 24)}
    seen = []

    def halve(pipeline, step, time, tensors):
        seen.append(step)
        return {"latents": tensors["latents"] / 2}

    for scale in 1.0, 0.5, 0.2:
        check(twins, controlnet_conditioning_scale=scale, callback_on_step_end=halve, **settings)
    assert seen == [0, 1] * 6
    assert count(twins) == {"vae": 4, "text_encoder": 1, "unet": 1, "controlnet": 2}
    assert "x_batch" in suffuse.programs(twins.split)["unet"][0].ir()
    assert_is_shared_out(twins, controlnet_conditioning_scale=0.7, **settings)


def test_a_vae_follows_its_tiling_and_its_processors():
    twins, latents = Twins(pipelines.make_vae), torch.randn(1, 4, 12, 6)
    changes = lambda vae: vae.eval(), diffusers.AutoencoderKL.enable_tiling
    for change in *changes, lambda vae: vae.set_attn_processor(AttnProcessor()):
        twins.change(change)
        assert_same(twins.split.decode(latents), twins.plain.decode(latents), 1e-4)
    assert count_eager_products(twins.split.decode, latents) == 0


def make_lora(seed):
    torch.manual_seed(seed)
    transformer = pipelines.make_flux(layers=2).transformer
    transformer.add_adapter(LoraConfig(r=2, target_modules=["to_q"], init_lora_weights=False))
    return {f"transformer.{k}": v for k, v in get_peft_model_state_dict(transformer).items()}


@pytest.mark.filterwarnings("ignore:Already found a `peft_config`")
def test_flux_follows_its_adapters():
    twins, ink, chalk = Twins(lambda: pipelines.make_flux(layers=2)), make_lora(1), make_lora(2)
    images = [check(twins, **FLUX)]

    def change(function, **settings):
        """Gives the number of new programs."""
        before = twins.count_programs()
        twins.change(function)
        images.append(check(twins, **FLUX | settings))
        return twins.count_programs() - before

    assert change(lambda pipe: pipe.load_lora_weights(dict(ink), "ink")) == 1
    assert change(lambda pipe: pipe.set_adapters("ink", 0.3)) == 1
    assert change(lambda pipe: pipe.set_adapters("ink", 2.0)) == 0
    assert change(lambda pipe: pipe.load_lora_weights(dict(chalk), "ink", hotswap=True)) == 0
    for scale, most in (0.5, 1), (0.25, 1), (0.75, 0):
        assert change(lambda _: None, joint_attention_kwargs={"scale": scale}) <= most
    assert len({image.sum().item() for image in images}) == len(images)
    change(lambda pipe: pipe.fuse_lora(lora_scale=0.5))
    assert change(lambda pipe: pipe.unload_lora_weights()) == 0
    assert not torch.equal(images[-1], images[0])
    assert_is_shared_out(twins, **FLUX)


def test_flux_on_each_target_in_bf16(target):
    twins = Twins(pipelines.make_flux, target=target)
    twins.change(lambda pipe: pipe.to(torch.bfloat16))
    exact = run(
        Twins(pipelines.make_flux).plain.to(torch.bfloat16).to(torch.float32),
        **FLUX,
        latents=(x := torch.randn(1, 30, 16).bfloat16()),
    )
    plain, split = (run(each, **FLUX, latents=x) - exact for each in (twins.plain, twins.split))
    assert split.norm() < 2 * plain.norm()
    assert_is_shared_out(twins, **FLUX)


def test_wan_compiles_a_chunk_of_frames_once():
    twins = Twins(pipelines.make_wan, mesh={"x": 3})
    settings = {"negative_prompt": "calm", "height": 48, "width": 32, "max_sequence_length": 8}
    check(twins, num_frames=17, **settings)
    assert count(twins) == {"vae": 4, "text_encoder": 1, "transformer": 1}
    assert_is_shared_out(twins, num_frames=17, **settings)


@pytest.mark.slow
def test_a_step_cache_skips_what_it_does_in_diffusers():
    twins = Twins(lambda: pipelines.make_flux(layers=2))
    exact = run(twins.plain, **FLUX)
    config = diffusers.FirstBlockCacheConfig(threshold=0.9)
    twins.change(lambda pipe: pipe.transformer.enable_cache(config))
    with pytest.warns(suffuse.FallbackWarning, match="diffusers/hooks/"):
        assert not torch.allclose(check(twins, **FLUX), exact, atol=1e-3)
    twins.change(lambda pipe: pipe.transformer.disable_cache())
    check(twins, **FLUX)
    assert_is_shared_out(twins, **FLUX)


def test_options_go_by_component():
    pipeline = pipelines.make_ddpm()
    with refused("layouts: for a pipeline, expected a dict by component ('unet')"):
        suffuse.parallelize(pipeline, mesh={"h": 2}, layouts={"sample": (None, None, "h", None)})
    suffuse.parallelize(pipeline, {"h": 2}, layouts={"unet": {"sample": (None, None, None, "h")}})
    pipeline(num_inference_steps=1)
    (program,) = suffuse.programs(pipeline)["unet"]
    assert "input sample f32[1, 3, 32, 32]: dimension 3 over h" in program.explain()


def read_frames(file):
    with Image.open(file) as image:
        return np.stack(
            [image.seek(i) or np.array(image.convert("RGB"), int) for i in range(image.n_frames)]
        )


@pytest.mark.slow
def test_the_example_writes_an_image_under_a_launcher(tmp_path):
    (pipeline := pipelines.make_ddpm()).save_pretrained(tmp_path)
    succeed([[sys.executable, EXAMPLE, tmp_path, "--steps", "3", "-o", tmp_path / "a.png"]] * 2)
    want = pipeline(num_inference_steps=3, generator=torch.Generator().manual_seed(0)).images[0]
    assert np.abs(read_frames(tmp_path / "a.png")[0] - np.array(want)).max() <= 1


@pytest.mark.slow
def test_the_example_writes_a_video(tmp_path):
    pipelines.make_wan().save_pretrained(tmp_path)
    sizes = ["--mesh", "x=2", "--steps", "2", "--height", "32", "--width", "16", "--frames", "5"]
    main = runpy.run_path(str(EXAMPLE))["main"]
    main([str(tmp_path), pipelines.PROMPT, *sizes, "-o", str(tmp_path / "a.gif")])
    assert read_frames(tmp_path / "a.gif").shape == (5, 32, 16, 3)


@pytest.mark.slow
def test_a_published_pipeline():
    twins = Twins(lambda: diffusers.DiffusionPipeline.from_pretrained("google/ddpm-cifar10-32"))
    plain, split = (
        each(num_inference_steps=20, generator=torch.manual_seed(0), output_type="np").images
        for each in (twins.plain, twins.split)
    )
    assert np.abs(plain - split).max() < 1e-4
