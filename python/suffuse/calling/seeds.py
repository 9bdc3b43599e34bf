"""Where the noise of a call comes from."""

import torch

from suffuse.errors import Error
from suffuse.support.checks import check_integer
from suffuse.support.tensors import describe


def check_seed(seed: object, generator: object) -> int | None:
    if not isinstance(generator, torch.Generator | None):
        raise Error(f"generator: expected a torch.Generator, given {describe(generator)}")
    if seed is None:
        return None
    if generator is not None:
        raise Error("expected either a seed or a generator, given both")
    return check_integer("seed", seed, 0, 2**64 - 1)


def draw_seed(generator: torch.Generator | None) -> int:
    """Moves the generator on, or else PyTorch's own, so that each call has other noise."""
    device = generator.device if generator else "cpu"
    return int(torch.randint(2**63 - 1, (), generator=generator, device=device))
