"""The switch with which peft, and diffusers through it, turns a model's adapters off."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

# Its public setter also changes which weights require gradients.
_SWITCH = "_disable_adapters"


class Adapters:
    """Those of a model's layers that have an adapter on now."""

    def __init__(self, model: object) -> None:
        layers = model.modules() if isinstance(model, nn.Module) else ()
        self._layers = [layer for layer in layers if getattr(layer, _SWITCH, None) is False]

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
