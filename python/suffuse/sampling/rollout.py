"""What a loop with a flow step returns."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.utils import _pytree

from suffuse.calling.controls import ALL_STEPS
from suffuse.sampling.solvers import Solver

DEFAULT_NOISE_LEVEL = 0.7


class _Fields(NamedTuple):
    # [batch, steps + 1, ...]: before the first step, and after each.
    latents: Tensor
    # [batch, steps]
    log_probs: Tensor
    timesteps: Tensor
    sigmas: Tensor


class Rollout(_Fields):
    """It also serves as the scheduler of `sde_step_with_logprob`.

    Besides its four fields, it has as attributes `sde_type`, the parameters of its solver, and the
    `noise_level` and the `window` of its call. Those are plain numbers, which a program can keep.
    They are None where a module has chosen them by tensors.
    """

    def made_by(
        self,
        solver: Solver,
        noise_level: Tensor | float | None = None,
        window: Tensor | tuple[int, int] | None = None,
    ) -> Self:
        parameters = {
            k: v.item() if hasattr(v, "item") else v for k, v in solver.parameters.items()
        }
        if noise_level is not None:
            parameters["noise_level"] = None if isinstance(noise_level, Tensor) else noise_level
        first, end = (None, None) if isinstance(window, Tensor) else window or ALL_STEPS
        vars(self).update({"noise_level": DEFAULT_NOISE_LEVEL} | parameters, sde_type=solver.name)
        vars(self).update(window_start=first, window_stop=end)
        return self

    @property
    def window(self) -> range | None:
        """Its stochastic steps, as indices of its own `timesteps`. None if it does not know."""
        if not vars(self):
            return None
        first = vars(self).get("window_start", ALL_STEPS[0])
        end = vars(self).get("window_stop", ALL_STEPS[1])
        return None if first is None else range(len(self.timesteps))[first:end]

    @property
    def _asdict(self) -> Callable[[], dict[str, Any]]:
        # Were this a method, pytree would see a plain named tuple, and drop the attributes.
        return super()._asdict

    def _copy(self, window: range | None, **fields: Any) -> Self:
        other = super()._replace(**fields)
        vars(other).update(vars(self))
        if window is not None:
            vars(other).update(window_start=window.start, window_stop=window.stop)
        return other

    def take_steps(self, start: int, stop: int) -> Self:
        """The rollout of the steps from `start` to before `stop`."""
        own, kept = self.window, range(len(self.timesteps))[start:stop]
        start, stop = kept.start, kept.stop
        return self._copy(
            None if own is None else range(max(own.start - start, 0), max(own.stop - start, 0)),
            latents=self.latents[:, start : stop + 1],
            log_probs=self.log_probs[:, start:stop],
            timesteps=self.timesteps[start:stop],
            sigmas=self.sigmas[start : stop + 1],
        )

    def _replace(self, **fields: Any) -> Self:
        """With fewer timesteps, the window stays on those that it had."""
        own, new = self.window, fields.get("timesteps", self.timesteps)
        if own is None or len(new) == len(self.timesteps):
            return self._copy(None, **fields)
        inside = self.timesteps[own.start : own.stop].to(new)
        places = torch.isin(new, inside).nonzero().flatten().tolist()
        return self._copy(range(places[0], places[-1] + 1) if places else range(0), **fields)


def _flatten(rollout: Rollout) -> tuple[list[Any], Any]:
    return list(rollout), tuple(sorted(vars(rollout).items()))


def _flatten_with_keys(rollout: Rollout) -> tuple[list[Any], Any]:
    fields, settings = _flatten(rollout)
    return list(zip(map(_pytree.GetAttrKey, Rollout._fields), fields, strict=True)), settings


def _unflatten(fields: Iterable[Any], settings: Any) -> Rollout:
    rollout = Rollout(*fields)
    vars(rollout).update(settings)
    return rollout


_pytree.register_pytree_node(
    Rollout,
    _flatten,
    _unflatten,
    serialized_type_name="suffuse.Rollout",
    flatten_with_keys_fn=_flatten_with_keys,
)
torch.serialization.add_safe_globals([Rollout])
