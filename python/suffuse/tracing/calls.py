"""Watches the calls of PyTorch that a traced function makes."""

import inspect
import os
from dataclasses import dataclass
from pathlib import Path
from traceback import walk_stack
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from suffuse.errors import Error
from suffuse.tensors import TensorType

_PYTORCH = f"{Path(torch.__file__).parent}{os.sep}"
_SUFFUSE = f"{Path(__file__).parents[1]}{os.sep}"
_DATA: Any = Tensor.data


@dataclass(frozen=True)
class TorchCall:
    line: str
    name: str
    # With None for each tensor.
    arguments: Any
    # That of the first tensor among them, and that of the first in the result.
    shape: tuple[int, ...] | None
    result_shape: tuple[int, ...] | None


def _find_line() -> str | None:
    """None for a call of Suffuse's own."""
    for frame, line in walk_stack(inspect.currentframe()):
        file = frame.f_code.co_filename
        if not file.startswith((_PYTORCH, __file__)):
            return None if file.startswith(_SUFFUSE) else f"{file}:{line}"
    return None


def _find_shape(value: object) -> tuple[int, ...] | None:
    return next((TensorType.of(x).shape for x in tree_leaves(value) if isinstance(x, Tensor)), None)


class Watcher(TorchFunctionMode):
    """Keeps `.data` within the trace, and adds to `log` the user's calls that give tensors."""

    def __init__(self, log: list[TorchCall] | None = None) -> None:
        self._log = log

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == _DATA.__get__:
            return args[0].detach()
        if func == _DATA.__set__:
            raise Error("a compiled module cannot assign to .data; compute a new tensor instead")
        result = func(*args, **(kwargs or {}))
        if self._log is not None and _find_shape(result) is not None and (line := _find_line()):
            name, given = getattr(func, "__name__", ""), (args, kwargs)
            arguments = tree_map_only(Tensor, lambda _: None, given)
            self._log.append(TorchCall(line, name, arguments, *map(_find_shape, (given, result))))
        return result
