"""A program on disk: the bundle, and beside it the weights, whose metadata says how to call it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from suffuse import _native, checkpoints, structure
from suffuse.convention import Convention
from suffuse.errors import Error
from suffuse.files import check_file, reading
from suffuse.tensors import TensorType
from suffuse.weight_views import View
from suffuse.weights import Weights

_KEY = "suffuse"
_VERSION = 1


@dataclass(frozen=True)
class Saved:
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


def write(path: Path, bundle: bytes, convention: Convention, weights: Weights) -> None:
    beside = find_weights(path)
    _native.check_ending(path, ".sfb")
    if not _is_replaceable(beside):
        raise Error(
            f"saving '{path}' would replace '{beside}', which Suffuse did not write; "
            "choose another name, or remove that file"
        )
    note = {
        "version": _VERSION,
        "convention": convention.encode(),
        "keys": weights.keys,
        "views": {name: asdict(view) for name, view in weights.views.items()},
    }
    # Loaders of the Hugging Face libraries ask for the format.
    metadata = {"format": "pt", _KEY: json.dumps(note)}
    values = {name: checkpoints.load(value) for name, value in weights.values.items()}
    _native.write_files({path: bundle, beside: checkpoints.encode(values, metadata)})


def _read_note(text: str) -> tuple[Convention, dict[str, list[str]], dict[str, View]]:
    try:
        note = json.loads(text)
        if note["version"] != _VERSION:
            raise Error(f"it has format {note['version']}, and this package reads {_VERSION}")
        keys = {name: list(map(str, keys)) for name, keys in note["keys"].items()}
        views = {name: View.decode(view) for name, view in note.get("views", {}).items()}
        return Convention.decode(note["convention"]), keys, views
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Error("its record of how to call the program is damaged") from None


def _fits(convention: Convention, inputs: dict[str, TensorType], outputs: int) -> bool:
    """Whether a convention can be that of a bundle with these ports."""
    slots = [s for node in convention.arguments.values() for s in structure.find_slots(node)]
    shapes = [(s.port, (*s.type.shape, *[2] * s.type.dtype.is_complex)) for s in slots]
    results = [slot.port for slot in structure.find_slots(convention.result)]
    return all((name, type_.shape) in shapes for name, type_ in inputs.items()) and all(
        port is None or port in range(outputs) for port in results
    )


def _by_name(ports: Sequence[tuple[str, str, list[int]]]) -> dict[str, TensorType]:
    return {name: TensorType.of_port(dtype, shape) for name, dtype, shape in ports}


def read(path: Path, needs_weights: bool) -> Saved:
    with reading(path):
        check_file(path)
        bundle = _native.read_bundle(path)
        input_ports, output_ports, weight_ports, report, explanation = _native.describe_bundle(
            bundle
        )
    inputs, types = _by_name(input_ports), _by_name(weight_ports)
    outputs = [TensorType.of_port(dtype, shape) for _, dtype, shape in output_ports]

    beside = find_weights(path)
    is_wanted = (needs_weights and types) or beside.exists()
    stored = checkpoints.read_file(beside) if is_wanted else checkpoints.Checkpoint({})
    is_ours = _KEY in stored.metadata
    with reading(beside):
        convention = Convention.of_ports(inputs, outputs)
        keys: dict[str, list[str]] = {}
        views: dict[str, View] = {}
        if is_ours:
            convention, keys, views = _read_note(stored.metadata[_KEY])
        if not _fits(convention, inputs, len(outputs)):
            raise Error(f"it was saved with another program than {path}")
        weights = Weights(types, {}, {name: keys.get(name, [name]) for name in types}, views)
        if is_ours or needs_weights:
            weights = weights.update(stored.tensors, may_leave_gaps=is_ours)
    return Saved(bundle, report, explanation, convention, weights)
