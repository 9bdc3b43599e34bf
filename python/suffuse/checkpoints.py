"""Reads and writes safetensors checkpoints."""

import json
import math
import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from suffuse import _native
from suffuse.errors import Error
from suffuse.tensors import DTYPE_NAMES, DTYPES, as_bytes


@dataclass(frozen=True)
class Unreadable:
    """A tensor of a type that no program has, which matters only if it is needed."""

    dtype: str


@dataclass(frozen=True)
class Checkpoint:
    # Views of the mapped files, so nothing is read before it is used.
    tensors: dict[str, Tensor | Unreadable]
    metadata: dict[str, str] = field(default_factory=dict)


@contextmanager
def blame(path: Path) -> Iterator[None]:
    """Says in a failure which file it was about."""
    try:
        yield
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from None
    except Error as error:
        raise Error(f"{path}: {error}") from None


def map_file(path: Path) -> mmap.mmap:
    if path.exists() and not (path.is_file() and path.stat().st_size):
        raise Error("it is empty, or not a file")
    with path.open("rb") as file:
        # Private and writable, as PyTorch has no read-only tensors.
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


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
    with blame(path):
        file = map_file(path)
        entries = _native.index_checkpoint(file)
    tensors = {name: _view(file, dtype, shape, offset) for (name, dtype, shape), offset in entries}
    metadata = json.loads(file[8 : 8 + int.from_bytes(file[:8], "little")]).get("__metadata__")
    return Checkpoint(tensors, metadata if isinstance(metadata, dict) else {})


def _read_shards(index: Path) -> Checkpoint:
    with blame(index):
        try:
            shards = dict(json.loads(map_file(index)[:])["weight_map"])
            files = {shard: index.with_name(shard) for shard in shards.values()}
        except (ValueError, KeyError, TypeError, RecursionError):
            raise Error("expected JSON whose 'weight_map' names files beside it") from None
    contents = {shard: read_file(path).tensors for shard, path in files.items()}
    for name, shard in shards.items():
        if name not in contents[shard]:
            raise Error(f"{index}: '{name}' is not in {shard}, where the index puts it")
    return Checkpoint({name: contents[shard][name] for name, shard in shards.items()})


def _find_in(folder: Path) -> Path:
    found = sorted(folder.glob("*.safetensors.index*.json"))
    found += sorted(set(folder.glob("*.safetensors")) - set(folder.glob("*-*-of-*.safetensors")))
    if len(found) != 1:
        raise Error(
            "expected a folder with one safetensors file or one index, "
            f"given one with {[path.name for path in found] or 'none'}"
        )
    return found[0]


def read(path: Path) -> Checkpoint:
    """Takes a file, the index of a sharded checkpoint, or a folder that holds either."""
    with blame(path):
        file = _find_in(path) if path.is_dir() else path
    return _read_shards(file) if file.suffix == ".json" else read_file(file)


@contextmanager
def write_in_memory(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> Iterator[Path]:
    """Yields the path of a file that lasts for as long as something maps it."""
    # The widest types go first, which aligns every tensor.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].element_size())
    header: dict[str, object] = {"__metadata__": dict(metadata)}
    end = 0
    for name, tensor in ordered:
        begin, end = end, end + tensor.nbytes
        dtype = DTYPE_NAMES[tensor.dtype].upper()
        header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    text += b" " * (-(8 + len(text)) % 64)
    with os.fdopen(os.memfd_create("suffuse-weights"), "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, tensor in ordered:
            file.write(as_bytes(tensor).numpy().data)
        file.flush()
        yield Path(f"/proc/self/fd/{file.fileno()}")
