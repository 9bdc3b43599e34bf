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

_PYTORCH = f"{Path(torch.__file__).parent}{os.sep}"
_SUFFUSE = f"{Path(__file__).parents[1]}{os.sep}"
_DATA: Any = Tensor.data


@dataclass(frozen=True)
class TorchCall:
    line: str
    name: str
    # With None for each tensor.
    arguments: Any
    # That of the first tensor among them.
    shape: tuple[int, ...] | None


def _find_line() -> str | None:
    """None for a call of Suffuse's own."""
    for frame, line in walk_stack(inspect.currentframe()):
        file = frame.f_code.co_filename
        if not file.startswith((_PYTORCH, __file__)):
            return None if file.startswith(_SUFFUSE) else f"{file}:{line}"
    return None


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
        if self._log is None or not any(isinstance(x, Tensor) for x in tree_leaves(result)):
            return result
        if line := _find_line():
            tensors = (x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor))
            arguments = tree_map_only(Tensor, lambda _: None, (args, kwargs))
            shape = next((tuple(x.shape) for x in tensors), None)
            self._log.append(TorchCall(line, getattr(func, "__name__", ""), arguments, shape))
        return result
