"""What a loop with a flow step returns."""

from typing import Any, NamedTuple, Self

from torch import Tensor

from suffuse.sampling.solvers import Solver


class _Fields(NamedTuple):
    # [batch, steps + 1, ...]: before the first step, and after each.
    latents: Tensor
    # [batch, steps]
    log_probs: Tensor
    timesteps: Tensor
    sigmas: Tensor


class Rollout(_Fields):
    """It also serves as the scheduler of `sde_step_with_logprob`.

    Besides its four fields, it has as attributes `sde_type` and the parameters of its solver.
    """

    def made_by(self, solver: Solver) -> Self:
        parameters = {
            k: v.item() if hasattr(v, "item") else v for k, v in solver.parameters.items()
        }
        vars(self).update(parameters, sde_type=solver.name)
        return self

    def _replace(self, **fields: Any) -> Self:
        other = super()._replace(**fields)
        vars(other).update(vars(self))
        return other
