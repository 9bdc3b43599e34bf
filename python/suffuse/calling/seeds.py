"""Where the noise of a call comes from."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from suffuse.errors import Error
from suffuse.support.checks import check_integer
from suffuse.support.tensors import describe

# One for the batch, or a list with one for each sample.
Seed: TypeAlias = int | list[int]
Generators: TypeAlias = torch.Generator | list[torch.Generator]


def _check_count(name: str, items: Sequence[object], batch: int | None) -> None:
    if batch is None:
        raise Error(
            f"{name}: expected one, as only a Sampler's program takes one for each sample, "
            f"given {describe(items)}"
        )
    if len(items) != batch:
        raise Error(f"{name}: expected one, or a list of {batch}, given a list of {len(items)}")


def check_seed(name: str, seed: object, batch: int | None) -> Seed | None:
    """Without a `batch`, there can be no list."""
    if isinstance(seed, Tensor | np.ndarray) and seed.ndim == 1:
        seed = seed.tolist()
    if not isinstance(seed, list | tuple | range):
        return None if seed is None else check_integer(name, seed, 0, 2**64 - 1)
    _check_count(name, seed, batch)
    return [check_integer(name, each, 0, 2**64 - 1) for each in seed]


def check_generator(generator: object, batch: int | None) -> Generators | None:
    if isinstance(generator, torch.Generator | None):
        return generator
    listed: list[Any] = list(generator) if isinstance(generator, list | tuple) else [generator]
    for each in listed:
        if not isinstance(each, torch.Generator):
            raise Error(f"generator: expected a torch.Generator, given {describe(each)}")
    _check_count("generator", listed, batch)
    return listed


def _draw_one(generator: torch.Generator | None) -> int:
    device = generator.device if generator else "cpu"
    return int(torch.randint(2**63 - 1, (), generator=generator, device=device))


def draw_seed(generator: Generators | None) -> Seed:
    """Moves each generator on, or else PyTorch's own, so that each call has other noise."""
    return list(map(_draw_one, generator)) if isinstance(generator, list) else _draw_one(generator)


def tabulate_seeds(seed: Seed | None, batch: int) -> Tensor:
    """The `seeds` of the sampler dialect. None leaves all samples to the call's own."""
    if seed is None:
        return torch.full((batch, 2), -1, dtype=torch.int64, device="cpu")
    rows = [(x, 0) for x in seed] if isinstance(seed, list) else [(seed, k) for k in range(batch)]
    return torch.from_numpy(np.array(rows, dtype=np.uint64).view(np.int64))
