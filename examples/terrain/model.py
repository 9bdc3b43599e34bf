"""The terrain denoiser in PyTorch: what train.py fits, and the reference for the IR."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from settings import (
    COARSE,
    DILATIONS,
    EMBEDDING,
    FINE,
    GROUPS,
    NORM_EPS,
    SIGMA_DATA,
)


class Block(nn.Module):
    """Group norm, a scale and shift that depend on the time, SiLU and a 3x3 convolution."""

    def __init__(self, inputs: int, outputs: int, dilation: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.scale = nn.Linear(EMBEDDING, inputs)
        self.shift = nn.Linear(EMBEDDING, inputs)
        self.conv = nn.Conv2d(inputs, outputs, 3, stride, padding=dilation, dilation=dilation)
        # The modulation starts as the identity, and stands in for the norm's own weight and bias.
        nn.init.zeros_(self.scale.weight)
        nn.init.ones_(self.scale.bias)
        nn.init.zeros_(self.shift.weight)
        nn.init.zeros_(self.shift.bias)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale = self.scale(embedding)[:, :, None, None]
        shift = self.shift(embedding)[:, :, None, None]
        normed = F.group_norm(x, GROUPS, eps=NORM_EPS)
        result: Tensor = self.conv(F.silu(torch.addcmul(shift, normed, scale)))
        return result


class Denoiser(nn.Module):
    """Predicts the clean field [B, 1, H, W] from a noisy one and its noise level [B].

    A two-level U-Net inside the preconditioning of Karras et al. (2022), "Elucidating the Design
    Space of Diffusion-Based Generative Models". H and W are even.
    """

    def __init__(self) -> None:
        super().__init__()
        self.phase = nn.Linear(1, EMBEDDING)
        self.embed = nn.Linear(EMBEDDING, EMBEDDING)
        self.stem = nn.Conv2d(1, FINE, 3, padding=1)
        self.down = Block(FINE, COARSE, stride=2)
        self.middle = nn.ModuleList(Block(COARSE, COARSE, dilation) for dilation in DILATIONS)
        self.narrow = nn.Conv2d(COARSE, FINE, 1)
        self.up = Block(2 * FINE, FINE)
        self.head = Block(FINE, 1)
        nn.init.normal_(self.phase.weight, std=2.0)
        nn.init.uniform_(self.phase.bias, -torch.pi, torch.pi)
        nn.init.zeros_(self.head.conv.weight)

    def network(self, x: Tensor, c_noise: Tensor) -> Tensor:
        embedding = F.silu(self.embed(torch.cos(self.phase(c_noise[:, None]))))
        fine = self.stem(x)
        coarse = self.down(fine, embedding)
        for block in self.middle:
            coarse = coarse + block(coarse, embedding)
        enlarged = F.interpolate(self.narrow(coarse), scale_factor=2, mode="nearest")
        merged = self.up(torch.cat([enlarged, fine], dim=1), embedding)
        result: Tensor = self.head(merged, embedding)
        return result

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        sigma = t[:, None, None, None]
        c_in = torch.rsqrt(sigma**2 + SIGMA_DATA**2)
        c_skip = (SIGMA_DATA * c_in) ** 2
        c_out = sigma * SIGMA_DATA * c_in
        return c_skip * x + c_out * self.network(c_in * x, torch.log(t) / 4)
