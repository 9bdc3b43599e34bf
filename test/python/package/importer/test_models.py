"""Unmodified diffusers models in tiny configurations, on one rank and on three."""

import copy
import itertools

import diffusers
import pytest
import torch
from agreement import assert_agrees, to_double
from torch import nn, randn, tensor
from torch.utils._pytree import tree_map

import suffuse
from harness.sweeps import quick_on_cpu_only, slow_case, sweep_case


def unet():
    model = diffusers.UNet2DModel(
        block_out_channels=(8, 16),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
    )
    return model, {"sample": randn(1, 3, 16, 8), "timestep": tensor([37])}, 2


def conditional_unet():
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(8, 16),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=12,
        attention_head_dim=2,
    )
    inputs = {
        "sample": randn(2, 4, 14, 8),
        "timestep": tensor(37),
        "encoder_hidden_states": randn(2, 5, 12),
    }
    return model, inputs, 2


def dit():
    model = diffusers.DiTTransformer2DModel(
        num_attention_heads=2,
        attention_head_dim=8,
        num_layers=1,
        sample_size=10,
        num_embeds_ada_norm=10,
    )
    inputs = {
        "hidden_states": randn(2, 4, 10, 10),
        "timestep": tensor([5, 37]),
        "class_labels": tensor([1, 9]),
    }
    return model, inputs, 2


def _prompted(latents, prompt, **others):
    timestep = tensor([5, 37])[: len(latents)]
    return {
        "hidden_states": latents,
        "encoder_hidden_states": prompt,
        "timestep": timestep,
    } | others


def pixart():
    model = diffusers.PixArtTransformer2DModel(
        num_attention_heads=2,
        attention_head_dim=12,
        num_layers=1,
        sample_size=10,
        cross_attention_dim=24,
        caption_channels=12,
        use_additional_conditions=True,
    )
    conditions = {"resolution": torch.full((2, 2), 10.0), "aspect_ratio": torch.ones(2, 1)}
    mask = (torch.arange(5) < tensor([[2], [5]])).long()
    inputs = _prompted(
        randn(2, 4, 10, 10),
        randn(2, 5, 12),
        added_cond_kwargs=conditions,
        encoder_attention_mask=mask,
    )
    return model, inputs, 2


def sd3():
    model = diffusers.SD3Transformer2DModel(
        sample_size=10,
        in_channels=4,
        out_channels=4,
        num_layers=2,
        attention_head_dim=8,
        num_attention_heads=2,
        joint_attention_dim=12,
        caption_projection_dim=16,
        pooled_projection_dim=6,
        pos_embed_max_size=8,
        qk_norm="rms_norm",
    )
    return model, _prompted(randn(2, 4, 10, 6), randn(2, 5, 12), pooled_projections=randn(2, 6)), 2


def flux():
    model = diffusers.FluxTransformer2DModel(
        in_channels=4,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=12,
        pooled_projection_dim=6,
        axes_dims_rope=(4, 6, 6),
    )
    places = torch.cartesian_prod(torch.zeros(1), torch.arange(5.0), torch.arange(4.0))
    inputs = _prompted(
        randn(1, 20, 4),
        randn(1, 5, 12),
        pooled_projections=randn(1, 6),
        timestep=tensor([0.03125]),
        img_ids=places,
        txt_ids=torch.zeros(5, 3),
    )
    return model, inputs, 1


def wan():
    model = diffusers.WanTransformer3DModel(
        num_attention_heads=2,
        attention_head_dim=12,
        in_channels=4,
        out_channels=4,
        text_dim=12,
        freq_dim=16,
        ffn_dim=32,
        num_layers=1,
        rope_max_seq_len=16,
    )
    return model, _prompted(randn(1, 4, 5, 4, 6), randn(1, 5, 12)), 2


def cogvideox():
    model = diffusers.CogVideoXTransformer3DModel(
        num_attention_heads=2,
        attention_head_dim=8,
        in_channels=4,
        out_channels=4,
        time_embed_dim=8,
        text_embed_dim=12,
        num_layers=1,
        sample_width=6,
        sample_height=4,
        sample_frames=13,
        max_text_seq_length=5,
    )
    return model, _prompted(randn(1, 4, 4, 4, 6), randn(1, 5, 12)), 1


def vae_decoder():
    model = diffusers.AutoencoderKL(
        block_out_channels=(8, 16),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        norm_num_groups=4,
    )
    return model.decoder, {"sample": randn(1, 4, 7, 6)}, 2


def _sample(output):
    return output if isinstance(output, torch.Tensor) else output.sample


MODELS = [unet, conditional_unet, dit, pixart, sd3, flux, wan, cogvideox, vae_decoder]


def prepare(build):
    """The model, its latents, its other inputs, and the layout of the latents."""
    torch.manual_seed(0)
    model, inputs, split_dim = build()
    for weight in model.eval().parameters():
        if weight.min() == weight.max():  # All zeros or all ones would hide a misplaced slice.
            weight.add_(0.2 * torch.randn_like(weight))
    latents = inputs.pop(next(iter(inputs)))
    layout = tuple("x" if dim == split_dim else None for dim in range(latents.dim()))
    return model, latents, inputs, layout


@pytest.mark.parametrize("ranks", [slow_case(1), 3])
@pytest.mark.parametrize("build", MODELS)
@quick_on_cpu_only
@torch.no_grad()
def test_model_matches_pytorch(build, ranks, target):
    model, latents, inputs, layout = prepare(build)
    options = {"mesh": {"x": ranks}, "layouts": [layout], "target": target, "threads": 1}
    program = suffuse.compile(model, (latents,), inputs, **options)
    want = copy.deepcopy(model).double()(latents.double(), **tree_map(to_double, inputs))
    assert_agrees(_sample(program(latents, **inputs)), _sample(want), tolerance=1e-5)


def list_narrow_cases():
    """CI runs each model once, in types and on targets that take turns."""
    ways = list(itertools.product([torch.bfloat16, torch.float16], ["cpu", "cuda"]))
    for (i, build), way, ranks in itertools.product(enumerate(MODELS), ways, [1, 3]):
        is_quick = ranks == 3 and way == ways[i % len(ways)]
        name = f"{build.__name__}-{str(way[0]).removeprefix('torch.')}-{way[1]}-{ranks}"
        yield sweep_case(build, *way, ranks, name=name, is_quick=is_quick)


@pytest.mark.parametrize(
    ("build", "dtype", "target", "ranks"), list(list_narrow_cases()), indirect=["target"]
)
@torch.no_grad()
def test_in_half_precision_a_model_is_as_near_as_eager(build, dtype, target, ranks):
    def convert(value, dtype):
        return tree_map(lambda x: x.to(dtype) if x.is_floating_point() else x, value)

    model, latents, inputs, layout = prepare(build)
    latents, inputs = convert((latents, inputs), dtype)
    nn.Module.to(model, dtype)
    options = {"mesh": {"x": ranks}, "layouts": [layout], "target": target, "threads": 1}
    got = _sample(suffuse.compile(model, (latents,), inputs, **options)(latents, **inputs))
    eager = _sample(model(latents, **inputs))
    want = _sample(model.float()(latents.float(), **convert(inputs, torch.float32)))
    assert got.dtype == eager.dtype
    assert (got - want).norm() <= 1.5 * (eager - want).norm()
