"""Reads and writes safetensors checkpoints."""

import json
import math
import mmap
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from suffuse import _native
from suffuse.errors import Error
from suffuse.files import map_file, parse_json, read_json, reading
from suffuse.tensors import DTYPE_NAMES, DTYPES, as_bytes

_METADATA = "__metadata__"
_PICKLES = (".bin", ".ckpt", ".pt", ".pth")


@dataclass(frozen=True)
class Unreadable:
    """A tensor of a type that no program has, which matters only if it is needed."""

    dtype: str


@dataclass(frozen=True)
class Checkpoint:
    # Views of the mapped files, so nothing is read before it is used.
    tensors: dict[str, Tensor | Unreadable]
    metadata: dict[str, str] = field(default_factory=dict)


def _view(file: mmap.mmap, type_name: str, shape: list[int], offset: int) -> Tensor | Unreadable:
    if (dtype := DTYPES.get(type_name)) is None:
        return Unreadable(type_name)
    if (count := math.prod(shape)) == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
    if offset % dtype.itemsize:
        aligned = bytearray(file[offset : offset + count * dtype.itemsize])
        return torch.frombuffer(aligned, dtype=dtype).view(shape)
    return torch.frombuffer(file, dtype=dtype, count=count, offset=offset).view(shape)


def read_file(path: Path) -> Checkpoint:
    with reading(path):
        file = map_file(path)
        entries = _native.index_checkpoint(file)
        metadata = parse_json(file[8 : 8 + int.from_bytes(file[:8], "little")]).get(_METADATA)
    tensors = {name: _view(file, dtype, shape, offset) for (name, dtype, shape), offset in entries}
    return Checkpoint(tensors, metadata if isinstance(metadata, dict) else {})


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


def _find_in(folder: Path) -> Path:
    def find(pattern: str) -> list[Path]:
        # macOS leaves a hidden twin beside each file that it copies.
        return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))

    shards = find("*-*-of-*.safetensors")
    found = find("*.safetensors.index*.json")
    found += [path for path in find("*.safetensors") if path not in shards]
    if shards and not found:
        raise Error(f"it has shards such as {shards[0].name}, but their index is missing")
    # Reading one of these says what it is, and how to convert it.
    found = found or [path for path in find("*") if path.suffix in _PICKLES][:1]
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


def encode(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> Tensor:
    """The bytes of a file."""
    if _METADATA in tensors:
        raise Error(f"a safetensors file cannot hold a weight called '{_METADATA}'; rename it")
    # The widest types go first, which aligns every tensor.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].element_size())
    header: dict[str, object] = {_METADATA: dict(metadata)}
    end = 0
    for name, tensor in ordered:
        begin, end = end, end + tensor.nbytes
        dtype = DTYPE_NAMES[tensor.dtype].upper()
        header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    text += b" " * (-(8 + len(text)) % 64)
    start = torch.frombuffer(bytearray(len(text).to_bytes(8, "little") + text), dtype=torch.uint8)
    return torch.cat([start, *(as_bytes(tensor) for _, tensor in ordered)])
