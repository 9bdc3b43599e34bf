#!/usr/bin/env python3
"""Times two stages on two cores beside one rank on one core, with eight micro-batches."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import suffuse
from timing import CORES, check, start, time_in_turns

WIDTH, TOKENS, BLOCKS, MICRO_BATCHES, STEPS = 256, 256, 4, 8, 4
GOAL = 1.7


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH, elementwise_affine=False)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        result: Tensor = x + self.down(nn.functional.gelu(self.up(self.norm(x))))
        return result


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Block() for _ in range(BLOCKS)))

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        result: Tensor = self.blocks(x / (1 + t[:, None, None]))
        return result


def compare(title: str, make: Callable[[int], Callable[[], Tensor]], rounds: int) -> bool:
    """`make` compiles for so many ranks of one thread. They take turns, as the machine varies."""
    one, two = make(1), make(2)
    check(title, two(), one())
    alone, staged = time_in_turns({"one": one, "two": two}, rounds).values()
    print(f"{title:<32}{alone * 1e3:8.1f} ms {staged * 1e3:8.1f} ms {alone / staged:6.2f}x")
    return alone / staged >= GOAL


def main() -> None:
    arguments = start(argparse.ArgumentParser(description=__doc__), rounds=7)
    if CORES < 2:
        sys.exit("this needs two cores")
    torch.set_num_threads(1)
    model, x = Denoiser(), torch.randn(MICRO_BATCHES, TOKENS, WIDTH)
    halves = suffuse.Stages([f"blocks.{BLOCKS // 2}"], micro_batch=1)
    quarters = [f"blocks.{BLOCKS * i // 4}" for i in (1, 2, 3)]

    def forward(ranks: int) -> Callable[[], Tensor]:
        example = x, torch.ones(len(x))
        program = suffuse.compile(model, example, mesh={"pp": ranks}, stages=halves, threads=1)
        return partial(program, *example)

    def sample(stages: suffuse.Stages, solver: str, ranks: int) -> Callable[[], Tensor]:
        options: dict[str, Any] = {"mesh": {"pp": ranks}, "stages": stages, "threads": 1}
        sampler = suffuse.Sampler(model, "edm", solver, shape=x.shape, steps=STEPS, **options)
        return partial(sampler, seed=0, progress=False)

    print(f"{'':<32}{'one rank':>11} {'two':>11}")
    # A single pass fills and drains the pipeline, so it cannot beat 2 * 8 / 9.
    compare("one pass of the model", forward, arguments.rounds)
    is_met = compare(f"{STEPS} Euler steps", partial(sample, halves, "euler"), arguments.rounds)
    compare(f"{STEPS} Heun steps", partial(sample, halves, "heun"), arguments.rounds)
    in_v = suffuse.Stages(quarters, placement="v", micro_batch=1)
    compare(f"{STEPS} Euler steps, 4 stages in V", partial(sample, in_v, "euler"), arguments.rounds)
    if not is_met:
        sys.exit(f"two stages should sample at least {GOAL} times as fast as one rank")


if __name__ == "__main__":
    main()
