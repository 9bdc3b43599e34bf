"""The configs of diffusers' schedulers, as diffusers itself would read them."""

import inspect
import math
import sys
from collections.abc import Mapping
from typing import Any

from suffuse.sampling.attributes import spell

# What a pipeline passes to a scheduler, and no config holds.
PIPELINE_OPTIONS = ("eta", "even_sigmas", "image_seq_len", "mu")


def find_class(name: object) -> Any:
    """None without diffusers, which we do not import."""
    return getattr(sys.modules.get("diffusers"), str(name), None)


def read_live_config(scheduler: Any) -> dict[str, Any]:
    """A scheduler reads its config's attributes, which an assignment changes alone."""
    attributes = getattr(scheduler.config, "__dict__", {})
    live = {key: value for key, value in attributes.items() if not key.startswith("_")}
    return {**scheduler.config, **live, "_class_name": type(scheduler).__name__}


def read_live_shift(scheduler: object, config: Mapping[str, Any]) -> dict[str, float]:
    """After `set_shift`, a flow scheduler keeps the lowest sigma that its first shift gave."""
    shift, lowest = (vars(scheduler).get(name) for name in ("_shift", "sigma_min"))
    if shift is None or lowest is None:
        return {}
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
