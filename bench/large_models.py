"""Full-size Wan 14B and Flux from diffusers, in bf16 and without weights."""

import importlib
from typing import Any

import torch
from torch import nn

import suffuse

# Its classes are made on first use, which a type checker cannot follow.
diffusers = importlib.import_module("diffusers")

Model = tuple[nn.Module, dict[str, torch.Tensor], tuple[str | None, ...]]


def wan() -> Model:
    """81 frames of 480p, split by frames."""
    inputs = {
        "hidden_states": torch.empty(1, 16, 21, 60, 104, dtype=torch.bfloat16),
        "timestep": torch.empty(1),
        "encoder_hidden_states": torch.empty(1, 512, 4096, dtype=torch.bfloat16),
    }
    return diffusers.WanTransformer3DModel(), inputs, (None, None, "seq", None, None)


def flux() -> Model:
    """1024 x 1024 pixels, split by image tokens."""
    inputs = {
        "hidden_states": torch.empty(1, 4096, 64, dtype=torch.bfloat16),
        "encoder_hidden_states": torch.empty(1, 512, 4096, dtype=torch.bfloat16),
        "pooled_projections": torch.empty(1, 768, dtype=torch.bfloat16),
        "timestep": torch.empty(1),
        "img_ids": torch.empty(4096, 3),
        "txt_ids": torch.empty(512, 3),
        "guidance": torch.empty(1),
    }
    return diffusers.FluxTransformer2DModel(guidance_embeds=True), inputs, (None, "seq", None)


MODELS = {"wan": wan, "flux": flux}


def compile_for_gpus(name: str, ranks: int, **options: Any) -> suffuse.Program:
    with torch.device("meta"):
        module, inputs, layout = MODELS[name]()
    nn.Module.to(module.eval(), torch.bfloat16)
    return suffuse.compile(
        module,
        kwargs=inputs,
        mesh={"seq": ranks},
        layouts={"hidden_states": layout},
        target="cuda:sm_90",
        **options,
    )
