#!/usr/bin/env python3
"""Counts one pass of full-size transformers in bf16, and models its time on an H100.

Nothing runs, and the models have no weights. The time is each count over a published rate, so it is
what the program would take if every kernel and library call reached that rate.
"""

from typing import Any

from large_models import MODELS, compile_for_gpus
from timing import record

FLOPS_PER_SECOND = {"matmul": 800e12, "conv": 800e12, "attention": 700e12}
BYTES_PER_SECOND, LINK_BYTES_PER_SECOND = 3e12, 350e9
# Between two nodes of a graph, and until a collective's first byte arrives.
LAUNCH_SECONDS, COLLECTIVE_SECONDS = 2e-6, 15e-6


def count(name: str, ranks: int) -> dict[str, Any]:
    """For the busiest rank."""
    report = compile_for_gpus(name, ranks).report()
    products = report["products"]
    fast = (each for each in products if (each["by"], each["dtype"]) == ("library", "bf16"))
    counts = {
        "flops": max(report["flops"]),
        "library_share": sum(each["flops"] for each in fast) / max(report["flops"]),
        "kernel_bytes": max(report["kernel_bytes"]),
        "kernels": report["kernels"],
        "collectives": sum(each["count"] for each in report["collectives"]),
    }
    counts["modelled_seconds"] = (
        sum(each["flops"] / FLOPS_PER_SECOND[each["kind"]] for each in products)
        + counts["kernel_bytes"] / BYTES_PER_SECOND
        + counts["kernels"] * LAUNCH_SECONDS
        + counts["collectives"] * COLLECTIVE_SECONDS
        + max(report["bytes_sent"]) / LINK_BYTES_PER_SECOND
    )
    return counts


def main() -> None:
    rows = [
        {"model": name, "ranks": ranks} | count(name, ranks) for name in MODELS for ranks in (1, 8)
    ]
    record("gpu_steps", {"rows": rows})


if __name__ == "__main__":
    main()
