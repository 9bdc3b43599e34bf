#!/usr/bin/env python3
"""Reconstructs terrain from the heights at a few points, by posterior sampling.

Each step takes a gradient through the denoiser, as in Chung et al. (2023), "Diffusion Posterior
Sampling for General Noisy Inverse Problems". The whole loop is one program on split rows.
"""

import argparse
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

import suffuse
from model import Denoiser
from pictures import draw
from settings import RHO, SIGMA_DATA, SIGMA_MIN
from train import Crops, load_relief

# The deviation of a measurement.
ERROR = 0.05
# Stronger noise drowns no more of what the points tell.
SIGMA_MAX = 10.0


class Posterior(nn.Module):
    """Predicts the clean field given the observations too, which are NaN where there are none."""

    def __init__(self) -> None:
        super().__init__()
        self.prior = Denoiser()
        self.prior.load_state_dict(load_file(Path(__file__).with_name("terrain.safetensors")))

    def forward(self, x: Tensor, t: Tensor, observed: Tensor) -> Tensor:
        variance = t[:, None, None, None] ** 2
        # How far a height may be from its estimate, were the prior Gaussian.
        doubt = ERROR**2 + variance * SIGMA_DATA**2 / (variance + SIGMA_DATA**2)

        def misfit(x: Tensor) -> tuple[Tensor, Tensor]:
            estimate = self.prior(x, t)
            gaps = torch.where(observed.isnan(), 0, estimate - observed.nan_to_num())
            return (gaps**2 / (2 * doubt)).sum(), estimate

        slope, estimate = torch.func.grad(misfit, has_aux=True)(x)
        guided: Tensor = estimate - variance * slope
        return guided


def observe(size: int, share: float) -> tuple[Tensor, Tensor]:
    """A field [1, 1, size, size], and that share of its heights."""
    truth = Crops(load_relief(), size).draw()[:1]
    measured = truth + ERROR * torch.randn_like(truth)
    return truth, measured.where(torch.rand_like(truth) < share, torch.nan)


def reconstruct(observed: Tensor, steps: int, ranks: int, seed: int) -> Tensor:
    scheduler = suffuse.Scheduler("edm", sigma_min=SIGMA_MIN, sigma_max=SIGMA_MAX, rho=RHO)
    sampler = suffuse.Sampler(
        Posterior(),
        suffuse.DomainParallel(scheduler, {"h": ranks}, shard_dim=2),
        shape=observed.shape,
        steps=steps,
        cond={"observed": observed},
    )
    field: Tensor = sampler(seed=seed)
    return field


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=160, help="an even number")
    parser.add_argument("--share", type=float, default=0.03, help="of the points that are seen")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-o", "--output", type=Path, default=Path("reconstruction.png"))
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    truth, observed = observe(arguments.size, arguments.share)
    field = reconstruct(observed, arguments.steps, arguments.ranks, arguments.seed)
    error = (field - truth)[observed.isnan()].square().mean().sqrt() / truth.std()
    print(f"where nothing was seen, the error is {error:.2f} of the terrain's deviation")
    fields = {"the terrain": truth, f"{arguments.share:.0%} of it": observed, "a sample": field}
    draw(arguments.output, {title: each[0, 0] for title, each in fields.items()})


if __name__ == "__main__":
    main()
