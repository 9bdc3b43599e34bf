"""Arguments and results that live on a GPU."""

import ctypes
import dataclasses
import json

import pytest
import torch
from samples import ROWS, Denoiser, assert_same, refused, run_python, wrap
from stand_in_tensors import Gpu, GpuTensor

import suffuse
from harness.targets import ON_HARDWARE, choose_cuda
from harness.tools import BIN
from suffuse.calling import handover
from suffuse.weights import copies

TARGET = "cuda:sm_90"


@pytest.fixture
def stand_in(monkeypatch):
    cuda = dataclasses.replace(choose_cuda(BIN, ""), devices=2)
    if not cuda.stand_in:
        pytest.skip("these tensors are the stand-in's")
    for name, value in cuda.environment.items():
        monkeypatch.setenv(name, value)
    return cuda.stand_in


@pytest.fixture
def gpu(stand_in, monkeypatch):
    return Gpu(stand_in, 1, monkeypatch)


@pytest.mark.parametrize(
    "options",
    [
        {"devices": [1]},
        {"devices": [0]},
        {"mesh": {"h": 2}, "layouts": [(None, None, "h", None), None]},
        {"mesh": {"h": 2}, "layouts": [("h", None, None, None), None], "devices": [1, 0]},
        ROWS,
    ],
    ids=["its own gpu", "another gpu", "nccl by rows", "nccl by samples", "shared gpus"],
)
def test_cuda_results_follow_the_inputs_and_their_stream(gpu, options):
    module = Denoiser()
    program = suffuse.compile(module, module.inputs(), target=TARGET, **options)
    for is_mixed in (False, True):
        x, t = module.inputs()
        result = program(gpu.upload(x), t if is_mixed else gpu.upload(t))
        assert result.device == torch.device("cuda", 1)
        assert_same(result.cpu(), module(x, t))
    assert_same(program(x, t), module(x, t))


def test_cuda_tensors_may_be_misaligned_repeated_or_on_the_default_stream(gpu):
    module = wrap(lambda a, b: (a @ b, a + b, a[0, :3] > 0))
    example = torch.zeros(8, 8)
    program = suffuse.compile(module, (example, example), target=TARGET, devices=[1])
    gpu.stream, host = ctypes.c_void_p(), torch.randn(200)
    for start in (0, 1, 4, 64):
        x, y = (t[start : start + 64].view(8, 8) for t in (gpu.upload(host), host))
        assert_same(tuple(result.cpu() for result in program(x, x)), module(y, y))


@pytest.mark.parametrize("options", [{"devices": [1]}, {"devices": [0]}, ROWS])
def test_weights_on_a_gpu_do_not_go_through_the_host(gpu, options, monkeypatch):
    module, other, inputs = Denoiser(), Denoiser(), Denoiser.inputs()
    program = suffuse.compile(module, inputs, target=TARGET, **options)
    assert_same(program(*inputs), module(*inputs))
    state = {name: gpu.upload(tensor) for name, tensor in other.state_dict().items()}
    monkeypatch.delattr(GpuTensor, "cpu")
    monkeypatch.setattr(torch, "_lazy_clone", torch.Tensor.detach)
    monkeypatch.setattr(copies, "find_address", GpuTensor.get_address)
    monkeypatch.setattr(
        torch.cuda, "synchronize", lambda _: gpu.call("cuStreamSynchronize", gpu.stream)
    )
    program.release()
    program.update_weights({"stem.weight": state["stem.weight"]}, partial=True)
    module.stem.weight = other.stem.weight
    assert_same(program(*inputs), module(*inputs))
    program.update_weights(state)
    assert {x.device.type for x in program._weights.values.values()} == {"cuda"}
    assert_same(program(*inputs), other(*inputs))


def test_a_cpu_program_takes_cuda_tensors(gpu):
    x = torch.randn(5)
    program, given = suffuse.compile(wrap(lambda x: x * 2), (x,)), gpu.upload(x)
    gpu.call("cuStreamSynchronize", gpu.stream)
    call = handover.Call({"x": given}, set(), given.device, 0, None, None, False, program._settings)
    (result,), *_ = handover.call(program._start(), call, 0, [x.shape])
    assert torch.equal(result, x * 2)


def test_a_cuda_stream_that_is_being_captured_is_refused(gpu, monkeypatch):
    x = torch.randn(4)
    program = suffuse.compile(wrap(lambda x: x * 2), (x,), target=TARGET)
    given, output = gpu.upload(x), program(gpu.upload(x))
    with monkeypatch.context() as patch:
        patch.setattr(gpu, "empty", lambda *_: output)
        gpu.call("cuStreamBeginCapture_v2", gpu.stream, 1)
        with refused("GPU 1 is being captured"):
            program(given)
        gpu.call("cuStreamEndCapture", gpu.stream, ctypes.byref(ctypes.c_void_p()))
    assert torch.equal(program(given).cpu(), x * 2)
    current = ctypes.c_void_p()
    assert gpu.driver.cuCtxGetCurrent(ctypes.byref(current)) == 0
    assert current.value is None


