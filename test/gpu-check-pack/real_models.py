"""diffusers' own models at their real sizes, with random weights, for `parallelize`."""

import contextlib

import torch
from torch import nn

BF16 = torch.bfloat16


class Keywords(nn.Module):
    """Calls `model` with its inputs by these names, and gives the first result."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        given = dict(zip(self.names, inputs, strict=True))
        if added := {
            name: given.pop(name) for name in ("text_embeds", "time_ids") if name in given
        }:
            given["added_cond_kwargs"] = added
        return self.model(**given, return_dict=False)[0]


@contextlib.contextmanager
def in_bf16():
    """In f32 the largest would not fit."""
    torch.set_default_dtype(BF16)
    try:
        import diffusers

        yield diffusers
    finally:
        torch.set_default_dtype(torch.float32)


def with_inputs(model, **inputs):
    return Keywords(model, list(inputs)), list(inputs.values())


def flux(doubles, singles, side, heads=24, words=512):
    with in_bf16() as diffusers:
        model = diffusers.FluxTransformer2DModel(
            num_layers=doubles,
            num_single_layers=singles,
            num_attention_heads=heads,
            guidance_embeds=True,
        )
        places = torch.cartesian_prod(*(torch.arange(float(n)) for n in (1, side, side)))
        return with_inputs(
            model,
            hidden_states=torch.randn(1, side * side, 64),
            encoder_hidden_states=torch.randn(1, words, 4096),
            pooled_projections=torch.randn(1, 768),
            timestep=torch.full((1,), 0.5),
            img_ids=places,
            txt_ids=torch.zeros(words, 3),
            guidance=torch.full((1,), 0.25),
        )


def wan(layers, latent, heads, hidden, words=512):
    with in_bf16() as diffusers:
        model = diffusers.WanTransformer3DModel(
            num_layers=layers, num_attention_heads=heads, ffn_dim=hidden
        )
        return with_inputs(
            model,
            hidden_states=torch.randn(1, 16, *latent),
            timestep=torch.full((1,), 512.0),
            encoder_hidden_states=torch.randn(1, words, 4096),
        )


def sdxl(depths, side, width=320):
    """Both halves of guidance."""
    with in_bf16() as diffusers:
        model = diffusers.UNet2DConditionModel(
            block_out_channels=(width, 2 * width, 4 * width),
            down_block_types=("DownBlock2D", *["CrossAttnDownBlock2D"] * 2),
            up_block_types=(*["CrossAttnUpBlock2D"] * 2, "UpBlock2D"),
            transformer_layers_per_block=depths,
            attention_head_dim=(5, 10, 20),
            cross_attention_dim=2048,
            use_linear_projection=True,
            addition_embed_type="text_time",
            addition_time_embed_dim=256,
            projection_class_embeddings_input_dim=2816,
        )
        return with_inputs(
            model,
            sample=torch.randn(2, 4, side, side),
            timestep=torch.full((2,), 512.0),
            encoder_hidden_states=torch.randn(2, 77, 2048),
            text_embeds=torch.randn(2, 1280),
            time_ids=torch.randn(2, 6),
        )


def decoder(side, widths=(128, 256, 512, 512)):
    """That of Stable Diffusion's and Flux's VAE."""
    with in_bf16() as diffusers:
        model = diffusers.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * len(widths),
            up_block_types=("UpDecoderBlock2D",) * len(widths),
            block_out_channels=widths,
            layers_per_block=2,
            latent_channels=16,
        ).decoder
        return model, [torch.randn(1, 16, side, side)]
