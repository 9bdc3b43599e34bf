"""Steps a copy of one of diffusers' schedulers, as the loop of a pipeline would."""

import copy
import inspect
import logging
import math
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from suffuse.errors import Error
from suffuse.sampling.running import on_real_tensors
from suffuse.toolchain import COMPILER_TURN

_OPEN = inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL
# What the loop itself gives a scheduler's methods.
_THE_LOOPS_OWN = {
    *("self", "num_inference_steps", "device", "model_output", "timestep", "sample"),
    *("generator", "variance_noise", "return_dict"),
}


def list_parameters(cls: type, method: str) -> dict[str, inspect.Parameter]:
    """With those of the methods that it overrides, if it takes keywords to hand on to them."""
    found: dict[str, inspect.Parameter] = {}
    for base in (base for base in cls.__mro__ if callable(vars(base).get(method))):
        own = inspect.signature(vars(base)[method]).parameters
        found = {name: each for name, each in own.items() if each.kind not in _OPEN} | found
        if all(each.kind != inspect.Parameter.VAR_KEYWORD for each in own.values()):
            break
    return found


def list_call_options(cls: type) -> set[str]:
    """What a pipeline may choose when it calls the scheduler."""
    names = {*list_parameters(cls, "set_timesteps"), *list_parameters(cls, "step")}
    return names - _THE_LOOPS_OWN - set(list_parameters(cls, "__init__"))


def find_tensors(holder: object, seen: set[int] | None = None) -> Iterator[Tensor]:
    """Those that it has in containers and attributes, each once."""
    seen = set() if seen is None else seen
    if id(holder) in seen or isinstance(holder, float | int | str | None):
        return
    seen.add(id(holder))
    if isinstance(holder, Tensor):
        yield holder
    elif isinstance(holder, list | tuple | deque | dict):
        for each in holder.values() if isinstance(holder, dict) else holder:
            yield from find_tensors(each, seen)
    elif not inspect.isroutine(holder) and not isinstance(holder, type | ModuleType):
        yield from find_tensors(getattr(holder, "__dict__", None), seen)


def copy_scheduler(scheduler: Any) -> Any:
    """On the CPU. Its history may have outputs of a model, with gradients that cannot be copied."""
    for name, value in vars(scheduler).items():
        # A copy would share the function, which can step only the object that it was written for.
        if isinstance(value, FunctionType) and callable(getattr(type(scheduler), name, None)):
            raise Error(f"its {name} has been replaced by a function; override it in a subclass")
    memo = {id(x): x.detach().to("cpu", copy=True) for x in find_tensors(scheduler)}
    return copy.deepcopy(scheduler, memo)


@contextmanager
def following(name: object) -> Iterator[None]:
    """Around the use of a scheduler, whose advice is not for us, and whose failure is refused."""
    logger = logging.getLogger("diffusers")
    with COMPILER_TURN, on_real_tensors(), warnings.catch_warnings(action="ignore"):
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            with torch.autocast("cpu", enabled=False), np.errstate(all="ignore"):
                yield
        except Error as error:
            raise Error(f"cannot follow this {name}: {error}") from None
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).strip()}"
            raise Error(f"cannot follow this {name}: in a plain loop it raises {cause}") from None
        finally:
            logger.setLevel(level)


class Drawing(TorchFunctionMode):
    """Has `draw` give all normal noise of this shape."""

    def __init__(self, shape: Sequence[int], draw: Callable[[], Tensor]) -> None:
        self.shape, self._draw = tuple(shape), draw

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.randn or func is torch.randn_like:
            # The user's own generators stay as they are.
            blank = torch.empty if func is torch.randn else torch.empty_like
            like = blank(*args, **{k: v for k, v in (kwargs or {}).items() if k != "generator"})
            if like.shape == self.shape:
                return self._draw().to(like.dtype, copy=True)
        return func(*args, **(kwargs or {}))


class _BrownianPath:
    """In place of a scheduler's Brownian tree: its increments, each over its own deviation.

    A step asks for those of intervals that share their start, and the next step goes on from there.
    """

    def __init__(self) -> None:
        self.shape: Sequence[int] = ()
        self._last: tuple[float, float, Tensor] | None = None

    def __call__(self, start: Tensor | float, end: Tensor | float) -> Tensor:
        start, end = float(start), float(end)
        reached, increment = start, torch.zeros(())
        if self._last and self._last[0] == start:
            _, reached, increment = self._last
        noise = torch.randn(self.shape, dtype=torch.float64)
        increment = increment + math.sqrt(abs(end - reached)) * noise
        self._last = start, end, increment
        return increment / math.sqrt(abs(end - start))


