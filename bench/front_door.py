#!/usr/bin/env python3
"""Times a published pipeline through `parallelize`, and what a call costs beyond its program."""

import argparse
import copy
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import suffuse
from large_models import diffusers
from timing import CORES, TARGET, check, start, time_in_turns

MOST_OVERHEAD = 1e-3


def race(name: str, images: int, steps: int, rounds: int) -> list[str]:
    """Gives the contenders that it does not beat."""
    plain = diffusers.DiffusionPipeline.from_pretrained(name)
    plain.set_progress_bar_config(disable=True)
    compiled = copy.deepcopy(plain)
    compiled.unet.compile()
    pipelines = {
        "diffusers": plain,
        "torch.compile": compiled,
        "parallelize": suffuse.parallelize(copy.deepcopy(plain), target=TARGET),
        f"parallelize, {CORES} ranks": suffuse.parallelize(
            copy.deepcopy(plain), {"x": CORES}, target=TARGET
        ),
    }

    def prepare(pipeline: Any) -> Callable[[], Tensor]:
        settings = {"batch_size": images, "num_inference_steps": steps, "output_type": "np"}
        return lambda: torch.tensor(pipeline(**settings, generator=torch.manual_seed(0))[0])

    calls = {label: prepare(pipeline) for label, pipeline in pipelines.items()}
    want = calls["diffusers"]()
    for label, call in calls.items():
        check(label, call(), want)
    seconds = time_in_turns(calls, rounds)
    for label, each in seconds.items():
        ratio = seconds["diffusers"] / each
        print(f"{images} images, {label:<24}{each:6.2f} s, {ratio:.2f} times as fast as diffusers")
    ours = max(each for label, each in seconds.items() if label.startswith("parallelize"))
    return [label for label in ("diffusers", "torch.compile") if seconds[label] <= ours]


def measure_overhead(rounds: int) -> float:
    """With all the modules of Flux, each so narrow that its work hides nothing."""
    widths = {"joint_attention_dim": 8, "pooled_projection_dim": 8, "axes_dims_rope": (4, 2, 2)}
    model = diffusers.FluxTransformer2DModel(
        in_channels=4, attention_head_dim=8, num_attention_heads=1, guidance_embeds=True, **widths
    ).eval()
    inputs = [torch.randn(1, 4, 4), torch.randn(1, 2, 8), torch.randn(1, 8), torch.rand(1)]
    inputs += [torch.zeros(4, 3), torch.zeros(2, 3), torch.ones(1)]
    want = model(*inputs).sample
    program = suffuse.compile(model, inputs, threads=1)
    check("the narrow Flux", suffuse.parallelize(model, threads=1)(*inputs).sample, want)
    calls = {"module": lambda: model(*inputs), "program": lambda: program(*inputs)}
    seconds = time_in_turns(calls, 4 * rounds, repeats=50)
    overhead = seconds["module"] - seconds["program"]
    print(
        f"a call of {len(list(model.modules())):,} modules takes {1e3 * overhead:.2f} ms more than "
        f"that of its program, which takes {1e3 * seconds['program']:.2f} ms"
    )
    return overhead


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google/ddpm-cifar10-32", help="one without a prompt")
    parser.add_argument("--steps", type=int, default=10)
    options = start(parser)
    missed = ["a millisecond"] * (measure_overhead(options.rounds) > MOST_OVERHEAD)
    for images in (1, 4):
        missed += race(options.model, images, options.steps, options.rounds)
    if missed:
        sys.exit("not faster than: " + ", ".join(missed))


if __name__ == "__main__":
    main()
