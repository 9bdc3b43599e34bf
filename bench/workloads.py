"""The four speed workloads in plain PyTorch: the same work for Suffuse and for every peer.

Each builder returns an eval-mode module and its inputs. `split` names the dimension of the
first input that a two-rank run divides.
"""

# Calling a module gives Any.
# mypy: disable-error-code="no-any-return"

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class GuidedFlowStep(nn.Module):
    """Guidance, one flow SDE transition with fresh noise, and its log-probability."""

    def forward(
        self, x: Tensor, uncond: Tensor, cond: Tensor, sigma: Tensor, after: Tensor
    ) -> tuple[Tensor, Tensor]:
        s = sigma.view(-1, 1, 1, 1, 1)
        dt = after.view(-1, 1, 1, 1, 1) - s
        v = uncond + 4.5 * (cond - uncond)
        g = 0.7 * torch.sqrt(s / (1 - s))
        mean = x * (1 + g * g / (2 * s) * dt) + v * (1 + g * g * (1 - s) / (2 * s)) * dt
        std = g * torch.sqrt(-dt)
        moved = mean + std * torch.randn_like(x)
        density = -((moved - mean) ** 2) / (2 * std * std) - torch.log(std * math.sqrt(2 * math.pi))
        return moved, density.mean(dim=(1, 2, 3, 4))


class NormChain(nn.Module):
    """What lies between a video DiT's matrix products: gate, residual, norm, modulation."""

    def __init__(self, width: int):
        super().__init__()
        self.gain = nn.Parameter(1 + 0.1 * torch.randn(width))

    def forward(
        self, x: Tensor, branch: Tensor, gate: Tensor, scale: Tensor, shift: Tensor
    ) -> tuple[Tensor, Tensor]:
        x = x + gate * F.rms_norm(branch, branch.shape[-1:], self.gain, 1e-6)
        return x, F.silu(F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale) + shift)


class ResBlock(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.norm1, self.norm2 = nn.GroupNorm(8, width), nn.GroupNorm(8, width)
        self.conv1 = nn.Conv2d(width, width, 3, padding=1)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)
        self.film = nn.Linear(64, 2 * width)

    def forward(self, x: Tensor, emb: Tensor) -> Tensor:
        scale, shift = self.film(emb)[:, :, None, None].chunk(2, dim=1)
        h = self.conv1(F.silu(self.norm1(x)))
        return x + self.conv2(F.silu(self.norm2(h) * (1 + scale) + shift))


class UNet(nn.Module):
    """A two-level convolutional denoiser over a wide grid."""

    def __init__(self, width: int = 32):
        super().__init__()
        self.embed = nn.Linear(1, 64)
        self.stem = nn.Conv2d(4, width, 3, padding=1)
        self.enter, self.middle, self.leave = ResBlock(width), ResBlock(2 * width), ResBlock(width)
        self.down = nn.Conv2d(width, 2 * width, 3, stride=2, padding=1)
        self.merge = nn.Conv2d(3 * width, width, 1)
        self.head = nn.Conv2d(width, 4, 3, padding=1)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        emb = F.silu(self.embed(t[:, None]))
        skip = self.enter(self.stem(x), emb)
        h = F.interpolate(self.middle(self.down(skip), emb), scale_factor=2.0)
        return self.head(F.silu(self.leave(self.merge(torch.cat([h, skip], dim=1)), emb)))


class DiTBlock(nn.Module):
    def __init__(self, width: int, heads: int):
        super().__init__()
        self.heads = heads
        self.modulate = nn.Linear(width, 6 * width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, emb: Tensor) -> Tensor:
        s1, b1, g1, s2, b2, g2 = self.modulate(emb)[:, None].chunk(6, dim=-1)
        h = F.layer_norm(x, x.shape[-1:]) * (1 + s1) + b1
        q, k, v = self.qkv(h).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        q, k = F.rms_norm(q, q.shape[-1:], eps=1e-6), F.rms_norm(k, k.shape[-1:], eps=1e-6)
        x = x + g1 * self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        h = F.layer_norm(x, x.shape[-1:]) * (1 + s2) + b2
        return x + g2 * self.down(F.gelu(self.up(h), approximate="tanh"))


class DiT(nn.Module):
    def __init__(self, width: int = 384, heads: int = 6, depth: int = 4):
        super().__init__()
        self.embed, self.stem, self.head = (
            nn.Linear(1, width),
            nn.Linear(64, width),
            nn.Linear(width, 64),
        )
        self.blocks = nn.ModuleList(DiTBlock(width, heads) for _ in range(depth))

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        emb = F.silu(self.embed(t[:, None]))
        x = self.stem(x)
        for block in self.blocks:
            x = block(x, emb)
        return self.head(F.layer_norm(x, x.shape[-1:]))


@dataclass(frozen=True)
class Workload:
    make: Callable[[], tuple[nn.Module, tuple[Tensor, ...]]]
    split: int

    def build(self) -> tuple[nn.Module, tuple[Tensor, ...]]:
        torch.manual_seed(0)
        module, inputs = self.make()
        return module.eval().requires_grad_(False), inputs

    def make_layouts(self, inputs: tuple[Tensor, ...], axis: str) -> list[list[str | None] | None]:
        first = [axis if dim == self.split else None for dim in range(inputs[0].ndim)]
        return [first, *[None] * (len(inputs) - 1)]


def _randn(count: int, *shape: int) -> list[Tensor]:
    return [torch.randn(shape) for _ in range(count)]


WORKLOADS = {
    # Four Wan 480p latents of 81 frames.
    "flow_step": Workload(
        lambda: (
            GuidedFlowStep(),
            (*_randn(3, 4, 16, 21, 60, 104), torch.full((4,), 0.8), torch.full((4,), 0.7)),
        ),
        split=3,
    ),
    "norm_chain": Workload(
        lambda: (NormChain(1536), (*_randn(2, 1, 8190, 1536), *_randn(3, 1, 1, 1536))), split=1
    ),
    "unet": Workload(lambda: (UNet(), (torch.randn(1, 4, 360, 720), torch.tensor([0.3]))), split=2),
    "dit": Workload(lambda: (DiT(), (torch.randn(1, 2048, 64), torch.tensor([0.3]))), split=1),
}
