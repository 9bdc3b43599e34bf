#!/usr/bin/env python3
"""Measures a training step beside PyTorch eager and torch.compile, and counts what ranks keep.

A step is the forward pass, a mean squared error, the backward pass and fused AdamW. Peak memory is
how far the resident set rises in a process of its own, with the default allocator.
"""

import argparse
import copy
import ctypes
import gc
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import suffuse
from large_models import flux
from memory import read_status
from timing import ALLOCATOR, CORES, check, record, start, time_in_turns, time_once
from workloads import WORKLOADS

LEAST_SPEED_UPS = {"unet": 1.4, "dit": 1.0}
RANKS, MOST_SAVED, MOST_SENT = 4, 0.3, 2.5


def build(name: str) -> tuple[nn.Module, tuple[Tensor, ...]]:
    module, inputs = WORKLOADS[name].build()
    return module.train().requires_grad_(), inputs


def make_step(
    contender: str, module: nn.Module, inputs: tuple[Tensor, ...]
) -> Callable[[], Tensor]:
    """It gives the gradients, in one vector."""
    module = copy.deepcopy(module)
    if contender == "suffuse":
        suffuse.parallelize(module, mesh={"x": 1}, threads=CORES)
    elif contender == "torch.compile":
        module.compile()
    optimiser = torch.optim.AdamW(module.parameters(), 1e-4, fused=True)

    def step() -> Tensor:
        optimiser.zero_grad()
        torch.autograd.backward(F.mse_loss(module(*inputs), inputs[0]))
        optimiser.step()
        return torch.cat([x.grad.flatten() for x in module.parameters() if x.grad is not None])

    return step


def measure_memory(name: str, contender: str) -> int:
    module, inputs = build(name)
    if contender == "suffuse":
        # What compiling leaves in the process is no part of a step.
        make_step(contender, module, inputs)()
    step = make_step(contender, module, inputs)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    # This forgets the peak so far.
    Path("/proc/self/clear_refs").write_text("5")
    before = read_status("VmRSS")
    for _ in range(3):
        step()
    return read_status("VmHWM") - before


def race(name: str, rounds: int) -> dict[str, Any]:
    module, inputs = build(name)
    steps = {
        each: make_step(each, module, inputs) for each in ("eager", "torch.compile", "suffuse")
    }
    for _ in range(2):
        want, *others = (step() for step in steps.values())
        for got in others:
            check(f"{name}: a gradient", got, want, 1e-3)
    plain = {key: value for key, value in os.environ.items() if key not in ALLOCATOR}
    command = [sys.executable, __file__, name, "--memory-of"]
    peaks = {
        x: int(subprocess.check_output([*command, x], env=plain)) for x in ("eager", "suffuse")
    }
    return {"seconds": time_in_turns(steps, rounds), "peaks": peaks}


def compile_on_meta(module: nn.Module, *args: Any, options: Any, **kwargs: Any) -> dict[str, Any]:
    suffuse.parallelize(module, **options)
    module(*args, **kwargs)
    ((program,),) = suffuse.programs(module).values()
    return program.report()


def count(name: str) -> dict[str, float]:
    """With frozen weights, the backward pass sends no gradients of theirs."""

    def report(ranks: int, is_trained: bool) -> dict[str, Any]:
        module, (x, *rest) = build(name)
        options = {"mesh": {"x": ranks}, "layouts": WORKLOADS[name].make_layouts((x, *rest), "x")}
        inputs = [each.to("meta").requires_grad_(not is_trained) for each in (x, *rest)]
        return compile_on_meta(
            module.to("meta").requires_grad_(is_trained), *inputs, options=options
        )

    one, many, frozen = report(1, True), report(RANKS, True), report(RANKS, False)
    return {
        "saved": max(many["saved_bytes"]) / one["saved_bytes"][0],
        "sent": sum(frozen["backward"]["bytes_sent"]) / sum(frozen["bytes_sent"]),
    }


def count_flux() -> dict[str, float]:
    """For the fullest of eight GPUs, with all weights trained."""
    with torch.device("meta"):
        module, inputs, layout = flux()
    nn.Module.to(module, torch.bfloat16)
    options = {"mesh": {"seq": 8}, "layouts": {"hidden_states": layout}, "target": "cuda:sm_90"}
    reports = []
    seconds = time_once(lambda: reports.append(compile_on_meta(module, options=options, **inputs)))
    (report,) = reports
    return {
        "seconds to compile": seconds,
        "GB saved": max(report["saved_bytes"]) / 1e9,
        "GB for the backward pass's own values": max(report["backward"]["arena_bytes"]) / 1e9,
        "GB sent forward": max(report["bytes_sent"]) / 1e9,
        "GB sent backward": max(report["backward"]["bytes_sent"]) / 1e9,
        "backward flops over forward": sum(report["backward"]["flops"]) / sum(report["flops"]),
        "attentions": len(module.transformer_blocks) + len(module.single_transformer_blocks),  # type: ignore[arg-type]
        "their gradients that are one call of cuDNN": next(iter(suffuse.programs(module).values()))[
            0
        ]
        .ir("plan")
        .count('call "attention_grad"'),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*LEAST_SPEED_UPS, "flux"])
    parser.add_argument("--memory-of", metavar="CONTENDER", help="print one figure")
    if "--memory-of" in sys.argv:
        arguments = parser.parse_args()
        print(measure_memory(arguments.models[0], arguments.memory_of))
        return
    arguments = start(parser, rounds=9)
    torch.set_grad_enabled(True)
    missed = []
    for name in arguments.models:
        if name == "flux":
            for label, figure in count_flux().items():
                print(f"{name:<6}{label:<44}{figure:8.2f}")
            continue
        figures: dict[str, Any] = race(name, arguments.rounds) | count(name)
        record(f"training-{name}", figures)
        seconds, peaks = figures["seconds"], figures["peaks"]
        print(name, ", ".join(f"{key} {value * 1e3:.0f} ms" for key, value in seconds.items()))
        print(name, ", ".join(f"{key} {value / 1e6:.0f} MB" for key, value in peaks.items()))
        peer = min(seconds["eager"], seconds["torch.compile"])
        for label, figure, limit in (
            ("time over the faster peer's", seconds["suffuse"] / peer, 1 / LEAST_SPEED_UPS[name]),
            ("memory over eager's", peaks["suffuse"] / peaks["eager"], 1),
            (f"saved on one of {RANKS} ranks over one alone", figures["saved"], MOST_SAVED),
            ("sent backward over forward", figures["sent"], MOST_SENT),
        ):
            print(f"{name:<6}{label:<44}{figure:8.2f} (at most {limit:.2f})")
            missed += [f"{name}: {label}"] * (figure > limit)
    if missed:
        sys.exit("missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
