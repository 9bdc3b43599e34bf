"""A program on disk: the bundle, which says how to call it, and beside it the weights."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from suffuse import _runtime
from suffuse._runtime import StoredTensor
from suffuse.calling import structure
from suffuse.calling.convention import Convention
from suffuse.errors import Error
from suffuse.support.files import check_file, reading
from suffuse.support.tensors import TensorType, as_bytes
from suffuse.weights import checkpoints
from suffuse.weights.copies import name_parts
from suffuse.weights.quantized import list_quantized, name_scales
from suffuse.weights.values import Weights
from suffuse.weights.views import View

_KEY = "suffuse"
_VERSION = 1


class Saved(NamedTuple):
    bundle: bytes
    report: str
    explanation: str
    convention: Convention
    weights: Weights


def find_weights(bundle: Path) -> Path:
    if not bundle.name or bundle.suffix == ".safetensors":
        raise Error(f"path: expected a name such as 'model.sfb', given '{bundle}'")
    # In a name such as sd_v1.4, what follows the dot tells two models apart.
    stem = bundle.stem if bundle.suffix == ".sfb" else bundle.name
    return bundle.with_name(f"{stem}.safetensors")


def _is_replaceable(weights: Path) -> bool:
    """A checkpoint may hold more than the program does, and in wider types."""
    try:
        return _KEY in checkpoints.read_file(weights).metadata
    except Error:
        with reading(weights):
            return not weights.is_file()


def _list_parts(weights: Weights, name: str) -> dict[str, Tensor | StoredTensor]:
    value = weights.values[name]
    if isinstance(value, StoredTensor) and name in weights.quantized:
        stored = checkpoints.load(value)
        value = weights.quantized[name].apply(stored) if stored.itemsize > 1 else stored
    return name_parts(name, value)


def write(path: Path, bundle: bytes, convention: Convention, weights: Weights) -> None:
    beside = find_weights(path)
    _runtime.check_ending(path, ".sfb")
    if not _is_replaceable(beside):
        raise Error(
            f"saving '{path}' would replace '{beside}', which Suffuse did not write; "
            "choose another name, or remove that file"
        )
    record = {
        "convention": convention.encode(),
        "keys": weights.keys,
        "views": {name: asdict(view) for name, view in weights.views.items()},
    }
    inputs = convention.controls.list_inputs()
    defaults = {name: as_bytes(x).numpy().tobytes() for name, x in inputs.items()}
    bundle = _runtime.set_calling_convention(bundle, json.dumps(record), defaults)
    note = {"version": _VERSION, **_identify(bundle, _runtime.describe_bundle(bundle)[1:4])}
    # Loaders of the Hugging Face libraries ask for the format.
    metadata = {"format": "pt", _KEY: json.dumps(note)}
    values = {
        key: checkpoints.load(x)
        for name in weights.values
        for key, x in _list_parts(weights, name).items()
    }
    with checkpoints.encoding(values, metadata, beside) as encoded:
        _runtime.write_files({path: bundle, beside: encoded})


def _identify(bundle: bytes, ports: object) -> dict[str, str]:
    parts = {"bundle": bundle, "ports": json.dumps(ports).encode()}
    return {name: hashlib.sha256(data).hexdigest() for name, data in parts.items()}


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Error("its record of how to call the program is damaged") from None


class _Record(NamedTuple):
    convention: Convention
    keys: dict[str, list[str]]
    views: dict[str, View]

    @staticmethod
    def decode(data: Any) -> "_Record":
        keys = {name: list(map(str, keys)) for name, keys in data["keys"].items()}
        views = {name: View.decode(view) for name, view in data.get("views", {}).items()}
        return _Record(Convention.decode(data["convention"]), keys, views)


def _fits(convention: Convention, inputs: dict[str, TensorType], outputs: int) -> bool:
    """Whether a convention can be that of a bundle with these ports."""
    slots = [s for node in convention.arguments.values() for s in structure.find_slots(node)]
    shapes = [(s.port, (*s.type.shape, *[2] * s.type.dtype.is_complex)) for s in slots]
    with _decoding():
        shapes += [(name, (*x.shape,)) for name, x in convention.controls.list_inputs().items()]
    results = [slot.port for slot in structure.find_slots(convention.result)]
    return all((name, type_.shape) in shapes for name, type_ in inputs.items()) and all(
        port is None or port in range(outputs) for port in results
    )


def _by_name(ports: Sequence[tuple[str, str, list[int]]]) -> dict[str, TensorType]:
    return {name: TensorType.of_port(dtype, shape) for name, dtype, shape in ports}


def read(path: Path, needs_weights: bool) -> Saved:
    with reading(path):
        check_file(path)
        bundle = _runtime.read_bundle(path)
        target, *ports, report, explanation, text = _runtime.describe_bundle(bundle)
        inputs, types = _by_name(ports[0]), _by_name(ports[2])
        quantized = list_quantized(json.loads(report))
        for name in quantized:
            del types[name_scales(name)]
            types[name] = TensorType(torch.float32, types[name].shape)
        outputs = [TensorType.of_port(dtype, shape) for _, dtype, shape in ports[1]]
        record = _Record(Convention.of_ports(inputs, outputs), {}, {})
        with _decoding():
            record = _Record.decode(json.loads(text)) if text else record

    def describe(record: _Record) -> Weights:
        keys = {name: record.keys.get(name, [name]) for name in types}
        return Weights(types, {}, keys, record.views, target, quantized)

    beside, weights = find_weights(path), describe(record)
    # Only the file that was saved with the bundle has these.
    has_constants = any(not weights.keys[name] and name not in weights.views for name in types)
    is_wanted = (needs_weights and types) or (beside.exists() and (has_constants or not text))
    stored = checkpoints.read_file(beside) if is_wanted else checkpoints.Checkpoint({})
    is_ours, is_paired = _KEY in stored.metadata, True
    with reading(beside):
        if is_ours:
            with _decoding():
                note, own = json.loads(stored.metadata[_KEY]), _identify(bundle, ports)
                if (version := note["version"]) != _VERSION:
                    raise Error(f"it has format {version}, and this package reads {_VERSION}")
                # The first release kept the record here.
                if "convention" in note:
                    record = _Record.decode(note)
                    weights = describe(record)
                else:
                    key = "bundle" if has_constants else "ports"
                    is_paired = note[key] == own[key]
        if not is_paired or not _fits(record.convention, inputs, len(outputs)):
            raise Error(f"it was saved with another program than {path}")
        if is_ours or needs_weights:
            weights = weights.update(stored.tensors, may_leave_gaps=is_ours)
    return Saved(bundle, report, explanation, record.convention, weights)
