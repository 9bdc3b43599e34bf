import dataclasses

import pytest
import torch

from harness.targets import CPU, choose_cuda
from harness.tools import BIN


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "cuda"])
def target(request, monkeypatch):
    """The name of a target, which runs in this process."""
    if request.param == "cpu":
        return CPU.name
    # The stand-in reads its environment once, so every test here gets the same two devices.
    cuda = dataclasses.replace(choose_cuda(BIN, ""), devices=2)
    for name, value in cuda.environment.items():
        monkeypatch.setenv(name, value)
    return cuda.name
