"""What takes latents from one time to the next."""

import reprlib
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from torch import Tensor

from suffuse.errors import Error
from suffuse.sampling.attributes import Named
from suffuse.support.checks import check_name

FLOW_STEPS = ("flow_sde", "flow_cps")
_NAMES = ("euler", "heun", "edm_stochastic_euler", "edm_stochastic_heun", *FLOW_STEPS)

Denoiser: TypeAlias = Callable[[Tensor, Tensor], Tensor]
# From the denoiser, the latents, their time and the next time, to the next latents.
OwnStep: TypeAlias = Callable[[Denoiser, Tensor, Tensor, Tensor], Tensor]


class Solver(Named):
    """Such as `Solver("heun", alpha=0.5)`. "flow_sde" and "flow_cps" make a loop a rollout."""

    def __init__(self, name: str, **parameters: Any) -> None:
        super().__init__(check_name("solver", name, _NAMES), parameters)


def as_solver(solver: object, options: Mapping[str, Any] | None) -> Solver | OwnStep:
    if not isinstance(solver, Solver) and not callable(solver):
        return Solver(check_name("solver", solver, _NAMES), **(options or {}))
    if options:
        raise Error(f"solver_options: {reprlib.repr(options)} cannot go with a ready-made solver")
    return solver
