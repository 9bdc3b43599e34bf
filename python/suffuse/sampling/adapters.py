"""The switches with which peft, and diffusers through it, chooses a model's adapters."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from suffuse.errors import Error
from suffuse.support.meta import has_values
from suffuse.support.tensors import is_dense, is_dtensor
from suffuse.tracing.state import State
from suffuse.weights.values import Weights

# Its public setter also changes which weights require gradients.
_SWITCH = "_disable_adapters"


def _is_on(layer: nn.Module) -> bool:
    return getattr(layer, _SWITCH, None) is False


def _read_scales(layer: nn.Module) -> dict[str, float]:
    """Of its active adapters."""
    active, scales = getattr(layer, "_active_adapter", ()), getattr(layer, "scaling", None)
    scales = scales if isinstance(scales, dict) else {}
    return {name: scales.get(name, 1) for name in ([active] if isinstance(active, str) else active)}


def _check_scales(old: dict[str, float], new: dict[str, float]) -> None:
    if new.keys() != old.keys():
        raise Error(
            f"the active adapters were {list(old)} when the sampler was made, and are {list(new)}; "
            "a sampler does not follow set_adapter, so change that back, or make one for each"
        )
    for name, scale in old.items():
        # peft multiplies a scale for the length of a call, and then divides it again.
        if not math.isclose(scale, new[name]):
            raise Error(
                f"the adapter '{name}' had a scaling of {scale:g} when the sampler was made, and "
                f"has {new[name]:g}; a sampler does not follow set_adapters, so change that back, "
                "or make one for each"
            )


def _sketch(tensor: Tensor) -> object:
    """Enough to know a weight by. Zeros, as in each new LoRA, tell nothing."""
    is_plain = (
        is_dense(tensor)
        and not is_dtensor(tensor)
        and has_values(tensor)
        and tensor.is_floating_point()
    )
    start = tuple(tensor.detach().flatten()[:16].tolist()) if is_plain else ()
    return (tensor.shape, start) if any(start) else None


def _find_compiled_in(model: object, weights: Weights) -> set[nn.Module]:
    """The layers with an adapter on that the model can reach, and whose weights are constants."""
    if "peft" not in sys.modules:
        return set()
    if not (constants := {_sketch(x) for _, x in weights.list_constants()} - {None}):
        return set()
    reached: list[Any] = [slot.value for slot in State({"model": model}).slots.values()]
    return {
        layer
        for layer in reached
        if issubclass(type(layer), nn.Module)
        and _is_on(layer)
        and not constants.isdisjoint(map(_sketch, layer.parameters()))
    }


class Adapters:
    """Those of a model's layers that have an adapter on now."""

    def __init__(self, model: object, weights: Weights) -> None:
        layers = model.modules() if isinstance(model, nn.Module) else ()
        self._layers = [layer for layer in layers if _is_on(layer)]
        # Their weights are compiled in, so no second program could share them.
        self._outside = _find_compiled_in(model, weights) - set(self._layers)
        self._scales = {layer: _read_scales(layer) for layer in (*self._layers, *self._outside)}

    def check(self) -> None:
        """Refuses the switches that a sampler cannot follow."""
        if not all(map(_is_on, self._outside)):
            raise Error(
                "an adapter is off, which a sampler cannot follow in a model that is reached "
                "through a function; make it a submodule of a torch.nn.Module"
            )
        for layer, old in self._scales.items():
            if _is_on(layer) and (new := _read_scales(layer)) != old:
                _check_scales(old, new)

    def find_off(self) -> tuple[int, ...]:
        return tuple(i for i, layer in enumerate(self._layers) if getattr(layer, _SWITCH))

    @contextmanager
    def back_on(self) -> Iterator[None]:
        off = [self._layers[i] for i in self.find_off()]
        try:
            for layer in off:
                setattr(layer, _SWITCH, False)
            yield
        finally:
            for layer in off:
                setattr(layer, _SWITCH, True)
