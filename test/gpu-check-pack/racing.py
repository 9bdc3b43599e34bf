"""Times a trial beside PyTorch, and finds which kernels take the time."""

import collections
import copy
import functools
import statistics

import torch
from checking import list_tensors
from torch.profiler import ProfilerActivity, profile
from trials import DEVICE, copy_sharing_weights

from models import FlowLoop

# A GPU's clock follows its load, so the contenders take turns, each for long enough to feel that.
ROUNDS, ROUND_SECONDS, MOST_CALLS = 3, 0.15, 200


def time_calls(call, count):
    """The seconds of a call. Calls are queued together, which hides Python's share."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    start.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / count / 1e3


def measure_copy_bandwidth():
    """Bytes read and written in a second."""
    source, target = torch.randn(2, 2**28, device=DEVICE)
    return 2 * source.nbytes / time_calls(lambda: target.copy_(source), 10)


def list_kernels(call):
    """The launches and seconds of each kernel in one call, the slowest first."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        call()
        torch.cuda.synchronize()
    kernels = collections.defaultdict(list)
    for event in profiler.profiler.kineto_results.events():
        if event.device_type() == torch.autograd.DeviceType.CUDA:
            kernels[event.name()[:200]].append(event.duration_ns() / 1e9)
    rows = ([name, len(times), sum(times)] for name, times in kernels.items())
    return sorted(rows, key=lambda row: -row[2])


def compile_peer(module):
    """As users do: the network but not the loop, and only the blocks of a deep transformer."""
    module = copy_sharing_weights(module)
    if isinstance(module, FlowLoop):
        return FlowLoop(torch.compile(module.network, dynamic=False))
    if deep := [each for each in module.modules() if getattr(each, "_repeated_blocks", None)]:
        deep[0].compile_repeated_blocks(dynamic=False)
        return module
    return torch.compile(module, dynamic=False)


def list_peers(trial, module, inputs):
    # Convolutions are faster with channels last.
    if any(isinstance(layer, torch.nn.Conv2d) for layer in module.modules()):
        order = torch.channels_last
        module = copy.deepcopy(module)
        for tensor in module.parameters():
            tensor.data = tensor.contiguous(memory_format=order) if tensor.ndim == 4 else tensor
        inputs = [x.contiguous(memory_format=order) if x.ndim == 4 else x for x in inputs]
    peers = {"eager": module, "torch.compile": compile_peer(module)}
    return {
        name: functools.partial(trial.run_in_pytorch, peer, inputs) for name, peer in peers.items()
    }


def measure_distance(results, others):
    pairs = zip(list_tensors(results), list_tensors(others), strict=True)
    return max(float((a.double() - b.double()).norm() / b.double().norm()) for a, b in pairs)


def race(trial, turns):
    torch.backends.cudnn.benchmark = True
    with turns.sharing():
        module, inputs = trial.build(is_timed=True)
        calls = list_peers(trial, module, inputs)
        program = trial.compile(module, inputs)
        calls["Suffuse"] = lambda: program(*inputs)
        results = {name: calls[name]() for name in ("torch.compile", "Suffuse")}
    with turns.alone():
        eager = calls["eager"]()
        distances = {name: measure_distance(each, eager) for name, each in results.items()}
        count = int(min(MOST_CALLS, 1 + ROUND_SECONDS / time_calls(calls["Suffuse"], 1)))
        rounds = [{name: time_calls(c, count) for name, c in calls.items()} for _ in range(ROUNDS)]
        seconds = {name: statistics.median(each[name] for each in rounds) for name in calls}
        ours, report = seconds["Suffuse"], program.report()
        summary = f"{ours * 1e3:.3f} ms"
        if not report["products"]:
            share = report["kernel_bytes"][0] / ours / measure_copy_bandwidth()
            summary += f", {share:.0%} of a copy's bandwidth"
        for name in ("eager", "torch.compile"):
            summary += f"; {name} {seconds[name] * 1e3:.3f} ms, {seconds[name] / ours:.2f} times"
        # Only these sizes have no reference in float64.
        is_near = distances["Suffuse"] <= 3 * distances["torch.compile"] + 2e-2
        return {
            "status": "ok" if is_near else "failed",
            "summary": summary if is_near else f"the results are far from eager's: {distances}",
            "seconds": seconds,
            "rounds": rounds,
            "distances_from_eager": distances,
            "kernels": {name: list_kernels(call) for name, call in calls.items()},
            "choices": program.choices(),
        }
