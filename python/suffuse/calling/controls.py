"""What each call of a sampler may choose, and its program takes as optional inputs."""

import numbers
import reprlib
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from suffuse.calling.seeds import Seed, check_seed, tabulate_seeds
from suffuse.errors import Error
from suffuse.support.checks import MAX_STEPS, check_integer
from suffuse.support.tensors import describe

ALL_STEPS = (0, MAX_STEPS)
KEYWORDS = ("latents_seed", "noise_level", "window")


def check_noise_level(level: Any) -> float:
    """Its range is for the compiled step to check."""
    if isinstance(level, Tensor) and level.ndim == 0:
        level = level.item()
    if isinstance(level, bool) or not isinstance(level, numbers.Real):
        raise Error(f"noise_level: expected a number, given {describe(level)}")
    try:
        return float(level)
    except OverflowError:
        raise Error("noise_level: the number is too large") from None


def check_window(window: Any) -> tuple[int, int]:
    """The first stochastic step, and the one after the last. A list names each of its steps."""
    if isinstance(window, list):
        steps = [check_integer("window: a step", step, 0, MAX_STEPS - 1) for step in window]
        first = steps[0] if steps else 0
        if steps != list(range(first, first + len(steps))):
            raise Error(
                f"window: expected consecutive steps in a list, given {reprlib.repr(window)}; "
                "for a start and a stop, pass a range or a tuple"
            )
        return first, first + len(steps)
    if isinstance(window, range) and window.step == 1:
        window = window.start, window.stop
    if isinstance(window, Tensor):
        window = tuple(window.tolist()) if window.ndim == 1 else window
    if not isinstance(window, tuple) or len(window) != 2:
        raise Error(
            "window: expected a range of steps, a list of them, or a tuple (start, stop), "
            f"given {reprlib.repr(window)}"
        )
    first = check_integer("window: the start", window[0], 0, MAX_STEPS)
    return first, check_integer("window: the stop", window[1], first, MAX_STEPS)


@dataclass(frozen=True)
class Controls:
    """A program's defaults, or what one call has made of them. Only a sampler's has a batch."""

    batch: int | None = None
    draws_latents: bool = False
    # These two are those of a rollout.
    noise_level: float | None = None
    window: tuple[int, int] | None = None
    latents_seed: Seed | None = None
    # For the coefficients of a tabulated scheduler, in a run that the program does not hold.
    room_for_run: int = 0
    given_run: Tensor | None = field(default=None, repr=False)

    @staticmethod
    def decode(data: dict[str, Any]) -> "Controls":
        if data["window"] is None:
            room = int(data.get("room_for_run", 0))
            return Controls(data["batch"], data["draws_latents"], room_for_run=room)
        level, window = float(data["noise_level"]), tuple(data["window"])
        return Controls(data["batch"], data["draws_latents"], level, window)

    def choose(self, kwargs: dict[str, Any]) -> "Controls":
        """Takes its keywords out of those of a call."""
        if self.batch is None:
            return self
        seed, level, window = (kwargs.pop(name, None) for name in KEYWORDS)
        if seed is not None and not self.draws_latents:
            raise Error("latents_seed: this sampler is given its latents, and draws none")
        if self.window is None and (level is not None or window is not None):
            name = "window" if level is None else "noise_level"
            raise Error(f"{name}: expected None, as the solver is neither flow_sde nor flow_cps")
        return replace(
            self,
            latents_seed=check_seed("latents_seed", seed, self.batch),
            noise_level=self.noise_level if level is None else check_noise_level(level),
            window=self.window if window is None else check_window(window),
            given_run=kwargs.pop("given_run", None) if self.room_for_run else None,
        )

    def list_inputs(self, seed: Seed | None = None) -> dict[str, Tensor]:
        if self.batch is None:
            return {}
        inputs = {"seeds": tabulate_seeds(seed if isinstance(seed, list) else None, self.batch)}
        if self.draws_latents:
            own = self.latents_seed
            inputs["latents_seeds"] = (
                inputs["seeds"].clone() if own is None else tabulate_seeds(own, self.batch)
            )
        if self.window is not None:
            inputs["noise_level"] = torch.tensor(
                self.noise_level, dtype=torch.float64, device="cpu"
            )
            inputs["window"] = torch.tensor(self.window, device="cpu")
        if self.room_for_run:
            inputs["given_run"] = torch.zeros(self.room_for_run, dtype=torch.float64, device="cpu")
            if self.given_run is not None:
                inputs["given_run"][: len(self.given_run)] = self.given_run
        return inputs

    def note_in(self, result: object) -> None:
        """Tells a `Rollout` what it was made with."""
        if self.window is not None and not isinstance(result, Tensor):
            first, end = self.window
            vars(result).update(noise_level=self.noise_level, window_start=first, window_stop=end)
