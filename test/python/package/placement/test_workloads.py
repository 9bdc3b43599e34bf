"""What the benchmark's workloads cost on four ranks, by the report."""

import pytest

import suffuse
from workloads import WORKLOADS

# The most collectives, and the most bytes from one rank.
BOUNDS = {
    "flow_step": (1, 199),
    "norm_chain": (0, 0),
    "unet": (17, 1_420_000),
    "dit": (None, 12_700_000),
}


@pytest.mark.parametrize("name", WORKLOADS)
def test_traffic_and_work(name):
    module, inputs = WORKLOADS[name].build()
    split = ["h" if dim == WORKLOADS[name].split else None for dim in range(inputs[0].ndim)]
    layouts = [split] + [None] * (len(inputs) - 1)
    report = suffuse.compile(module, inputs, mesh={"h": 4}, layouts=layouts).report()
    (whole,) = suffuse.compile(module, inputs).report()["flops"]
    collectives, sent = BOUNDS[name]
    assert max(report["bytes_sent"]) <= sent
    if collectives is not None:
        assert sum(each["count"] for each in report["collectives"]) <= collectives
    assert max(report["flops"]) <= 1.2 * whole / 4
