"""A function as a module."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

_TABLES = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")


class Wrapper(nn.Module):
    """A function that calls `model`, with the model's weights under their own names."""

    wrapped_function: Callable[..., Any]
    wrapped_model: nn.Module | None

    def __init__(self, function: Callable[..., Any], model: object = None) -> None:
        super().__init__()
        model = find_model(model) if isinstance(model, nn.Module) else None
        if model is not None:
            shared = {k: v for k, v in vars(model).items() if k in _TABLES or isinstance(v, Tensor)}
            vars(self).update(shared)
        vars(self).update(wrapped_function=function, wrapped_model=model)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.wrapped_function(*args, **kwargs)


def find_model(module: nn.Module) -> nn.Module:
    """The module that has the weights."""
    model = module.wrapped_model if isinstance(module, Wrapper) else None
    return module if model is None else model


def find_roots(module: nn.Module) -> dict[str, object]:
    """Where the state of a call of `module` begins."""
    return {"self": find_model(module), "call": module}
