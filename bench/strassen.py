#!/usr/bin/env python3
"""Times one level of Strassen's method, written as a model, beside the plain product."""

import argparse
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import suffuse
from timing import CORES, TARGET, check, record, start, time_in_turns

# Rows, terms and columns.
SIZES = ((2048, 384, 1536), (1024, 3072, 3072), (4096, 3072, 3072))


def quarter(matrix: Tensor) -> list[Tensor]:
    return [block for half in matrix.chunk(2, 0) for block in half.chunk(2, 1)]


def combine(weight: Tensor) -> list[Tensor]:
    """The right factors of the seven products, transposed as a linear layer's weight is."""
    a, c, b, d = quarter(weight)
    return [a + d, a, b - d, c - a, d, a + b, c + d]


class Plain(nn.Module):
    def forward(self, x: Tensor, weight: Tensor) -> list[Tensor]:
        return [F.linear(x, weight)]


class Strassen(nn.Module):
    """Gives the quarters of the result, as joining them would cost a kernel nothing."""

    def __init__(self, stored: list[Tensor]):
        super().__init__()
        self.stored = nn.ParameterList(factor.contiguous() for factor in stored)

    def forward(self, x: Tensor, weight: Tensor) -> list[Tensor]:
        a, b, c, d = quarter(x)
        left = (a + d, c + d, a, d, a + b, c - a, b - d)
        m = [F.linear(*pair) for pair in zip(left, self.stored or combine(weight), strict=True)]
        return [m[0] + m[3] - m[4] + m[6], m[2] + m[4], m[1] + m[3], m[0] - m[1] + m[2] + m[5]]


def race(rows: int, terms: int, columns: int, rounds: int) -> dict[str, float]:
    inputs = x, weight = torch.randn(rows, terms), torch.randn(columns, terms)
    modules = {"plain": Plain(), "stored": Strassen(combine(weight)), "combined": Strassen([])}
    calls = {
        name: partial(suffuse.compile(module, inputs, target=TARGET, threads=CORES), *inputs)
        for name, module in modules.items()
    }
    want = x @ weight.T
    for name, call in calls.items():
        for got, part in zip(call(), [want] if name == "plain" else quarter(want), strict=True):
            check(name, got, part)
    return time_in_turns(calls, rounds)


def main() -> None:
    rounds = start(argparse.ArgumentParser(description=__doc__), rounds=21).rounds
    record("strassen", {", ".join(map(str, sizes)): race(*sizes, rounds) for sizes in SIZES})


if __name__ == "__main__":
    main()
