#!/usr/bin/env python3
"""Prints the recorded figures as the tables of docs/performance.md, and draws its plot.

Exits with 1 if a figure misses its target.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import matplotlib.pyplot as plt
import torch

from timing import CORES, RESULTS

# How many times as fast as the faster PyTorch mode Suffuse should be.
LEADS = {
    "flow_step": 8.0,
    "norm_chain": 2.5,
    "unet": 2.3,
    "dit": 1.1,
    "unet2d": 1.2,
    "wan": 1.2,
    "terrain": 1.4,
    "tiny": 1.0,
}
# The same over OpenVINO, and for two ranks over one.
REAL_LEADS = {"unet": 2.2, "vae": 2.6, "sd15": 1.5, "dit": 1.1, "wide_dit": 1.05}
SCALING = {"flow_step": 1.8, "norm_chain": 1.7, "unet": 1.8, "dit": 1.8}
INT8_GAIN, COMPILING, LAUNCH_SECONDS, GROWTH = 1.5, 3.0, 5e-6, 11.0
# The most time that `exact` may take, as a multiple of the default.
EXACTNESS = 1.1
TIMES = "\N{MULTIPLICATION SIGN}"
COLOURS = {"eager": "#b8bec7", "torch.compile": "#6b7685", "suffuse": "#d9541e"}

missed: list[str] = []


def read(name: str) -> Any:
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def read_each(part: str) -> Iterator[tuple[str, Any]]:
    return ((name, figures) for name in LEADS if (figures := read(f"{part}-{name}")))


def judge(subject: str, text: str, is_met: bool) -> str:
    if not is_met:
        missed.append(subject)
    return text if is_met else f"{text}, missed"


def at_least(subject: str, ratio: float, target: float) -> list[str]:
    return [f"**{ratio:.2f}{TIMES}**", judge(subject, f"{target:g}{TIMES}", ratio >= target)]


def show_time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scales = {"s": 1, "ms": 1e3, "µs": 1e6}
    unit, scale = next((pair for pair in scales.items() if seconds * pair[1] >= 1), ("µs", 1e6))
    return f"{seconds * scale:.3g} {unit}"


def find_best_peer(seconds: dict[str, float]) -> float:
    return min(seconds[peer] for peer in ("eager", "torch.compile") if peer in seconds)


def list_speeds() -> Iterator[list[str]]:
    for name, figures in read_each("race"):
        seconds = figures["seconds"]
        lead = at_least(name, find_best_peer(seconds) / seconds["suffuse"], LEADS[name])
        yield [f"`{name}`", *(show_time(seconds.get(key)) for key in COLOURS), *lead]


def list_real_speeds() -> Iterator[list[str]]:
    for name, target in REAL_LEADS.items():
        if seconds := read(f"real-{name}"):
            times = (show_time(seconds[key]) for key in ("eager", "openvino", "suffuse"))
            lead = seconds["openvino"] / seconds["suffuse"]
            yield [f"`{name}`", *times, *at_least(f"{name} beside OpenVINO", lead, target)]


def list_narrow_speeds() -> Iterator[list[str]]:
    if seconds := read("real-wide_dit"):
        gains = {key: seconds["suffuse"] / seconds[key] for key in ("bf16", "int8")}
        yield ["bf16", show_time(seconds["bf16"]), f"**{gains['bf16']:.2f}{TIMES}**", ""]
        yield ["int8", show_time(seconds["int8"]), *at_least("int8", gains["int8"], INT8_GAIN)]


def list_gains(part: str, baseline: str) -> Iterator[list[str]]:
    for name, seconds in (read(part) or {}).items():
        base = seconds.pop(baseline)
        yield [name, show_time(base), *(f"{base / other:.2f}{TIMES}" for other in seconds.values())]


def list_scaling() -> Iterator[list[str]]:
    for name, figures in read_each("race"):
        if "2 ranks" in figures["seconds"]:
            one, two = (figures["seconds"][key] for key in ("1 rank", "2 ranks"))
            gain = at_least(f"{name} on two ranks", one / two, SCALING[name])
            yield [f"`{name}`", show_time(one), show_time(two), *gain]


def list_compiling() -> Iterator[list[str]]:
    for name, figures in read_each("race"):
        if "compiling" in figures:
            theirs, ours = (figures["compiling"][key] for key in ("torch.compile", "suffuse"))
            gain = at_least(f"compiling {name}", theirs / ours, COMPILING)
            yield [f"`{name}`", show_time(theirs), show_time(ours), *gain]


def list_memory() -> Iterator[list[str]]:
    for name, peaks in read_each("memory"):
        share = peaks["suffuse"] / peaks["eager"]
        sizes = (f"{peaks[key] / 1e6:.0f} MB" for key in ("eager", "suffuse"))
        yield [f"`{name}`", *sizes, judge(f"the memory of {name}", f"{share:.2f}", share <= 1)]


def list_overheads() -> Iterator[list[str]]:
    if seconds := read("launches"):
        for key, cost in {"alone": "a launch on one thread", "shared": "a launch on all"}.items():
            bound = judge(cost, show_time(LAUNCH_SECONDS), seconds[key] < LAUNCH_SECONDS)
            yield [cost, show_time(seconds[key]), bound]
        yield ["a call from Python", show_time(seconds["call"]), ""]
    for key, factor in (read("growth") or {}).items():
        bound = judge(f"the growth of {key}", f"{GROWTH:g}{TIMES}", factor <= GROWTH)
        yield [f"{key} of `unet` at ten times the field", f"{factor:.1f}{TIMES}", bound]


def list_exactness() -> Iterator[list[str]]:
    for name, seconds in (read("exactness") or {}).items():
        row = [f"`{name}`"]
        for mesh in ("1 rank", "2 ranks"):
            ratio = seconds[f"{mesh}, exact"] / seconds[mesh]
            row.append(judge(f"{name}, exact on {mesh}", f"{ratio:.2f}", ratio <= EXACTNESS))
        yield [*row, f"{EXACTNESS:.2f}"]


def list_traffic() -> Iterator[list[str]]:
    for name, counts in read_each("traffic"):
        share = f"{counts['share']:.2f}" if counts["share"] else "no products"
        yield [f"`{name}`", f"{counts['bytes']:,}", str(counts["collectives"]), share]


def list_gpu_counts() -> Iterator[list[str]]:
    for name, counts in read_each("gpu"):
        yield [f"`{name}`", *(str(counts[key]) for key in ("kernels", "registers", "spilled"))]


def list_gpu_steps() -> Iterator[list[str]]:
    for row in (read("gpu_steps") or {}).get("rows", []):
        yield [
            f"`{row['model']}`",
            str(row["ranks"]),
            f"{row['flops'] / 1e12:.1f}",
            f"{row['library_share']:.2%}",
            f"{row['kernel_bytes'] / 1e9:.1f} GB",
            *(str(row[key]) for key in ("kernels", "collectives")),
            show_time(row["modelled_seconds"]),
        ]


def print_table(heading: str, rows: Iterable[list[str]]) -> None:
    if lines := [f"| {' | '.join(row)} |" for row in rows]:
        print(f"\n| {heading} |", "|---" * (heading.count("|") + 1) + "|", *lines, sep="\n")


def draw(races: dict[str, dict[str, float]]) -> None:
    figure, axes = plt.subplots(figsize=(8, 3.2), layout="constrained")
    for offset, (contender, colour) in enumerate(COLOURS.items(), -1):
        speeds = {
            place + 0.27 * offset: find_best_peer(seconds) / seconds[contender]
            for place, seconds in enumerate(races.values())
            if contender in seconds
        }
        bars = axes.bar(list(speeds), list(speeds.values()), 0.27, color=colour, label=contender)
        if contender == "suffuse":
            axes.bar_label(bars, fmt=f"%.1f{TIMES}", padding=2)
    axes.set_xticks(range(len(races)), list(races))
    axes.set_ylabel("speed, over the faster PyTorch mode")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(RESULTS / "performance.png", dpi=130)


def main() -> None:
    print(f"{CORES} cores, {torch.backends.cpu.get_cpu_capability()}, PyTorch {torch.__version__}")
    print_table("model | eager | `torch.compile` | Suffuse | lead | target", list_speeds())
    print_table("model | eager | OpenVINO | Suffuse | lead | target", list_real_speeds())
    print_table("`wide_dit` in | time | gain over f32 | target", list_narrow_speeds())
    print_table("in bf16 | our products | oneDNN's speed", list_gains("bf16_routes", "own"))
    print_table(
        "rows, terms, columns | plain | Strassen's speed, sums stored | not stored",
        list_gains("strassen", "plain"),
    )
    print_table("model | one rank | two ranks | gain | target", list_scaling())
    print_table("model | exact on one rank | on two | at most", list_exactness())
    print_table("model | `torch.compile` | Suffuse | lead | target", list_compiling())
    print_table("model | eager | Suffuse | share", list_memory())
    print_table("cost | measured | at most", list_overheads())
    print_table("model | bytes | collectives | `flops` over a quarter", list_traffic())
    print_table("model | launches and calls | most registers | bytes spilled", list_gpu_counts())
    print_table(
        "model | ranks | TFLOP | by libraries in bf16 | `kernel_bytes` | launches and calls | "
        "collectives | modelled, not measured",
        list_gpu_steps(),
    )
    if races := {name: figures["seconds"] for name, figures in read_each("race")}:
        draw(races)
    if missed:
        sys.exit("missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
