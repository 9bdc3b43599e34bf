"""Hands the tensors of one call to the runtime, by DLPack."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack

import torch
from torch import Tensor

from suffuse import _native
from suffuse.errors import Error
from suffuse.progress import Progress, reporting
from suffuse.tensors import DTYPES, as_bytes


def find_device(inputs: Mapping[str, Tensor]) -> torch.device:
    """Where results go. As in PyTorch, CPU tensors may accompany those of one other device."""
    elsewhere = {t.device: name for name, t in inputs.items() if t.device.type != "cpu"}
    if len(elsewhere) > 1:
        (first, name), (second, other), *_ = elsewhere.items()
        raise Error(f"argument '{other}': expected it on {first} with '{name}', given {second}")
    return next(iter(elsewhere), torch.device("cpu"))


def _export(tensor: Tensor) -> object:
    # A stream of -1 leaves the ordering to the consumer. The CPU takes no stream.
    return as_bytes(tensor).__dlpack__(stream=-1 if tensor.device.type == "cuda" else None)


def call(
    runtime: _native.Runtime,
    inputs: Mapping[str, Tensor],
    device: torch.device,
    seed: int,
    steps: int | None,
    progress: Progress,
) -> list[Tensor]:
    """Returns the runtime's outputs: on `device` if the ranks can reach it, or else on the CPU."""
    tensors = [inputs[name] for name in runtime.inputs]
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
            for _, dtype, shape in runtime.outputs
        ]
        runtime.run(
            [_export(tensor) for tensor in tensors],
            [_export(output) for output in outputs],
            stream,
            seed,
            steps,
            handles_signals=threading.current_thread() is threading.main_thread(),
            progress=stack.enter_context(reporting(progress)),
        )
    return outputs
