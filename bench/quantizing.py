#!/usr/bin/env python3
"""What 8-bit weights cost a trained model, google/ddpm-cifar10-32, against its own f32 results.

One column is the relative RMS error of the predicted noise, over every call of the U-Net along the
f32 trajectories. The other is the PSNR of the finished pictures, from the same noise.
"""

import argparse
import copy
import importlib
from typing import Any

import torch
from torch import Tensor

import suffuse

diffusers = importlib.import_module("diffusers")

MODEL = "google/ddpm-cifar10-32"
VARIANTS: dict[str, tuple[torch.dtype, dict[str, Any]]] = {
    "bf16, not quantized": (torch.bfloat16, {}),
    "int8": (torch.float32, {"quantize": "int8"}),
    "int8, and its products": (torch.float32, {"quantize": "int8", "precision": "int8"}),
    "fp8": (torch.float32, {"quantize": "fp8"}),
    "fp8, and its products": (torch.float32, {"quantize": "fp8", "precision": "fp8"}),
}


def sample(predict: Any, scheduler: Any, noise: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """The latents before each step and after the last, and the predictions."""
    latents, predictions = [noise], []
    for time in scheduler.timesteps:
        predictions.append(predict(latents[-1], time))
        latents.append(scheduler.step(predictions[-1], time, latents[-1]).prev_sample)
    return latents, predictions


def compile_predictor(unet: Any, noise: Tensor, dtype: torch.dtype, **options: Any) -> Any:
    example = noise.to(dtype), torch.tensor(1)
    program = suffuse.compile(torch.nn.Module.to(copy.deepcopy(unet), dtype), example, **options)
    return lambda x, time: program(x.to(dtype), time).sample.float()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, default=8)
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    unet = diffusers.UNet2DModel.from_pretrained(MODEL)
    scheduler = diffusers.DDIMScheduler.from_pretrained(MODEL)
    scheduler.set_timesteps(arguments.steps)
    noise = torch.randn(arguments.pictures, 3, 32, 32, generator=torch.manual_seed(0))
    latents, predictions = sample(lambda x, time: unet(x, time).sample, scheduler, noise)
    want = torch.stack(predictions)

    print("| weights | error of a prediction | PSNR of the pictures |\n|---|---|---|")
    for name, (dtype, options) in VARIANTS.items():
        predict = compile_predictor(unet, noise, dtype, **options)
        got = torch.stack(list(map(predict, latents, scheduler.timesteps)))
        error = (got - want).norm() / want.norm()
        pictures = sample(predict, scheduler, noise)[0][-1]
        # Pixels go from -1 to 1.
        psnr = 10 * torch.log10(4 / (pictures - latents[-1]).square().mean())
        print(f"| {name} | {error:.2%} | {psnr:.1f} dB |", flush=True)


if __name__ == "__main__":
    main()
