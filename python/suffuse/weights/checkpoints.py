"""Reads and writes safetensors checkpoints.

The runtime reads them. The library would map a file, and crash if that were then overwritten.
"""

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from suffuse import _runtime
from suffuse._runtime import StoredTensor
from suffuse.errors import Error
from suffuse.support.files import check_file, read_json, reading
from suffuse.support.tensors import WEIGHT_DTYPES, as_bytes
from suffuse.weights.quantized import Scaled

_METADATA = "__metadata__"
_PICKLES = (".bin", ".ckpt", ".pt", ".pth")
# What `from_pretrained` looks for without a variant, in the order of each library.
_PLAIN_NAMES = (
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "model.safetensors",
    "model.safetensors.index.json",
)
_PLAIN_PICKLE = re.compile(r"(diffusion_)?pytorch_model(-\d+-of-\d+)?\.bin")


@dataclass(frozen=True)
class Checkpoint:
    # Nothing is read before it is used.
    tensors: dict[str, StoredTensor]
    metadata: dict[str, str] = field(default_factory=dict)


def load(value: Tensor | StoredTensor | Scaled) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Scaled):
        values, scales = load(value.values).float(), load(value.scales).float()
        return values * scales.reshape(*scales.shape, *[1] * (values.ndim - scales.ndim))
    tensor = torch.empty(value.shape, dtype=WEIGHT_DTYPES[value.dtype], device="cpu")
    value.read_into(as_bytes(tensor))
    return tensor


def read_file(path: Path) -> Checkpoint:
    with reading(path):
        check_file(path)
        return Checkpoint(*_runtime.open_checkpoint(path))


def _is_file_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and "/" not in name


def _read_shards(index: Path) -> Checkpoint:
    with reading(index):
        shards = read_json(index).get("weight_map")
        if not isinstance(shards, dict) or not all(map(_is_file_name, shards.values())):
            raise Error("expected JSON whose 'weight_map' names files beside it")
    contents = {
        shard: read_file(index.parent / shard).tensors for shard in sorted({*shards.values()})
    }
    for name, shard in shards.items():
        if name not in contents[shard]:
            raise Error(f"{index}: '{name}' is not in {shard}, where the index puts it")
    return Checkpoint({name: contents[shard][name] for name, shard in shards.items()})


def _is_variant(path: Path) -> bool:
    return bool(
        re.fullmatch(r"(diffusion_pytorch_)?model\.\w+\.safetensors(\.index\.json)?", path.name)
    )


def _find_in(folder: Path) -> Path:
    def find(pattern: str) -> list[Path]:
        # macOS leaves a hidden twin beside each file that it copies.
        return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))

    for name in _PLAIN_NAMES:
        if (folder / name).exists():
            return folder / name
    shards = find("*-*-of-*.safetensors")
    found = find("*.safetensors.index*.json")
    found += [path for path in find("*.safetensors") if path not in shards]
    # A variant does not stand in for plain weights that cannot be read.
    plain_shards = [path for path in shards if path.name.count(".") == 1]
    if shards and (not found or (plain_shards and all(map(_is_variant, found)))):
        raise Error(f"it has shards such as {shards[0].name}, but their index is missing")
    # Reading one of these says what it is, and how to convert it.
    pickles = [path for path in find("*") if path.suffix in (*_PICKLES, ".gguf")]
    plain_pickles = [path for path in pickles if _PLAIN_PICKLE.fullmatch(path.name)]
    if plain_pickles and all(map(_is_variant, found)):
        return plain_pickles[0]
    found = found or pickles[:1]
    if len(found) != 1:
        raise Error(
            "expected a folder with one safetensors file or one index, "
            f"given one with {[path.name for path in found] or 'none'}"
        )
    return found[0]


def read(path: Path) -> Checkpoint:
    """Takes a file, the index of a sharded checkpoint, or a folder that holds either."""
    with reading(path):
        file = _find_in(path) if path.is_dir() else path
    return _read_shards(file) if file.suffix == ".json" else read_file(file)


@contextmanager
def encoding(
    tensors: Mapping[str, Tensor], metadata: dict[str, str], path: Path
) -> Iterator[Tensor]:
    """The bytes for the file `path`. They lie beside it, since in memory the library needs two."""
    if _METADATA in tensors:
        raise Error(f"a safetensors file cannot hold a weight called '{_METADATA}'; rename it")
    try:
        with tempfile.TemporaryDirectory(prefix=".suffuse", dir=path.parent) as folder:
            draft = Path(folder) / "draft"
            save_file({name: x.cpu() for name, x in tensors.items()}, draft, metadata)
            yield torch.from_numpy(np.memmap(draft, mode="c"))
    except (OSError, SafetensorError, UnicodeError) as error:
        raise Error(f"cannot write '{path}': {getattr(error, 'strerror', error)}") from None
