"""A compiled program, as the user holds it."""

import json
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor

from suffuse import _native, calling, checkpoints, saving, structure
from suffuse.checks import check_devices, check_integer, check_path, check_threads, check_word
from suffuse.convention import Convention
from suffuse.errors import Error
from suffuse.options import Options
from suffuse.tensors import DTYPE_NAMES, as_bytes, describe
from suffuse.weights import Weights

PathLike: TypeAlias = str | os.PathLike[str]

# torch.export and LLVM both keep global state.
COMPILER_TURN = threading.RLock()


@dataclass(frozen=True)
class Source:
    text: str
    options: Options


@dataclass(frozen=True)
class Resources:
    """What the ranks run on. Without threads or devices, the runtime chooses."""

    threads: int | None
    devices: list[int]


class Program:
    """What `suffuse.compile` and `suffuse.load` return. Calls from several threads take turns."""

    def __init__(
        self,
        bundle: bytes,
        report: str,
        explanation: str,
        convention: Convention,
        weights: Weights,
        resources: Resources,
        source: Source | None = None,
    ) -> None:
        self._bundle = bundle
        self._report = report
        self._explanation = explanation
        self._convention = convention
        self._weights = weights
        self._resources = resources
        self._source = source
        self._turn = threading.Lock()
        # Started on first use, so that compiling needs no weights, no arena and no GPU.
        self._runtime: _native.Runtime | None = None
        self._prepared: Weights | None = None

    def __call__(self, /, *args: Any, seed: int = 0, **kwargs: Any) -> Any:
        """Takes whole tensors as the module does, and returns what the module returns.

        `seed` decides all noise. A sampling loop whose length is left open also takes `steps`.
        `progress` is True for a bar, or a function of the steps done and of all steps, which
        cancels the call by returning False.
        """
        seed = check_integer("seed", seed, 0, 2**64 - 1)
        steps = None
        if "steps" in kwargs and "steps" not in self._convention.arguments:
            steps = check_integer("steps", kwargs.pop("steps"), 1, 1_000_000)
        is_ours = "progress" not in self._convention.arguments
        progress = kwargs.pop("progress", False) if is_ours else False
        inputs = self._convention.bind(args, kwargs)
        device = calling.find_device(inputs)
        with self._turn:
            outputs = calling.call(self._start(), inputs, device, seed, steps, progress)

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

    def explain(self) -> str:
        """A table of the collectives, and which rank holds which part of each input and output."""
        return self._explanation

    def ir(self, phase: str | None = None) -> str:
        """The IR after a phase such as "infer" or "fuse", or else as it was imported."""
        if self._source is None:
            raise Error("a loaded program has no IR; compile the module to see it")
        if phase is None:
            return self._source.text
        with COMPILER_TURN:
            text, options = self._source.text, self._source.options
            return _native.print_after(text, check_word("phase", phase), options)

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

    def _start(self) -> _native.Runtime:
        """The runtime, with the current weights."""
        self._weights.check_complete()
        if self._runtime is None or self._runtime.is_forked:
            self._prepared = None
            resources = self._resources
            self._runtime = _native.Runtime(self._bundle, resources.threads, resources.devices)
        if self._prepared is not self._weights and self._weights.types:
            self._prepared = None
            self._runtime.set_weights(
                [
                    ((name, DTYPE_NAMES[value.dtype], list(value.shape)), as_bytes(value))
                    for name, value in self._weights.values.items()
                ]
            )
            self._prepared = self._weights
        return self._runtime


def load(
    path: PathLike,
    weights: Mapping[str, Tensor] | PathLike | None = None,
    *,
    threads: int | None = None,
    devices: Sequence[int] | None = None,
) -> Program:
    """Loads what `Program.save` or suffuse-compile wrote, and readies it if it has its weights.

    `weights` is as for `update_weights`; by default they are in the .safetensors file beside the
    bundle. A bundle holds native code: load only those that you would trust as an executable.
    """
    path = check_path("path", path)
    resources = Resources(check_threads(threads), check_devices(devices))
    saved = saving.read(path, needs_weights=weights is None)
    program = Program(
        saved.bundle, saved.report, saved.explanation, saved.convention, saved.weights, resources
    )
    if weights is not None:
        program.update_weights(weights)
    if weights is not None or len(saved.weights.values) == len(saved.weights.types):
        program._start()
    return program
