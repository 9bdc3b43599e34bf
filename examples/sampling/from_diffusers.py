"""Samples from one of diffusers' pipelines, with Suffuse in the place of its denoising loop.

The pipeline needs only a `unet` and a `scheduler`, as DDPMPipeline and DDIMPipeline have.
"""

import argparse
from typing import Any

import diffusers
import torch
from torch import Tensor

import suffuse


def main(arguments: list[str] | None = None) -> Tensor:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="google/ddpm-cifar10-32", help="or a folder")
    parser.add_argument("--scheduler", default="DPMSolverMultistepScheduler", help="a class's name")
    parser.add_argument("--images", type=int, default=4)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-o", "--output", default="samples.png")
    options = parser.parse_args(arguments)

    loader: Any = diffusers.DiffusionPipeline
    pipeline = loader.from_pretrained(options.model)
    config = pipeline.unet.config
    size = config.sample_size
    shape = (options.images, config.in_channels, *([size] * 2 if isinstance(size, int) else size))
    sampler = suffuse.Sampler(
        pipeline.unet.eval(),
        suffuse.DiffusersScheduler(pipeline.scheduler, _class_name=options.scheduler),
        shape=shape,
        steps=options.steps,
        mesh={"rows": options.ranks},
        layout=(None, None, "rows", None),
    )
    images: Tensor = sampler(seed=options.seed)

    row = (torch.cat(list(images), dim=-1) / 2 + 0.5).clamp(0, 1)
    pipeline.numpy_to_pil(row.permute(1, 2, 0).numpy())[0].save(options.output)
    print(f"wrote {options.output}")
    return images


if __name__ == "__main__":
    main()
