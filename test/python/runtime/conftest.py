import dataclasses
import functools

import pytest

from harness.targets import choose_cuda
from harness.tools import BIN, Program
from write_ir import write_ir


@pytest.fixture(scope="module")
def stand_in():
    target = choose_cuda(BIN, "")
    if not target.stand_in:
        pytest.skip("these tests need the stand-in's counters and planted failures")
    return dataclasses.replace(target, devices=3)


@pytest.fixture(scope="module")
def sampler(tmp_path_factory, stand_in):
    """The terrain sampler on a tiny field: kernels, both libraries, exchanges and a branch."""

    @functools.cache
    def sampler(ranks, target=stand_in):
        return Program(tmp_path_factory.getbasetemp(), write_ir(12, 6), {"h": ranks}, target)

    return sampler
