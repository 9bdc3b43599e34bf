"""All that is timed: the workloads, a tiny model, and two unmodified models of diffusers.

Those two take PyTorch about a second on two cores.
"""

import importlib
from typing import Any

import torch
from torch import Tensor, nn

from workloads import WORKLOADS, UNet, Workload


class Sample(nn.Module):
    """Returns a model's sample as a plain tensor."""

    def __init__(self, name: str, method: str = "forward", **config: Any) -> None:
        super().__init__()
        self.method = method
        self.model = getattr(importlib.import_module("diffusers"), name)(**config)

    def forward(self, *inputs: Tensor) -> Tensor:
        sample: Tensor = getattr(self.model, self.method)(*inputs, return_dict=False)[0]
        return sample


def unet2d() -> tuple[nn.Module, tuple[Tensor, ...]]:
    """Four levels, with attention at the lowest."""
    model = Sample(
        "UNet2DModel",
        block_out_channels=(128, 256, 256, 512),
        down_block_types=("DownBlock2D",) * 3 + ("AttnDownBlock2D",),
        up_block_types=("AttnUpBlock2D",) + ("UpBlock2D",) * 3,
        attention_head_dim=64,
    )
    return model, (torch.randn(1, 3, 128, 128), torch.tensor([500]))


def wan() -> tuple[nn.Module, tuple[Tensor, ...]]:
    """Two blocks of the 1.3B model, on 1,040 tokens of video and 128 of text."""
    model = Sample("WanTransformer3DModel", num_attention_heads=12, ffn_dim=8960, num_layers=2)
    return model, (torch.randn(1, 16, 4, 20, 52), torch.tensor([500]), torch.randn(1, 128, 4096))


def tiny() -> tuple[nn.Module, tuple[Tensor, ...]]:
    """So little work that the cost of a call and of each launch shows."""
    return UNet(width=8), (torch.randn(1, 4, 8, 8), torch.tensor([0.3]))


MODELS = WORKLOADS | {
    "unet2d": Workload(unet2d, split=2),
    "wan": Workload(wan, split=2),
    "tiny": Workload(tiny, split=2),
}
