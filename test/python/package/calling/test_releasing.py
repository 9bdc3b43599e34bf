"""A program gives back its memory, and takes it again."""

import ctypes
import os
from pathlib import Path

import pytest
import torch
from samples import Denoiser, Mlp, assert_right, assert_same, in_float64, refused
from stand_in_tensors import Gpu
from torch import nn

import suffuse

FLOW = {"_class_name": "FlowMatchEulerDiscreteScheduler"}
BY_ROWS = {"mesh": {"h": 2}, "layout": (None, None, "h", None)}


@pytest.mark.parametrize(
    "options",
    [BY_ROWS, {"mesh": {"pp": 2}, "stages": suffuse.Stages(["head"], micro_batch=1)}],
    ids=["rows", "stages"],
)
def test_a_rollout_has_the_same_bits_afterwards(target, options):
    """On a GPU its steps are graphs by then, which hold addresses."""
    model = Denoiser()
    sampler = suffuse.Sampler(
        model, FLOW, "flow_sde", shape=(2, 2, 6, 4), steps=3, target=target, **options
    )
    sampler.release()
    want = sampler(seed=1)
    for weights in False, True, False:
        sampler.release(weights=weights)
        sampler.release()
        assert torch.equal(sampler(seed=1).latents, want.latents)
    sampler.program.offload()
    assert torch.equal(sampler(seed=1).latents, want.latents)


class Grouped(nn.Module):
    """The CPU's library packs its filter."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(32, 32, 3, groups=2)

    def forward(self, x):
        return self.conv(x)


@pytest.mark.parametrize(
    "release",
    [suffuse.Program.release, lambda each: each.release(weights=True), suffuse.Program.offload],
    ids=["buffers", "weights", "offload"],
)
def test_weights_may_change_meanwhile(target, release):
    module, x = Grouped(), torch.randn(1, 32, 4, 4)
    program, other = (suffuse.compile(module, [x], target=target) for _ in range(2))
    old = other(x)
    assert_right(program, module, x)
    release(program)
    program.update_weights({"conv.bias": module.conv.bias.data.normal_()}, partial=True)
    assert_right(program, module, x)
    release(program)
    assert torch.equal(other(x), old)


def test_a_backward_pass_keeps_what_it_needs(target):
    module, x = Mlp(4), torch.randn(6, 4, requires_grad=True)
    program = suffuse.compile(module, [x], mesh={"x": 2}, layouts=[("x", None)], target=target)
    result = program(x)
    program.release(weights=True)
    assert_same(*(torch.autograd.grad(y.square().sum(), x) for y in (result, module(x))))


def test_not_from_within_its_own_call():
    sampler = suffuse.Sampler(lambda x, t: x, FLOW, shape=(1, 2), steps=2)
    with refused("from within its own call"):
        sampler(progress=lambda *_: sampler.release())


def count_resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="a sanitizer keeps freed memory")
def test_the_system_gets_the_arena_back():
    module, x = Mlp(16), torch.randn(100_000, 16)
    program = suffuse.compile(module, [x])
    (arena,), want = program.report()["arena_bytes"], program(x)
    before = count_resident()
    program.release()
    assert before - count_resident() > 0.9 * arena > 1e7
    assert torch.equal(program(x), want)


@pytest.mark.parametrize("target", ["cuda"], indirect=True)
def test_the_gpu_gets_it_back_and_may_lack_it_later(target):
    if not (folder := os.environ.get("SUFFUSE_CUDA_LIBRARY_DIR")):
        pytest.skip("this asks the stand-in")
    gpu, module, x = Gpu(folder, 0), Mlp(64), torch.randn(96, 64)

    def count_free():
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        gpu.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value

    program = suffuse.compile(module, [x], target=target, devices=[0])
    want, running = program(x), count_free()
    program.release()
    released = count_free()
    assert released - running >= program.report()["arena_bytes"][0] + 2 * x.nbytes
    program.release(weights=True)
    weights, empty = sum(each.nbytes for each in module.parameters()), count_free()
    assert empty - released >= weights
    program(x)
    program.offload()
    assert count_free() == empty

    trainers = ctypes.c_uint64()
    gpu.call("cuMemAlloc_v2", ctypes.byref(trainers), ctypes.c_size_t(count_free() - x.nbytes))
    with refused("cuMemAlloc", "bytes are free"):
        program(x)
    gpu.call("cuMemFree_v2", trainers)
    assert torch.equal(program(x), want)
    assert count_free() == running
    assert_same(want, in_float64(module, [x]).float())
