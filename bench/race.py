#!/usr/bin/env python3
"""Times one model beside PyTorch eager and torch.compile, and both compilers from a cold start."""

import argparse
import copy
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import suffuse
from models import MODELS
from timing import CORES, TARGET, check, record, start, time_in_turns, time_once

# These are also timed on one rank and on two, of one thread each.
SCALED = ("flow_step", "norm_chain", "unet", "dit")
# A shorter turn repeats its call.
TURN_SECONDS = 0.002


def check_all(name: str, contender: str, got: Any, want: Any) -> None:
    pairs = [(got, want)] if isinstance(want, torch.Tensor) else zip(got, want, strict=True)
    for a, b in pairs:
        if name == "flow_step":  # Each draws its own noise, so only the moments agree.
            a, b = (torch.stack(torch.std_mean(x)) for x in (a, b))
        check(f"{name}: {contender}", a, b, 1e-2 if name == "flow_step" else 1e-4)


def race(name: str, rounds: int) -> dict[str, Any]:
    module, inputs = MODELS[name].build()
    contenders: dict[str, Callable[..., Any]] = {"eager": module}

    def add(contender: str, make: Callable[[], Callable[..., Any]]) -> None:
        contenders[contender] = make()
        contenders[contender](*inputs)

    # Suffuse goes first, so whatever PyTorch sets up on first use is charged to it.
    compilers: dict[str, Callable[[], Callable[..., Any]]] = {
        "suffuse": partial(suffuse.compile, module, inputs, target=TARGET, threads=CORES),
        "torch.compile": partial(torch.compile, copy.deepcopy(module), options={"freezing": True}),
    }
    compiling = {key: time_once(partial(add, key, make)) for key, make in compilers.items()}
    if name in SCALED:
        layouts = MODELS[name].make_layouts(inputs, "x")
        single = partial(suffuse.compile, module, inputs, target=TARGET, threads=1)
        add("1 rank", single)
        add("2 ranks", partial(single, mesh={"x": 2}, layouts=layouts))

    calls = {key: partial(function, *inputs) for key, function in contenders.items()}
    want = module(*inputs)
    for contender, call in calls.items():
        check_all(name, contender, call(), want)
    repeats = 200 if time_once(calls["eager"]) < TURN_SECONDS else 1
    return {"seconds": time_in_turns(calls, rounds, repeats), "compiling": compiling}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    arguments = start(parser, rounds=11)
    with tempfile.TemporaryDirectory() as cache:
        # Inductor keeps its precompiled headers in the temporary folder, wherever its cache is.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.tempdir = cache
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        figures = race(arguments.model, arguments.rounds)
        if not pick_vec_isa():
            sys.exit("this PyTorch compiles without vector instructions, so it is no fair peer")
    record(f"race-{arguments.model}", figures)


if __name__ == "__main__":
    main()
