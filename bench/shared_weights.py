#!/usr/bin/env python3
"""Resident memory that a second program adds, for another shape of the same module.

Each case runs in a process of its own, in two ways: both programs come from one module, or the
second comes from an equal module, and so shares nothing. Figures are in copies of the weights.
"""

import copy
import subprocess
import sys
from collections.abc import Callable

import torch
from torch import nn

import suffuse
from memory import read_status

MAX_COPIES = 0.1


def make_mlp() -> nn.Module:
    return nn.Sequential(*(x for _ in range(12) for x in (nn.Linear(2048, 2048), nn.GELU())))


def make_convolutions(groups: int = 1) -> nn.Module:
    return nn.Sequential(*(nn.Conv2d(768, 768, 3, padding=1, groups=groups) for _ in range(10)))


# A module, and the shapes of two inputs.
CASES: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...], tuple[int, ...]]] = {
    "mlp": (make_mlp, (16, 2048), (40, 2048)),
    "mlp in bf16": (lambda: make_mlp().bfloat16(), (16, 2048), (40, 2048)),
    "convolutions": (make_convolutions, (1, 768, 8, 8), (1, 768, 12, 16)),
    "grouped convolutions": (lambda: make_convolutions(2), (1, 768, 8, 8), (1, 768, 12, 16)),
}


def measure(case: str, is_shared: bool) -> list[float]:
    make, *shapes = CASES[case]
    module = make()
    weights = list(module.parameters())
    # The compiler's own memory comes with the first program.
    suffuse.compile(nn.Linear(4, 4), (torch.ones(4),))(torch.ones(4))
    programs, added = [], []
    modules = module, module if is_shared else copy.deepcopy(module)
    for shape, each in zip(shapes, modules, strict=True):
        before, x = read_status("VmRSS"), torch.randn(shape, dtype=weights[0].dtype)
        programs.append(suffuse.compile(each, (x,)))
        programs[-1](x)
        added.append((read_status("VmRSS") - before) / sum(w.nbytes for w in weights))
    return added


def main() -> None:
    if len(sys.argv) == 3:
        return print(*measure(sys.argv[1], sys.argv[2] == "shared"))
    print(f"{'':22}{'first':>8}{'second':>8}{'unshared':>10}")
    most = 0.0
    for case in CASES:
        command = [sys.executable, __file__, case]
        first, second = map(float, subprocess.check_output([*command, "shared"]).split())
        _, apart = map(float, subprocess.check_output([*command, "apart"]).split())
        print(f"{case:22}{first:8.2f}{second:8.2f}{apart:10.2f}")
        most = max(most, second)
    if most > MAX_COPIES:
        sys.exit("missed")


if __name__ == "__main__":
    main()
