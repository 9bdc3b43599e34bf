"""A compiled program, as the user holds it."""

import json
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor

from suffuse import _native, checkpoints, saving, structure
from suffuse.checks import check_integer, check_path, check_threads, check_word
from suffuse.convention import Convention
from suffuse.errors import Error
from suffuse.tensors import DTYPES, as_bytes, describe
from suffuse.weights import Weights

PathLike: TypeAlias = str | os.PathLike[str]

# torch.export and LLVM both keep global state.
COMPILER_TURN = threading.RLock()


@dataclass(frozen=True)
class Source:
    text: str
    target: str


def _find_device(inputs: Mapping[str, Tensor]) -> torch.device:
    """Where results go. As in PyTorch, CPU tensors may accompany those of one other device."""
    elsewhere = {t.device: name for name, t in inputs.items() if t.device.type != "cpu"}
    if len(elsewhere) > 1:
        (first, name), (second, other), *_ = elsewhere.items()
        raise Error(f"argument '{other}': expected it on {first} with '{name}', given {second}")
    return next(iter(elsewhere), torch.device("cpu"))


class Program:
    """What `suffuse.compile` and `suffuse.load` return. Calls from several threads take turns."""

    def __init__(
        self,
        bundle: bytes,
        report: str,
        convention: Convention,
        weights: Weights,
        threads: int | None,
        source: Source | None = None,
    ) -> None:
        self._bundle = bundle
        self._report = report
        self._convention = convention
        self._weights = weights
        self._threads = threads
        self._source = source
        self._turn = threading.Lock()
        # Started on first use, so that compiling needs no weights, no arena and no GPU.
        self._runtime: _native.Runtime | None = None
        self._prepared: Weights | None = None

    def __call__(self, /, *args: Any, seed: int = 0, **kwargs: Any) -> Any:
        """Takes whole tensors as the module does, and returns what the module returns.

        `seed` decides all noise. A sampling loop whose length is left open also takes `steps`.
        """
        seed = check_integer("seed", seed, 0, 2**64 - 1)
        steps = None
        if "steps" in kwargs and "steps" not in self._convention.arguments:
            steps = check_integer("steps", kwargs.pop("steps"), 1, 1_000_000)
        inputs = self._convention.bind(args, kwargs)
        device = _find_device(inputs)
        with self._turn:
            runtime = self._start()
            outputs = [
                torch.empty(shape, dtype=DTYPES[dtype], device="cpu")
                for _, dtype, shape in runtime.outputs
            ]
            runtime.run(
                [as_bytes(inputs[name]) for name in runtime.inputs],
                [as_bytes(output) for output in outputs],
                seed,
                steps,
                handles_signals=threading.current_thread() is threading.main_thread(),
            )

        def get_result(slot: structure.Slot) -> Tensor:
            if not isinstance(slot.port, int):
                return torch.empty(slot.type.shape, dtype=slot.type.dtype, device=device)
            output = outputs[slot.port]
            output = torch.view_as_complex(output) if slot.type.dtype.is_complex else output
            return output.to(device, slot.type.dtype)

        return structure.build(self._convention.result, get_result)

    def report(self) -> dict[str, Any]:
        """What one call costs: bytes sent, flops, collectives, kernels and peak bytes."""
        report: dict[str, Any] = json.loads(self._report)
        return report

    def ir(self, phase: str | None = None) -> str:
        """The IR after a phase such as "infer" or "fuse", or else as it was imported."""
        if self._source is None:
            raise Error("a loaded program has no IR; compile the module to see it")
        if phase is None:
            return self._source.text
        with COMPILER_TURN:
            text, target = self._source.text, self._source.target
            return _native.print_after(text, check_word("phase", phase), target)

    def update_weights(
        self,
        state_dict: Mapping[str, Tensor] | PathLike,
        *,
        buffers: Mapping[str, Tensor] | None = None,
    ) -> None:
        """Replaces the weights, and compiles nothing. A refusal leaves the old ones in place.

        Takes a state dict, a safetensors file, the index of a sharded checkpoint, or the folder of
        either. Non-persistent buffers keep their values, unless `buffers` has new ones.
        """
        if not isinstance(buffers, Mapping | None):
            raise Error(f"buffers: expected a dict of tensors, given {describe(buffers)}")
        lent = dict(buffers or {})
        mapped = {}
        if isinstance(state_dict, Mapping):
            lent = {**state_dict, **lent}
        elif isinstance(state_dict, str | os.PathLike):
            mapped = checkpoints.read(check_path("state_dict", state_dict)).tensors
        else:
            raise Error(f"state_dict: expected a dict or a path, given {describe(state_dict)}")
        with self._turn:
            self._weights = self._weights.update(lent, mapped)
            if self._runtime is not None:
                self._start()

    def save(self, path: PathLike) -> None:
        """Writes the bundle, and its weights beside it as .safetensors: both whole, or neither."""
        saving.write(check_path("path", path), self._bundle, self._convention, self._weights)

    def __reduce__(self) -> Any:
        raise Error("a program cannot be pickled or copied; use save and load")

    def _start(self, file: Path | None = None) -> _native.Runtime:
        """The runtime, with the current weights. `file` holds all of them, if it is given."""
        self._weights.check_complete()
        if self._runtime is None or self._runtime.is_forked:
            self._prepared = None
            self._runtime = _native.Runtime(self._bundle, self._threads)
        if self._prepared is not self._weights and self._weights.types:
            self._prepared = None
            if file is None:
                with checkpoints.write_in_memory(self._weights.values, {}) as written:
                    self._runtime.load_weights(written)
                    # The runtime maps this file, so sharing it saves a copy of the weights.
                    mapped = checkpoints.read_file(written).tensors
                self._weights = self._weights.update({}, mapped)
            else:
                self._runtime.load_weights(file)
            self._prepared = self._weights
        return self._runtime


def load(
    path: PathLike,
    weights: Mapping[str, Tensor] | PathLike | None = None,
    *,
    threads: int | None = None,
) -> Program:
    """Loads what `Program.save` or suffuse-compile wrote, and readies it if it has its weights.

    `weights` is as for `update_weights`; by default they are in the .safetensors file beside the
    bundle. A bundle holds native code: load only those that you would trust as an executable.
    """
    path = check_path("path", path)
    saved = saving.read(path, needs_weights=weights is None)
    program = Program(
        saved.bundle, saved.report, saved.convention, saved.weights, check_threads(threads)
    )
    if weights is not None:
        program.update_weights(weights)
        program._start()
    elif len(saved.weights.values) == len(saved.weights.types):
        program._start(saving.find_weights(path))
    return program
