"""The Muon optimiser (Jordan et al., 2024) for convolution filters."""

import torch
from torch import Tensor


def orthogonalise(matrix: Tensor) -> Tensor:
    """Brings every singular value near 1, by Newton-Schulz iteration."""
    x: Tensor = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


class Muon:
    """Nesterov momentum, orthogonalised with each filter as a row, which PyTorch's cannot do."""

    MOMENTUM = 0.95
    WEIGHT_DECAY = 0.02

    def __init__(self, filters: list[Tensor]) -> None:
        self.filters = filters
        self.velocities = [torch.zeros_like(weight) for weight in filters]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for weight, velocity in zip(self.filters, self.velocities, strict=True):
            assert weight.grad is not None
            velocity.lerp_(weight.grad, 1 - self.MOMENTUM)
            update = orthogonalise(weight.grad.lerp(velocity, self.MOMENTUM).flatten(1))
            weight -= rate * (update.view_as(weight) + self.WEIGHT_DECAY * weight)