def _find_mu(config: Mapping[str, Any], tokens: float) -> float:
    """As pipelines do, on a line through two points."""
    few, many = config.get("base_image_seq_len", 256), config.get("max_image_seq_len", 4096)
    low, high = config.get("base_shift", 0.5), config.get("max_shift", 1.15)
    return float(low + (tokens - few) * (high - low) / (many - few))


class Driver:
    """A run of `steps` steps, from `start` on, which begins where it does for image to image."""

    def __init__(self, scheduler: Any, options: Mapping[str, Any], steps: int, start: int) -> None:
        self.scheduler = copy_scheduler(scheduler)
        self.order = int(getattr(scheduler, "order", 1))
        self._set_timesteps(dict(options), steps)
        self.timesteps = torch.as_tensor(self.scheduler.timesteps).cpu()
        self.init_noise_sigma = float(getattr(self.scheduler, "init_noise_sigma", 1))
        self.first = start * self.order
        if hasattr(self.scheduler, "set_begin_index"):
            self.scheduler.set_begin_index(self.first)
        self._path = _BrownianPath()
        if hasattr(self.scheduler, "noise_sampler"):
            self.scheduler.noise_sampler = self._path
        self._options = self._select("step", options)
        self._may_list_its_end = len(self.timesteps) == steps * self.order + 1
        self._takes_batch_of_times = False
        # CogVideoX's pipelines hand its DPM scheduler the last prediction.
        self._is_reminded = "old_pred_original_sample" in list_parameters(type(scheduler), "step")
        self._prediction: Tensor | None = None

    def _select(self, method: str, options: Mapping[str, Any]) -> dict[str, Any]:
        taken = list_parameters(type(self.scheduler), method)
        return {name: value for name, value in options.items() if name in taken}

    def _set_timesteps(self, options: dict[str, Any], steps: int) -> None:
        if options.get("image_seq_len") is not None:
            options.setdefault("mu", _find_mu(self.scheduler.config, options["image_seq_len"]))
        if options.get("even_sigmas"):
            options["sigmas"] = np.linspace(1, 1 / steps, steps)
        chosen = copy.deepcopy(self._select("set_timesteps", options))
        count = list_parameters(type(self.scheduler), "set_timesteps").get("num_inference_steps")
        if count_listed(chosen) and count and count.default is not count.empty:
            self.scheduler.set_timesteps(**chosen)
        else:
            self.scheduler.set_timesteps(steps, **chosen)

    def list_calls(self) -> range:
        return range(self.first, len(self.timesteps))

    def scale(self, call: int, x: Tensor) -> Tensor:
        """What the model is given."""
        method = getattr(self.scheduler, "scale_model_input", None)
        return x if method is None else method(x, self.timesteps[call])

    def step(self, call: int, output: Tensor, x: Tensor) -> Tensor | None:
        """The next latents. None if this timestep only says where the last step ends."""
        self._path.shape = x.shape
        try:
            result = self._step(call, output, x)
        except IndexError:
            if self._may_list_its_end and call == len(self.timesteps) - 1:
                return None
            if call > self.first or self._takes_batch_of_times:
                raise
            self._takes_batch_of_times = True
            return self.step(call, output, x)
        return result if isinstance(result, Tensor) else result[0]

    def _step(self, call: int, output: Tensor, x: Tensor) -> Any:
        t = self.timesteps[call]
        t = t.expand(len(x)) if self._takes_batch_of_times else t
        if not self._is_reminded:
            return self.scheduler.step(output, t, x, **self._options)
        before = self.timesteps[call - 1] if call > self.first else None
        result = self.scheduler.step(output, self._prediction, t, before, x, **self._options)
        self._prediction = result[1]
        return result


def count_listed(options: Mapping[str, Any]) -> int | None:
    """How many timesteps or sigmas these options give, if any."""
    lists = [options.get(name) for name in ("timesteps", "sigmas")]
    return next((len(each) for each in lists if each is not None), None)
