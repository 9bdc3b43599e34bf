"""Checks a trial against PyTorch in float64, and times it beside PyTorch."""

import copy
import functools
import json
import os
import statistics
from pathlib import Path
from unittest import mock

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import suffuse
from models import FlowLoop

PACK = Path(__file__).resolve().parent
SETTINGS = json.loads((PACK / "pack.json").read_text())
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WARM_UP_CALLS, TIMED_CALLS = 3, 10
ATTENTION = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


class WrongError(Exception):
    pass


def choose_target():
    gpus = range(torch.cuda.device_count())
    oldest = min((10 * a + b for a, b in map(torch.cuda.get_device_capability, gpus)), default=0)
    choices = SETTINGS["architectures"]
    return f"sm_{max((choice for choice in choices if choice <= oldest), default=min(choices))}"


def load(case, trial, module, ranks=1, target=None):
    bundle = PACK / "bundles" / f"{case}-{trial.name}-{ranks}-{target or choose_target()}.sfb"
    with mock.patch.dict(os.environ, trial.environment):
        return suffuse.load(bundle, module.state_dict())


def run_eagerly(trial, module, inputs):
    is_tf32 = trial.options.get("precision") == "tf32"
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = is_tf32
    with sdpa_kernel(ATTENTION, set_priority=True):
        return module(*inputs)


def list_tensors(results):
    return results if isinstance(results, tuple) else (results,)


def measure_errors(results, references):
    """For each result, its largest error as a share of its largest value."""
    return [
        float((got.double() - want).abs().max() / want.abs().max())
        for got, want in zip(list_tensors(results), list_tensors(references), strict=True)
    ]


def prepare_checks(case, trial):
    """Gives a function that checks the trial on some number of ranks."""
    module, inputs = trial.build(DEVICE)
    references = copy.deepcopy(module).double()(*(x.double() for x in inputs))
    theirs = measure_errors(run_eagerly(trial, module, inputs), references)
    # TF32 has the digits of f16.
    rounding = torch.finfo(torch.float16 if "precision" in trial.options else trial.dtype).eps

    def check(ranks):
        program = load(case, trial, module, ranks)
        # The first call runs directly, the second is captured, and the third is replayed.
        first, *later = (list_tensors(program(*inputs)) for _ in range(3))
        ours = measure_errors(first, references)
        for index, (error, eager) in enumerate(zip(ours, theirs, strict=True)):
            if not error <= 2 * eager + max(rounding, 1e-5):
                raise WrongError(
                    f"result {index} is off by {error:.1e}, and eager's by {eager:.1e}"
                )
        if not all(all(map(torch.equal, first, results)) for results in later):
            raise WrongError("a later call gave other bits")
        # The kernels' own entry has a probe to itself.
        choices = [choice for choice in program.choices() if choice["subject"] != "kernels"]
        for choice in choices:
            if choice["problem"]:
                raise WrongError(f"{choice['subject']} fell back: {choice['problem']}")
        return {
            "summary": f"within {max(ours):.1e}; eager within {max(theirs):.1e}",
            "errors": ours,
            "eager_errors": theirs,
            "choices": choices,
        }

    return check


def time_calls(call):
    """The median seconds of a call. Calls are queued together, which hides Python's share."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(WARM_UP_CALLS + TIMED_CALLS)]
    for event in events:
        call()
        event.record()
    events[-1].synchronize()
    timed = range(WARM_UP_CALLS, len(events))
    return statistics.median(events[i - 1].elapsed_time(events[i]) for i in timed) / 1e3


@functools.cache
def measure_copy_bandwidth():
    """Bytes read and written in a second."""
    source, target = torch.randn(2, 2**28, device=DEVICE)
    return 2 * source.nbytes / time_calls(lambda: target.copy_(source))


def compile_peer(module):
    # Users compile the network, and keep the loop in Python.
    if isinstance(module, FlowLoop):
        return FlowLoop(torch.compile(module.network, dynamic=False))
    return torch.compile(module, dynamic=False)


def prepare_timings(case, trial):
    """Gives a function for each contender. Ours comes first, for the others' ratios."""
    module, inputs = trial.build(DEVICE)
    program = load(case, trial, module)
    ours = time_calls(lambda: program(*inputs))

    def describe_ours():
        report = program.report()
        figures = {"summary": f"{ours * 1e3:.3f} ms", "seconds": ours}
        if not report["products"]:
            share = report["kernel_bytes"][0] / ours / measure_copy_bandwidth()
            figures["summary"] += f", {share:.0%} of a copy's bandwidth"
            figures["share_of_copy"] = share
        return figures

    def time_peer(make, memory_format):
        def arrange(x):
            return x.contiguous(memory_format=memory_format) if x.ndim == 4 else x

        peer = make(copy.deepcopy(module).to(memory_format=memory_format))
        arranged = [arrange(x) for x in inputs]
        theirs = time_calls(lambda: run_eagerly(trial, peer, arranged))
        summary = f"{theirs * 1e3:.3f} ms, {theirs / ours:.2f} times Suffuse's"
        return {"summary": summary, "seconds": theirs, "ratio": theirs / ours}

    # Convolutions are faster with channels last.
    convolves = any(isinstance(layer, torch.nn.Conv2d) for layer in module.modules())
    order = torch.channels_last if convolves else torch.contiguous_format
    return {
        "Suffuse": describe_ours,
        "eager": functools.partial(time_peer, lambda module: module, order),
        "torch.compile": functools.partial(time_peer, compile_peer, order),
    }
