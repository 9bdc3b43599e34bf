"""Gives a module on the meta device the weights of a checkpoint, without reading the large ones."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from suffuse.errors import Error
from suffuse.support.deferred import Deferred, Origin
from suffuse.weights import checkpoints
from suffuse.weights.copies import Value
from suffuse.weights.quantized import Scaled, find_dtype
from suffuse.weights.values import Weights, list_names


def find_stored_dtype(value: object) -> torch.dtype | None:
    return find_dtype(value.values if isinstance(value, Scaled) else value)


def _list_tables(module: nn.Module) -> list[tuple[str, dict[str, Any]]]:
    return [
        (f"{path}." * bool(path), table)
        for path, each in module.named_modules(remove_duplicate=False)
        for table in (each._parameters, each._buffers, vars(each))
    ]


def list_empty(module: nn.Module) -> dict[str, Tensor]:
    """By every name that each has."""
    return {
        prefix + name: value
        for prefix, table in _list_tables(module)
        for name, value in table.items()
        if isinstance(value, Tensor) and value.is_meta
    }


def _make_weight(like: Tensor, value: Value, device: torch.device) -> Tensor:
    dtype = like.dtype

    def read() -> Tensor:
        return checkpoints.load(value).to(device, dtype)

    if not isinstance(like, nn.Parameter):
        return read()
    if like.ndim < 2:
        return nn.Parameter(read(), False)
    exact = torch.float32 if isinstance(value, Scaled) else find_dtype(value)
    return nn.Parameter(Deferred.make(like, device, Origin(read, value, exact)), False)


def read_weights(module: nn.Module, path: Path, device: torch.device) -> dict[int, Tensor]:
    """By the `id` of each of the module's tensors on the meta device, what replaces it."""
    empty = list_empty(module)
    weights = Weights.describe(module, empty)
    if unsaved := [name for name in empty if not weights.keys[name]]:
        raise Error(
            f"no checkpoint holds {list_names(unsaved)}, on the meta device; make the model "
            "under accelerate.init_empty_weights(), which leaves such tensors their values"
        )
    stored = checkpoints.read(path).tensors
    # A buffer may have been made with values, which are not those of the checkpoint.
    empty |= {
        key: x
        for key, x in module.state_dict(keep_vars=True).items()
        if key in stored and isinstance(x, Tensor)
    }
    weights = Weights.describe(module, empty).update(stored)
    return {id(x): _make_weight(x, weights.values[name], device) for name, x in empty.items()}


def put_weights(module: nn.Module, weights: dict[int, Tensor]) -> None:
    for _, table in _list_tables(module):
        table.update({name: weights[id(x)] for name, x in table.items() if id(x) in weights})
