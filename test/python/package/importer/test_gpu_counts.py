"""What a pass of a model asks of a GPU, by the report."""

import pytest
import torch
from torch import nn

import suffuse
from gpu_steps import count


def test_flux_on_one_gpu():
    counts = count("flux", 1)
    assert counts["library_share"] > 0.995
    assert counts["kernel_bytes"] <= 20e9
    assert counts["kernels"] <= 800


@pytest.mark.slow
def test_flux_on_eight_gpus():
    assert count("flux", 8)["collectives"] <= 130


@pytest.mark.slow
def test_wan_on_one_gpu():
    assert count("wan", 1)["library_share"] > 0.995


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_a_convolution_after_an_upsampling_takes_four_ninths_of_the_work(mode):
    module = nn.Sequential(nn.Upsample(scale_factor=2, mode=mode), nn.Conv2d(8, 8, 3, padding=1))
    x = torch.zeros(1, 8, 6, 6).bfloat16()
    cpu, gpu = (
        suffuse.compile(module.bfloat16(), (x,), target=target).report()["flops"][0]
        for target in ("cpu", "cuda:sm_90")
    )
    assert 9 * gpu == 4 * cpu
