"""An ensemble of fields, with the members over one mesh axis and the grid over another.

Each member has the same noise, and so the same field, whatever the mesh and the micro-batch.
"""

import argparse

import torch
from torch import Tensor, nn

import suffuse


class Forecaster(nn.Module):
    """Denoises the next state of a grid, given the last. It is untrained: put yours here."""

    def __init__(self, channels: int, width: int = 16) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(2 * channels, width, 3, padding=1),
            nn.GroupNorm(4, width),
            nn.SiLU(),
            nn.Conv2d(width, channels, 3, padding=1),
        )

    def forward(self, x: Tensor, t: Tensor, last: Tensor) -> Tensor:
        variance = 1 + t[:, None, None, None] ** 2
        change: Tensor = self.layers(torch.cat([x * variance.rsqrt(), last], dim=1))
        return x / variance + (1 - 1 / variance) * (last + change)


def main(arguments: list[str] | None = None) -> Tensor:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=2, help="members at once on a rank")
    parser.add_argument("--grid", type=int, nargs=2, default=(180, 360))
    parser.add_argument("--mesh", type=int, nargs=2, default=(2, 2), metavar=("MEMBERS", "ROWS"))
    parser.add_argument("--steps", type=int, default=18)
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    model, last = Forecaster(channels=3).eval(), torch.randn(1, 3, *options.grid)
    sampler = suffuse.Sampler(
        model,
        suffuse.Scheduler("edm"),
        suffuse.Solver("edm_stochastic_heun", S_churn=3),
        shape=(options.members, 3, *options.grid),
        steps=options.steps,
        cond={"last": last},
        mesh=dict(zip(("members", "rows"), options.mesh, strict=True)),
        layout=(None, None, "rows", None),
        batch_axis="members",
        batch_size=options.batch_size,
    )
    fields: Tensor = sampler(seed=1)
    megabytes = max(sampler.program.report()["arena_bytes"]) / 1e6
    print(f"spread {fields.std(dim=0).mean():.3f}, in {megabytes:.1f} MB of working memory a rank")
    return fields


if __name__ == "__main__":
    main()
