#!/usr/bin/env python3
"""Trains the terrain denoiser, with the rows of its crops split over ranks, and saves it.

The data is the elevation model of the Jacksboro fault in Tennessee that matplotlib ships as
`jacksboro_fault_dem.npz`, from the United States Geological Survey.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib import cbook
from safetensors.torch import save_file
from torch import Tensor
from torch.optim.swa_utils import AveragedModel

import suffuse
from model import Denoiser
from muon import Muon
from pictures import draw
from settings import SIGMA_DATA

CROP = 96
BATCH = 4
# Relief broader than this many pixels is removed, because the network cannot see that far.
HIGH_PASS = 24.0
# Noise levels are log-normal. They reach higher than EDM's defaults do, since whole ridges only
# drown in strong noise.
P_MEAN = -0.6
P_STD = 1.7
# Muon trains the filters between hidden layers, and Adam the rest.
MUON_RATE = 1e-2
ADAM_RATE = 3e-3
WARM_UP = 100
EMA_DECAY = 0.997


def load_relief() -> Tensor:
    """Returns the elevation [H, W] less its Gaussian blur."""
    path = cbook.get_sample_data("jacksboro_fault_dem.npz", asfileobj=False)
    with np.load(path) as archive:
        elevation = torch.from_numpy(archive["elevation"]).float()[None, None]
    radius = int(3 * HIGH_PASS)
    taps = torch.softmax(-0.5 * (torch.arange(-radius, radius + 1) / HIGH_PASS) ** 2, dim=0)
    blurred = F.pad(elevation, [radius] * 4, mode="reflect")
    blurred = F.conv2d(F.conv2d(blurred, taps.view(1, 1, -1, 1)), taps.view(1, 1, 1, -1))
    return (elevation - blurred)[0, 0]


class Crops:
    """Draws flipped and rotated crops, preferring the mountains to the plains.

    Group norm shows the network the contrast of all that it is given, and a large field always has
    the average contrast. So every crop is scaled to the same one.
    """

    def __init__(self, relief: Tensor, size: int) -> None:
        self.windows = relief.unfold(0, size, 4).unfold(1, size, 4).flatten(0, 1)
        self.odds = self.windows.var(dim=(1, 2)) ** 3

    def draw(self) -> Tensor:
        crops = []
        for crop in self.windows[torch.multinomial(self.odds, BATCH, replacement=True)]:
            symmetry = int(torch.randint(8, ()))
            turned = torch.rot90(crop.T if symmetry >= 4 else crop, symmetry % 4)
            crops.append(turned * (SIGMA_DATA / turned.std()))
        return torch.stack(crops)[:, None]


def draw_noise_levels() -> Tensor:
    """Returns one level from each of BATCH equally likely ranges, which steadies a small batch."""
    quantiles = ((torch.arange(BATCH) + torch.rand(BATCH)) / BATCH).clamp(1e-4, 1 - 1e-4)
    normal: Tensor = torch.special.ndtri(quantiles)
    return torch.exp(P_MEAN + P_STD * normal)


def denoising_loss(model: Denoiser, clean: Tensor) -> Tensor:
    t = draw_noise_levels()
    noisy = clean + t[:, None, None, None] * torch.randn_like(clean)
    with torch.autocast("cpu", torch.bfloat16):
        denoised: Tensor = model(noisy, t)
    weight = 1 / t**2 + 1 / SIGMA_DATA**2
    return (weight * (denoised - clean).square().mean(dim=(1, 2, 3))).mean()


def save(model: torch.nn.Module, path: Path) -> None:
    save_file({name: value.contiguous() for name, value in model.state_dict().items()}, path)


@torch.no_grad()
def draw_progress(path: Path, model: Denoiser, clean: Tensor, losses: list[float]) -> None:
    noisy = clean + SIGMA_DATA * torch.randn_like(clean)
    denoised = model(noisy, torch.full([len(clean)], SIGMA_DATA))
    fields = {
        "a crop": clean,
        "with noise": noisy,
        f"denoised, after {len(losses)} steps": denoised,
    }
    draw(path, {title: field[0, 0] for title, field in fields.items()}, losses)


def train(steps: int, size: int, ranks: int, output: Path, picture: Path | None) -> list[float]:
    """Returns the loss of each step. With no ranks it runs in PyTorch."""
    crops = Crops(load_relief(), size)
    model = Denoiser()
    average = AveragedModel(model, avg_fn=lambda old, new, _: old.lerp(new, 1 - EMA_DECAY))
    filters: list[Tensor] = [p for p in model.parameters() if p.ndim == 4 and min(p.shape[:2]) > 1]
    others = [p for p in model.parameters() if not any(p is weight for weight in filters)]
    muon, adam = Muon(filters), torch.optim.Adam(others, betas=(0.9, 0.99), fused=True)
    if ranks:
        suffuse.parallelize(model, mesh={"h": ranks}, layouts=[(None, None, "h", None), None])
    start, losses = time.monotonic(), []
    for step in range(1, steps + 1):
        loss = denoising_loss(model, crops.draw())
        model.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        pace = min(step / WARM_UP, 1 - (step - 1) / steps)
        muon.step(MUON_RATE * pace)
        adam.param_groups[0]["lr"] = ADAM_RATE * pace
        adam.step()
        average.update_parameters(model)
        losses.append(loss.item())
        if step % 1000 == 0 or step == steps:
            mean, seconds = sum(losses[-1000:]) / len(losses[-1000:]), time.monotonic() - start
            print(f"step {step}: loss {mean:.4f} after {seconds:.0f} s", flush=True)
            save(average.module, output)
    if picture:
        draw_progress(picture, model, crops.draw(), losses)
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=11000)
    parser.add_argument("--size", type=int, default=CROP, help="of a crop, an even number")
    parser.add_argument("--ranks", type=int, default=2, help="0 trains in plain PyTorch")
    parser.add_argument("--picture", type=Path, help="of the loss, and of a denoised crop")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path(__file__).with_name("terrain.safetensors")
    )
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    # The order of sums, and so the result, would otherwise depend on the number of cores.
    torch.set_num_threads(1)
    train(arguments.steps, arguments.size, arguments.ranks, arguments.output, arguments.picture)


if __name__ == "__main__":
    main()
