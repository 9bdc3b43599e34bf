"""A scheduler whose latents are split, and what else may be given as a scheduler."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from suffuse.errors import Error
from suffuse.placement.constraining import constrain
from suffuse.placement.layouts import check_mesh
from suffuse.sampling.diffusers_schedulers import DiffusersScheduler
from suffuse.sampling.scheduler_objects import SchedulerObject, has_scheduler_methods
from suffuse.sampling.schedulers import NAMES, Predictor, Schedule, Scheduler
from suffuse.support.checks import check_integer, check_path
from suffuse.support.syntax import Syntax
from suffuse.support.tensors import describe


class DomainParallel(Scheduler):
    """`inner`, with dimension `shard_dim` of the latents split over all axes of `mesh`.

    `inner` is a `Scheduler` or one of PhysicsNeMo's, and the values are its own, bit for bit.
    `options` go to `suffuse.compile`.
    """

    def __init__(
        self, inner: object, mesh: Mapping[str, int] | DeviceMesh, shard_dim: int, **options: Any
    ) -> None:
        if not isinstance(inner, Scheduler) and not has_scheduler_methods(inner):
            raise Error(f"inner: expected a linear-Gaussian scheduler, given {describe(inner)}")
        self.inner, self.mesh = inner, check_mesh(mesh)
        self.device_mesh = mesh if isinstance(mesh, DeviceMesh) else self.mesh
        self.shard_dim = check_integer("shard_dim", shard_dim, -16, 15)
        self._unsplit = inner if isinstance(inner, Scheduler) else SchedulerObject(inner)
        self._named, self._options = self._unsplit._named, {"mesh": self.device_mesh, **options}

    def __repr__(self) -> str:
        return f"DomainParallel({self.inner!r}, {self.mesh}, {self.shard_dim})"

    @property
    def inner_scheduler(self) -> object:
        return self.inner

    def get_layout(self, shape: Sequence[int]) -> list[tuple[str, ...]]:
        if not -len(shape) <= self.shard_dim < len(shape):
            raise Error(f"shard_dim: latents of shape {tuple(shape)} have no {self.shard_dim}")
        split = self.shard_dim % len(shape)
        return [tuple(self.mesh) if dim == split else () for dim in range(len(shape))]

    def place(self, latents: Tensor) -> Tensor:
        return constrain(latents, self.get_layout(latents.shape))

    def spell(self) -> Syntax:
        return self._unsplit.spell()

    def emit_times(self, steps: int, sigmas: Tensor | None = None) -> Tensor:
        return self._unsplit.emit_times(steps, sigmas)

    def timesteps(self, steps: int, **place: Any) -> Tensor:
        return self._unsplit.timesteps(steps, **place)

    def sample_time(self, batch: int, **rest: Any) -> Tensor:
        return self._unsplit.sample_time(batch, **rest)

    def loss_weight(self, t: Tensor) -> Tensor:
        return self._unsplit.loss_weight(t)

    def get_denoiser(self, **keywords: Any) -> Predictor:
        return self._unsplit.get_denoiser(**keywords)

    def init_latents(self, shape: Sequence[int], t: Tensor, **rest: Any) -> Tensor:
        if isinstance(self._unsplit, SchedulerObject):
            return self.place(self._unsplit.init_latents(shape, t, **rest))
        return super().init_latents(shape, t, **rest)

    def add_noise(self, x0: Tensor, t: Tensor | None = None, **rest: Any) -> Tensor:
        if isinstance(self._unsplit, SchedulerObject):
            return self._unsplit.add_noise(self.place(x0), t, **rest)
        return super().add_noise(x0, t, **rest)


def as_scheduler(scheduler: object) -> Schedule:
    if isinstance(scheduler, Schedule):
        return scheduler
    if isinstance(scheduler, str):
        is_path = os.sep in scheduler or check_path("scheduler", scheduler).exists()
        if scheduler in NAMES or not is_path:
            return Scheduler(scheduler)
    if has_scheduler_methods(scheduler):
        return SchedulerObject(scheduler)
    return DiffusersScheduler(scheduler)
