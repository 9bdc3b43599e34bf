"""Hands the tensors of one call to the runtime, by DLPack."""

import hashlib
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from suffuse import _runtime
from suffuse.calling.controls import Controls
from suffuse.calling.progress import Previewer, Progress, reporting
from suffuse.calling.seeds import Generators, Seed
from suffuse.calling.shards import HOLDINGS, Holding
from suffuse.distributed.jobs import check_timeout
from suffuse.importer import Backward
from suffuse.support.meta import has_values
from suffuse.support.tensors import DTYPES, as_bytes, is_dtensor

# What the user has called: a program, or what `parallelize` was given.
Kind: TypeAlias = Literal["program", "module", "pipeline"]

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
    # False once the user has said whose inputs count.
    compares_inputs: bool = True
    kind: Kind = "program"


class StateChoice(NamedTuple):
    """Which of a program's states a call goes on from."""

    number: int = 0
    resets: bool = False


class Returned(NamedTuple):
    outputs: list[Tensor]
    trace: bytes
    saved: _runtime.Saved | None
    skipped_steps: list[int]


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
    # For each output, where they are not all as the settings say.
    outputs: Sequence[Holding] = ()
    caller: threading.Thread = field(default_factory=threading.current_thread)

    def list_holdings(self, count: int) -> Sequence[Holding]:
        """Of its `count` outputs."""
        return self.outputs or [self.settings.outputs] * count

    def has_shards(self) -> bool:
        return "shard" in (*self.settings.inputs.values(), *self.list_holdings(1))

    def reverse(self, ports: Backward, cotangents: Mapping[str, Tensor], is_root: bool) -> "Call":
        """Its backward pass. The gradient of a shard is a shard, and any other is whole."""
        outputs = self.list_holdings(max(ports.results) + 1)
        held: list[Holding] = ["shard" if outputs[i] == "shard" else "root" for i in ports.results]
        # The flags of several results. With shards, rank 0 cannot speak for the others.
        held.append("whole" if "shard" in held else "root")
        holdings: dict[object, Holding] = dict(zip(cotangents, held, strict=False))
        inputs = [self.settings.inputs.get(name) for name in ports.wanted.inputs]
        inputs += [None] * len(ports.wanted.weights)
        return replace(
            self,
            inputs=cotangents,
            ignored={name for name, each in holdings.items() if each == "root" and not is_root},
            settings=replace(self.settings, inputs=holdings, trace=None),
            outputs=["shard" if each == "shard" else "whole" for each in inputs],
        )

    def find_digest(self, bundle: bytes) -> str | None:
        """Equal in all processes that make this call. None if they are not given it whole."""
        holdings, tensors = self.settings.inputs, self.inputs.values()
        if "shard" in holdings.values() or len(tensors) < len(holdings):
            return None
        if not all(map(has_values, tensors)) or any(map(is_dtensor, tensors)):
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
    state: StateChoice = StateChoice(),  # noqa: B008  It is immutable.
) -> Returned:
    """With `saved` it runs backward.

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
        rest = runtime.run(
            [(_export(t), holding) for t, holding in zip(tensors, holdings, strict=True)],
            [
                (_export(t), HOLDINGS.index(holding))
                for t, holding in zip(outputs, given.list_holdings(len(outputs)), strict=True)
            ],
            stream,
            seed[0] if isinstance(seed, list) else seed,
            given.steps,
            timeout=check_timeout(settings.timeout),
            traces=settings.trace is not None,
            checks_finite=settings.checks_finite,
            handles_signals=threading.current_thread() is threading.main_thread(),
            progress=stack.enter_context(reporting(given.progress)),
            preview=given.progress.show if isinstance(given.progress, Previewer) else None,
            saved=saved,
            state=state.number,
            resets_state=state.resets,
        )
    return Returned(outputs, *rest)
