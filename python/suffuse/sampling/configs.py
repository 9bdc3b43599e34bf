"""The configs of diffusers' schedulers, as diffusers itself would read them."""

import importlib
import inspect
import math
import sys
from collections.abc import Mapping
from typing import Any

import torch

from suffuse.errors import Error
from suffuse.sampling.attributes import spell
from suffuse.sampling.driving import copy_scheduler, list_call_options, list_parameters

# What a pipeline passes to a scheduler, and no config holds.
PIPELINE_OPTIONS = ("eta", "even_sigmas", "image_seq_len", "mu")
# What a scheduler needs to take those that are not its own keywords.
_NEEDED_FOR = {"even_sigmas": "sigmas", "image_seq_len": "mu"}
_TABLES = ("alphas_cumprod", "final_alpha_cumprod")


def find_class(name: object) -> Any:
    """None unless the user has imported diffusers."""
    return getattr(sys.modules.get("diffusers.schedulers"), str(name), None)


def import_class(name: object) -> type:
    try:
        schedulers = importlib.import_module("diffusers.schedulers")
    except ImportError as error:
        raise Error(f"its coefficients are read from diffusers, but: {error}") from None
    cls = getattr(schedulers, str(name), None)
    if not isinstance(cls, type) or not str(name).endswith("Scheduler"):
        raise Error("diffusers has no such scheduler; pass the object")
    return cls


def build(cls: type, config: Mapping[str, Any]) -> Any:
    taken = list_parameters(cls, "__init__")
    return cls(**{key: value for key, value in config.items() if key in taken})


def find_changed_table(scheduler: Any) -> str | None:
    """The name of one that is not what its config gives."""
    names = [name for name in _TABLES if name in vars(scheduler)]
    fresh = build(type(scheduler), read_live_config(scheduler)) if names else None
    for name in names:
        own, usual = (torch.as_tensor(getattr(x, name)).cpu().float() for x in (scheduler, fresh))
        if own.shape != usual.shape or not torch.allclose(own, usual, rtol=1e-5, atol=0):
            return name
    return None


def rebuild(scheduler: Any, config: Mapping[str, Any]) -> Any:
    """With another config. It is refused if that would lose what has been done to it."""
    if table := find_changed_table(copy_scheduler(scheduler)):
        raise Error(f"its {table} is not what its config gives; make it from another config")
    name, cls = config["_class_name"], type(scheduler)
    if name != cls.__name__:
        return build(import_class(name), config)
    for key in vars(scheduler):
        if callable(getattr(cls, key, None)):
            raise Error(f"its {key} has been replaced")
    return build(cls, config)


def find_call_options(
    scheduler: Any, offered: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Those of `offered` that are for its methods. None of `given` may be passed over."""
    name, keys = type(scheduler).__name__, list_parameters(type(scheduler), "__init__")
    taken = list_call_options(type(scheduler))
    if not scheduler.config.get("use_dynamic_shifting", True):
        taken.discard("mu")
    taken |= {option for option, needed in _NEEDED_FOR.items() if needed in taken}
    wanted = [key for key, value in given.items() if value is not None and key != "_class_name"]
    for key in (*wanted, *(key for key in PIPELINE_OPTIONS if offered.get(key))):
        if key not in taken and key not in keys:
            raise Error(f'{name}: the option "{key}" is not implemented, or has no effect')
    options = {
        key: value
        for key, value in offered.items()
        if key in taken and (value is not None or key not in PIPELINE_OPTIONS)
    }
    says_sigmas = "even_sigmas" in options or "sigmas" in options
    if "image_seq_len" in options and "base_image_seq_len" in keys and not says_sigmas:
        raise Error(f"{name}: image_seq_len needs even_sigmas: true as for Flux, or false")
    return options


def read_live_config(scheduler: Any) -> dict[str, Any]:
    """A scheduler reads its config's attributes, which an assignment changes alone."""
    attributes = getattr(scheduler.config, "__dict__", {})
    live = {key: value for key, value in attributes.items() if not key.startswith("_")}
    return {**scheduler.config, **live, "_class_name": type(scheduler).__name__}


def read_live_shift(scheduler: object, config: Mapping[str, Any]) -> dict[str, float]:
    """After `set_shift`, a flow scheduler keeps the lowest sigma that its first shift gave."""
    shift, lowest = (vars(scheduler).get(name) for name in ("_shift", "sigma_min"))
    if shift is None or "shift" not in config:
        return {}
    if lowest is None or "num_train_timesteps" not in config:
        return {"shift": shift}
    last = 1 / config["num_train_timesteps"]
    if not config.get("use_dynamic_shifting"):
        last = shift * last / (1 + (shift - 1) * last)
    is_usual = math.isclose(lowest, last, rel_tol=1e-5)
    return {"shift": shift} | ({} if is_usual else {"lowest_sigma": lowest})


def apply_options(config: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """As with `from_config`, another class has its own defaults, and not those of the first."""
    name = options.get("_class_name", config.get("_class_name"))
    defaults = config.get("_use_default_values")
    if isinstance(defaults, list):
        # A config that has come from an object has every key of that object's class.
        keys = inspect.signature(cls).parameters if (cls := find_class(name)) else ()
        if name != config.get("_class_name", name) or any(key not in config for key in keys):
            config = {key: value for key, value in config.items() if key not in defaults}
    return {**config, **options}


def spell_config(config: Mapping[str, Any], given: list[str]) -> str:
    """`given` are the keys that the compiler must not ignore."""
    entries = [f"_options = {spell(given)}"] if given else []
    for key, value in config.items():
        is_note = str(key).startswith("_") and key != "_class_name"
        if not is_note:
            entries.append(f"{spell(str(key))} = {'unit' if value is None else spell(value, key)}")
    return f"#sampler.diffusers<{{{', '.join(entries)}}}>"
