"""Writes an image or a video with any of diffusers' pipelines, split over a mesh.

python examples/generate.py black-forest-labs/FLUX.1-schnell "a lighthouse" --mesh x=4 --steps 4
torchrun --nproc-per-node 8 examples/generate.py Wan-AI/Wan2.1-T2V-1.3B-Diffusers "a storm"
"""

import argparse
import inspect
from pathlib import Path
from typing import Any

import diffusers
import torch
from diffusers.utils.export_utils import export_to_gif, export_to_video

import suffuse


def parse_mesh(text: str) -> dict[str, int]:
    return {axis: int(size) for axis, size in (each.split("=") for each in text.split(","))}


def parse_options(
    arguments: list[str] | None,
) -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="its name on the Hugging Face Hub, or a folder")
    parser.add_argument("prompt", nargs="?")
    parser.add_argument(
        "--mesh", type=parse_mesh, help="as x=4; by default a rank for each process"
    )
    parser.add_argument("--steps", type=int, dest="num_inference_steps")
    parser.add_argument("--height", type=int)
    parser.add_argument("--width", type=int)
    parser.add_argument("--frames", type=int, dest="num_frames")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-o", "--output", type=Path, help="by default sample.png or sample.gif")
    return parser, parser.parse_args(arguments)


def load(name: str) -> Any:
    loader: Any = diffusers.DiffusionPipeline
    if not torch.cuda.is_available():
        return loader.from_pretrained(name)
    gpu = suffuse.job.rank() % torch.cuda.device_count()
    return loader.from_pretrained(name, torch_dtype=torch.bfloat16).to(f"cuda:{gpu}")


def main(arguments: list[str] | None = None) -> None:
    parser, options = parse_options(arguments)
    pipeline = suffuse.parallelize(load(options.model), mesh=options.mesh)
    pipeline.set_progress_bar_config(disable=suffuse.job.rank() != 0)

    names = ("prompt", "num_inference_steps", "height", "width", "num_frames")
    settings = {name: value for name in names if (value := getattr(options, name)) is not None}
    for name in settings.keys() - inspect.signature(pipeline).parameters:
        parser.error(f"{type(pipeline).__name__} takes no {name}")
    generator = torch.Generator().manual_seed(options.seed)
    sample = pipeline(**settings, generator=generator, output_type="pil")[0][0]
    if suffuse.job.rank() != 0:
        return

    is_video = isinstance(sample, list)
    output = options.output or Path("sample.gif" if is_video else "sample.png")
    if not is_video:
        sample.save(output)
    elif output.suffix == ".gif":
        export_to_gif(sample, str(output), fps=16)
    else:
        export_to_video(sample, str(output), fps=16)
    print(f"wrote {output}")


if __name__ == "__main__":
    main()
