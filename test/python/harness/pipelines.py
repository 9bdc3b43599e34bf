"""diffusers' pipelines, tiny and with random weights."""

import diffusers
import tokenizers
import torch
import transformers

PROMPT = "a storm over the sea"
BLOCKS = {"block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 2}


def make_tokenizer():
    words = {word: i for i, word in enumerate(["[pad]", "[unk]", *PROMPT.split(), "calm"])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "[unk]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, model_max_length=8, pad_token="[pad]", unk_token="[unk]"
    )


def make_clip():
    config = transformers.CLIPTextConfig(
        vocab_size=8,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        bos_token_id=1,
        eos_token_id=0,
    )
    return transformers.CLIPTextModel(config)


def make_t5(model=transformers.T5EncoderModel):
    return model(model.config_class(vocab_size=8, d_model=16, d_kv=4, d_ff=16, num_layers=1))


def make_vae(**config):
    return diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
        sample_size=16,
        **BLOCKS | config,
    )


def ready(pipeline):
    for component in pipeline.components.values():
        if isinstance(component, torch.nn.Module):
            component.eval()
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def make_ddpm():
    unet = diffusers.UNet2DModel(
        sample_size=32,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        **BLOCKS,
    )
    return ready(diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()))


def make_controlled_image_to_image():
    """Stable Diffusion with a ControlNet, which uses the VAE's encoder too."""
    config = {"cross_attention_dim": 16, "attention_head_dim": 2, **BLOCKS}
    config["down_block_types"] = ("DownBlock2D", "CrossAttnDownBlock2D")
    unet = diffusers.UNet2DConditionModel(
        sample_size=8, up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"), **config
    )
    controlnet = diffusers.ControlNetModel(conditioning_embedding_out_channels=(4, 8), **config)
    for weight in controlnet.parameters():
        # Some start as zeros, which would hide it.
        torch.nn.init.normal_(weight, std=0.2)
    scheduler = diffusers.EulerAncestralDiscreteScheduler(steps_offset=1)
    parts = make_vae(), make_clip(), make_tokenizer(), unet, controlnet, scheduler
    return ready(
        diffusers.StableDiffusionControlNetImg2ImgPipeline(
            *parts, None, None, requires_safety_checker=False
        )
    )


def make_flux(layers=1):
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=16,
        num_layers=layers,
        num_single_layers=layers,
        attention_head_dim=8,
        num_attention_heads=3,
        joint_attention_dim=16,
        pooled_projection_dim=16,
        axes_dims_rope=(4, 2, 2),
    )
    texts = make_clip(), make_tokenizer(), make_t5(), make_tokenizer()
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    return ready(diffusers.FluxPipeline(scheduler, make_vae(shift_factor=0.1), *texts, transformer))


def make_wan():
    transformer = diffusers.WanTransformer3DModel(
        num_attention_heads=3, attention_head_dim=12, text_dim=16, ffn_dim=16, num_layers=2
    )
    pipeline = diffusers.WanPipeline(
        tokenizer=make_tokenizer(),
        text_encoder=make_t5(transformers.UMT5EncoderModel),
        vae=diffusers.AutoencoderKLWan(base_dim=4, dim_mult=[1] * 4, num_res_blocks=0),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        transformer=transformer,
    )
    return ready(pipeline)
