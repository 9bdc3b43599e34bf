"""Finds the checkpoint of each component that is on the meta device."""

import reprlib
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

from suffuse.errors import Error, blaming
from suffuse.support.checks import check_path
from suffuse.weights.deferring import list_empty, put_weights, read_weights


def _find_paths(names: list[str], checkpoint: object, is_module: bool) -> dict[str, Path]:
    if isinstance(checkpoint, Mapping) and not is_module:
        if set(checkpoint) != set(names):
            raise Error(
                f"checkpoint: expected one for each component on the meta device, {names}, "
                f"given {reprlib.repr(list(checkpoint))}"
            )
        return {name: check_path(f"checkpoint['{name}']", checkpoint[name]) for name in names}
    path = check_path("checkpoint", checkpoint)
    if not path.exists():
        raise Error(
            f"checkpoint: there is no '{path}'; for a model of the Hub, pass the folder that "
            "huggingface_hub.snapshot_download gives"
        )
    # A small pipeline may keep its one model at the top.
    is_flat = is_module or (len(names) == 1 and not (path / names[0]).exists())
    return {name: path if is_flat else path / name for name in names}


def load_checkpoint(
    components: Mapping[str, nn.Module], checkpoint: object, is_module: bool
) -> None:
    """Changes all of them, or none. They come to be on the device of the other weights."""
    empty = [name for name, module in components.items() if list_empty(module)]
    if not empty:
        raise Error(
            "checkpoint: no weight is on the meta device; make the model under "
            "accelerate.init_empty_weights(), or leave checkpoint out"
        )
    devices = (x.device for module in components.values() for x in module.parameters())
    device = next((each for each in devices if each.type != "meta"), torch.device("cpu"))
    weights = {}
    for name, path in _find_paths(empty, checkpoint, is_module).items():
        # init_empty_weights unties what transformers ties, and a checkpoint has only one of them.
        if tie := getattr(components[name], "tie_weights", None):
            tie()
        with blaming(f"checkpoint of {name}"):
            weights[name] = read_weights(components[name], path, device)
    for name, own in weights.items():
        put_weights(components[name], own)
