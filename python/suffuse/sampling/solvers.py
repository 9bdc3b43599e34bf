"""What takes latents from one time to the next."""

import copy
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from torch import Tensor

from suffuse.errors import Error
from suffuse.sampling.attributes import Named
from suffuse.support.checks import check_name

FLOW_STEPS = ("flow_sde", "flow_cps")
_NAMES = (
    *("euler", "heun", "edm_stochastic_euler", "edm_stochastic_heun"),
    *("exponential_euler", "dpmpp_2m", *FLOW_STEPS),
)

Denoiser: TypeAlias = Callable[[Tensor, Tensor], Tensor]
# From the denoiser, the latents, their time and the next time, to the next latents.
OwnStep: TypeAlias = Callable[[Denoiser, Tensor, Tensor, Tensor], Tensor]


class Solver(Named):
    """Such as `Solver("heun", alpha=0.5)`. "flow_sde" and "flow_cps" make a loop a rollout."""

    def __init__(self, name: str, **parameters: Any) -> None:
        super().__init__(check_name("solver", name, _NAMES), parameters)


class SolverObject:
    """A solver with a `step(x, t, end)`, as PhysicsNeMo's are, or the class of one."""

    def __init__(self, solver: Any, options: Mapping[str, Any]) -> None:
        self._solver, self._options = solver, options
        is_class = isinstance(solver, type)
        self.has_denoiser = not is_class and getattr(solver, "denoiser", ...) is not None

    def bind(self, denoiser: Denoiser) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        """One object takes all steps, so that tracing sees if it keeps state between them."""
        solver: Any
        if isinstance(self._solver, type):
            solver = self._solver(denoiser, **self._options)
        else:
            solver = copy.copy(self._solver)
            if not self.has_denoiser:
                solver.denoiser = denoiser
        step: Callable[[Tensor, Tensor, Tensor], Tensor] = solver.step
        return step


def as_solver(solver: object, options: Mapping[str, Any] | None) -> Solver | SolverObject | OwnStep:
    has_step = callable(getattr(solver, "step", None))
    if has_step and isinstance(solver, type):
        return SolverObject(solver, options or {})
    if not has_step and not isinstance(solver, Solver | SolverObject) and not callable(solver):
        return Solver(check_name("solver", solver, _NAMES), **(options or {}))
    if options:
        raise Error(f"solver_options: {reprlib.repr(options)} cannot go with a ready-made solver")
    return SolverObject(solver, {}) if has_step else solver  # type: ignore[return-value]