WITHOUT_COPIES = """
import os, pytest, suffuse, torch
from samples import assert_same, wrap
from stand_in_tensors import Gpu

module, x = wrap(lambda x: torch.sin(x @ x)), torch.randn(16, 16)
program = suffuse.compile(module, (x,), target="cuda:sm_90", devices=[1])
gpu = Gpu(os.environ["SUFFUSE_CUDA_LIBRARY_DIR"], 1, pytest.MonkeyPatch())
assert_same(program(gpu.upload(x)).cpu(), module(x))
"""


def test_cuda_tensors_on_the_ranks_gpu_are_not_copied(stand_in, monkeypatch, tmp_path):
    # The first two uploads are of a zero and the input, and the third is of the seed. The
    # first download is the test's own.
    copies = "cuMemcpyHtoDAsync:4,cuMemcpyDtoHAsync:2,cuMemcpyDtoDAsync,cuMemcpy3DPeerAsync"
    monkeypatch.setenv("SUFFUSE_STAND_IN_FAIL", copies)
    monkeypatch.setenv("SUFFUSE_STAND_IN_COUNTERS", str(tmp_path / "counters.json"))
    run_python(WITHOUT_COPIES)
    kernels = json.loads((tmp_path / "counters.json").read_text())["kernels"]
    assert not [name for name in kernels if name.startswith("suffuse_copy")]


WITHOUT_WAITING = """
import ctypes, os, pytest, suffuse, torch
from samples import assert_same, wrap
from stand_in_tensors import Gpu

module, x = wrap(lambda x: torch.sin(x @ x)), torch.randn(16, 16)
program = suffuse.compile(module, (x,), target="cuda:sm_90", devices=[1])
gpu = Gpu(os.environ["SUFFUSE_CUDA_LIBRARY_DIR"], 1, pytest.MonkeyPatch())
given = gpu.upload(x)
program(given)

# A receive holds up the stream until this same thread sends, which is after the call.
nccl = ctypes.CDLL(os.environ["SUFFUSE_CUDA_LIBRARY_DIR"] + "/libnccl.so.2")
peer = Gpu(os.environ["SUFFUSE_CUDA_LIBRARY_DIR"], 0)
class Id(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_byte * 128)]
unique, comms = Id(), [ctypes.c_void_p(), ctypes.c_void_p()]
nccl.ncclGetUniqueId(ctypes.byref(unique))
nccl.ncclGroupStart()
for rank, each in enumerate([peer, gpu]):
    each.call("ncclCommInitRankConfig", ctypes.byref(comms[rank]), 2, unique, rank, None, of=nccl)
nccl.ncclGroupEnd()
def transfer(function, each, tensor, other):
    where = ctypes.c_uint64(tensor.get_address()), ctypes.c_size_t(x.nbytes)
    each.call(function, *where, 0, other, comms[1 - other], each.stream, of=nccl)

transfer("ncclRecv", gpu, given, 0)
result = program(given)
transfer("ncclSend", peer, peer.upload(2 * x), 1)
assert_same(result.cpu(), module(2 * x))
"""


def test_a_call_returns_before_its_work_can_start(stand_in):
    run_python(WITHOUT_WAITING)


@pytest.mark.skipif(not ON_HARDWARE, reason="PyTorch's CUDA tensors need a GPU")
@pytest.mark.parametrize("sharding", [{}, ROWS], ids=["one rank", "three ranks"])
def test_pytorchs_own_cuda_tensors(sharding):
    module, (x, t) = Denoiser(), Denoiser.inputs()
    want = module(x + 1, t)
    x, t = x.cuda(), t.cuda()
    program = suffuse.compile(module.cuda(), (x, t), target="cuda", **sharding)
    program(x, t)
    with torch.cuda.stream(torch.cuda.Stream()):
        # A call that did not wait for this stream would read the input too early.
        torch.cuda._sleep(10**9)
        result = program(x + 1, t)
    assert result.device == x.device
    assert_same(result.cpu(), want)


def test_bad_choices_of_cuda_devices_are_refused(stand_in):
    module, x = wrap(lambda x: x * 2), torch.randn(4)
    for devices in (1, [], ["0"], [-1]):
        with refused("devices: expected"):
            suffuse.compile(module, (x,), target=TARGET, devices=devices)
    with refused("devices: expected None", "'cpu'"):
        suffuse.compile(module, (x,), devices=[0])
    with refused("there is no GPU 2"):
        suffuse.compile(module, (x,), target=TARGET, devices=[2])(x)
