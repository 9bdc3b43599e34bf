#!/usr/bin/env python3
"""Times models of real sizes beside OpenVINO and PyTorch eager, all in f32.

The widest is also timed with narrow products, beside itself in f32.
"""

import argparse
import copy
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import suffuse
from models import Sample
from timing import CORES, TARGET, check, record, start, time_in_turns
from workloads import WORKLOADS, DiT, Workload

NARROWED = "wide_dit"


def wide_dit() -> tuple[nn.Module, tuple[Tensor, ...]]:
    """One block of Flux's width, on 1,024 tokens."""
    return DiT(3072, 24, 1), (torch.randn(1, 1024, 64), torch.tensor([0.3]))


def vae() -> tuple[nn.Module, tuple[Tensor, ...]]:
    """Stable Diffusion's decoder, for 256 x 256."""
    model = Sample(
        "AutoencoderKL",
        "decode",
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
    )
    return model, (torch.randn(1, 4, 32, 32),)


def sd15() -> tuple[nn.Module, tuple[Tensor, ...]]:
    """The U-Net of Stable Diffusion 1.5, for 512 x 512."""
    model = Sample("UNet2DConditionModel", cross_attention_dim=768, attention_head_dim=8)
    return model, (torch.randn(1, 4, 64, 64), torch.tensor([500.0]), torch.randn(1, 77, 768))


MODELS = {
    "unet": WORKLOADS["unet"],
    "vae": Workload(vae, split=2),
    "sd15": Workload(sd15, split=2),
    "dit": WORKLOADS["dit"],
    "wide_dit": Workload(wide_dit, split=1),
}


def compile_with_openvino(module: nn.Module, inputs: tuple[Tensor, ...]) -> Callable[[], Tensor]:
    openvino = importlib.import_module("openvino")
    exported = torch.export.export(module, inputs)
    model = openvino.convert_model(exported, input=[list(x.shape) for x in inputs])
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": CORES,
        "ENABLE_HYPER_THREADING": True,
    }
    compiled = openvino.Core().compile_model(model, "CPU", settings)
    arrays = [x.numpy() for x in inputs]
    return lambda: torch.from_numpy(compiled(arrays)[0])


def race(name: str, rounds: int) -> dict[str, float]:
    module, inputs = MODELS[name].build()

    def compile_call(module: nn.Module, inputs: tuple[Tensor, ...], **options: Any) -> Any:
        program = suffuse.compile(module, inputs, target=TARGET, threads=CORES, **options)
        return partial(program, *inputs)

    calls = {
        "eager": partial(module, *inputs),
        "openvino": compile_with_openvino(module, inputs),
        "suffuse": compile_call(module, inputs),
    }
    narrow = {}
    if name == NARROWED:
        halves = tuple(x.bfloat16() for x in inputs)
        narrow["bf16"] = compile_call(copy.deepcopy(module).bfloat16(), halves)
        narrow["int8"] = compile_call(module, inputs, quantize="int8", precision="int8")
    want = module(*inputs)
    for contender, call in (calls | narrow).items():
        check(f"{name}: {contender}", call().float(), want, 3e-2 if contender in narrow else 1e-4)
    return time_in_turns(calls | narrow, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = start(parser, rounds=7)
    for name in arguments.models:
        record(f"real-{name}", race(name, arguments.rounds))


if __name__ == "__main__":
    main()
