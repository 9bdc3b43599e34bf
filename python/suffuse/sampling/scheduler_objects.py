"""A linear-Gaussian scheduler that is given as an object with methods, as PhysicsNeMo's are.

Its coefficients are traced as formulas, and its times are its own. It may have overridden what
follows from those, so its noise and its denoiser are checked against ours.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from suffuse.errors import Error
from suffuse.sampling.attributes import Named
from suffuse.sampling.running import on_real_tensors
from suffuse.sampling.schedulers import Predictor, Scheduler, find_time
from suffuse.support.checks import check_steps
from suffuse.support.syntax import Syntax
from suffuse.tracing.emitting import HANDLE, emit, is_exporting
from suffuse.tracing.exporting import after_tracing

_FORMULAS = ("alpha", "sigma", "alpha_dot", "sigma_dot", "sigma_inv")
_METHODS = (*_FORMULAS, "timesteps", "init_latents", "add_noise", "get_denoiser")
_STEPS, _SHAPE = 5, (2, 3)
_TOLERANCE = 1e-6


def has_scheduler_methods(scheduler: object) -> bool:
    return all(callable(getattr(scheduler, name, None)) for name in _METHODS)


def _with_seed(function: Callable[[], Tensor]) -> Tensor:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        return function()


class SchedulerObject(Scheduler):
    """Outside a compiled module, and for what needs no op of ours, the object itself is called."""

    def __init__(self, scheduler: Any) -> None:
        self.object, self._options = scheduler, {}
        if (nu := getattr(scheduler, "nu", None)) is not None:
            self._named = Named("student_t_edm", {"nu": nu})
        else:
            self._named = Named("custom", {name: getattr(scheduler, name) for name in _FORMULAS})

    def __repr__(self) -> str:
        return repr(self.object)

    def spell(self) -> Syntax:
        after_tracing(id(self.object), self._check)
        return super().spell()

    def _list_times(self, steps: int) -> Tensor:
        return self.timesteps(steps, device="cpu", dtype=torch.float64)

    def emit_times(self, steps: int, sigmas: Tensor | None = None) -> Tensor:
        if sigmas is not None:
            return super().emit_times(steps, sigmas)
        with on_real_tensors():
            numbers = self._list_times(steps).tolist()
        return emit("sampler.given_times", [torch.tensor(numbers, dtype=torch.float64)], [HANDLE])[
            0
        ]

    def _check(self) -> None:
        own, t = self.object, self._list_times(_STEPS)[:-1]
        x = _with_seed(
            lambda: torch.randn(_STEPS, *_SHAPE, dtype=torch.float64, device="cpu")
        ).flip(0)
        ours = Scheduler(self._named.name, **self._named.parameters)

        def require(method: str, given: Tensor, wanted: Tensor) -> None:
            if not (given - wanted).abs().max() <= _TOLERANCE * wanted.abs().max():
                raise Error(
                    f"{type(own).__name__}.{method} is not that of a linear-Gaussian scheduler; "
                    "sample with its own library, around a parallelized model"
                )

        for kind, denoising_type in ("x0", "ode"), ("epsilon", "ode"), ("score", "sde"):
            keywords: Any = {f"{kind}_predictor": _predict, "denoising_type": denoising_type}
            require("get_denoiser", *(each.get_denoiser(**keywords)(x, t) for each in (own, ours)))
        if self._named.name == "custom":
            alpha, sigma = (each(t).reshape(-1, 1, 1) for each in (own.alpha, own.sigma))
            noise, place = sigma * x.flip(0), {"device": "cpu", "dtype": x.dtype}
            require("init_latents", _with_seed(lambda: own.init_latents(_SHAPE, t, **place)), noise)
            require("add_noise", _with_seed(lambda: own.add_noise(x, t)), alpha * x + noise)

    def timesteps(self, steps: int, **place: Any) -> Tensor:
        return self.object.timesteps(check_steps(steps), **place)  # type: ignore[no-any-return]

    def sample_time(self, batch: int, **place: Any) -> Tensor:
        return self.object.sample_time(batch, **place)  # type: ignore[no-any-return]

    def loss_weight(self, t: Tensor) -> Tensor:
        return self.object.loss_weight(t)  # type: ignore[no-any-return]

    def get_denoiser(self, **keywords: Any) -> Predictor:
        return self.object.get_denoiser(**keywords)  # type: ignore[no-any-return]

    def init_latents(self, shape: Sequence[int], t: Tensor, **place: Any) -> Tensor:
        owner: Any = super() if is_exporting() else self.object
        return owner.init_latents(shape, t, **place)  # type: ignore[no-any-return]

    def add_noise(self, x0: Tensor, t: Tensor | None = None, **rest: Any) -> Tensor:
        t = find_time(t, rest.pop("time", None))
        owner: Any = super() if is_exporting() else self.object
        return owner.add_noise(x0, t, **rest)  # type: ignore[no-any-return]


def _predict(x: Tensor, t: Tensor) -> Tensor:
    return 0.5 * x.tanh() + 0.1
