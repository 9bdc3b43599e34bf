"""Hands the tensors of one call to the runtime, by DLPack."""

import hashlib
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from suffuse import _runtime, job
from suffuse.calling.controls import Controls
from suffuse.calling.progress import Progress, reporting
from suffuse.calling.seeds import Generators, Seed
from suffuse.calling.shards import HOLDINGS, Holding
from suffuse.support.meta import has_values
from suffuse.support.tensors import DTYPES, as_bytes

_NOTHING = torch.empty(0, device="cpu")


def _export(tensor: Tensor) -> object:
    # A stream of -1 leaves the ordering to the consumer. The CPU takes no stream.
    return as_bytes(tensor).__dlpack__(stream=-1 if tensor.device.type == "cuda" else None)


@dataclass(frozen=True)
class Settings:
    """What `Program.using` was given."""

    # For each input of the bundle but the controls, which all processes have whole.
    inputs: Mapping[object, Holding]
    outputs: Holding = "whole"
    timeout: float | None = None
    trace: Path | None = None
    checks_finite: bool = False


@dataclass(frozen=True)
class Call:
    # Those that only rank 0 holds may be missing elsewhere, and are ignored there.
    inputs: Mapping[str, Tensor]
    ignored: set[object]
    device: torch.device
    seed: Seed | None
    generator: Generators | None
    steps: int | None
    progress: Progress
    settings: Settings
    controls: Controls = field(default_factory=Controls)

    def find_digest(self, bundle: bytes) -> str | None:
        """Equal in all processes that make this call. None if they are not given it whole."""
        holdings, tensors = self.settings.inputs, self.inputs.values()
        if "shard" in holdings.values() or len(tensors) < len(holdings):
            return None
        if not all(map(has_values, tensors)):
            return None
        generators = self.generator if isinstance(self.generator, list) else [self.generator]
        seed = [each.initial_seed() if each else self.seed for each in generators]
        digest = hashlib.sha256(repr((seed, self.steps, self.controls)).encode() + bundle)
        for name in sorted(self.inputs):
            digest.update(as_bytes(self.inputs[name]).cpu().numpy().data)
        return digest.hexdigest()


def call(
    runtime: _runtime.Program,
    given: Call,
    seed: Seed,
    output_shapes: Sequence[Sequence[int]],
    saved: _runtime.Saved | None = None,
) -> tuple[list[Tensor], bytes, _runtime.Saved | None]:
    """Returns the runtime's outputs, the trace and what is saved. With `saved` it runs backward.

    The outputs are on the call's device if the ranks can reach it, or else on the CPU.
    """
    settings, device = given.settings, given.device
    names = [port[0] for port in (runtime.cotangents if saved else runtime.inputs)]
    ports = runtime.gradients if saved else runtime.outputs
    inputs = {**given.inputs, **given.controls.list_inputs(seed)}
    tensors = [_NOTHING if name in given.ignored else inputs[name] for name in names]
    with ExitStack() as stack:
        if device.type == runtime.target == "cuda":
            # PyTorch exports only tensors of its current device.
            stack.enter_context(torch.cuda.device(device))
            # Outputs need the order too: their memory may still serve earlier work on this stream.
            stream = torch.cuda.current_stream(device).cuda_stream
        else:
            tensors, device, stream = [t.cpu() for t in tensors], torch.device("cpu"), 0
        outputs = [
            torch.empty(shape, dtype=DTYPES[dtype], device=device)
            for (_, dtype, _), shape in zip(ports, output_shapes, strict=True)
        ]
        holdings = [HOLDINGS.index(settings.inputs.get(name, "whole")) for name in names]
        trace, kept = runtime.run(
            [(_export(t), holding) for t, holding in zip(tensors, holdings, strict=True)],
            [(_export(output), HOLDINGS.index(settings.outputs)) for output in outputs],
            stream,
            seed[0] if isinstance(seed, list) else seed,
            given.steps,
            timeout=job.check_timeout(settings.timeout),
            traces=settings.trace is not None,
            checks_finite=settings.checks_finite,
            handles_signals=threading.current_thread() is threading.main_thread(),
            progress=stack.enter_context(reporting(given.progress)),
            saved=saved,
        )
    return outputs, trace, kept
