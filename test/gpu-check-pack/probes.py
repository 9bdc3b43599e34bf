"""Questions about the driver, NCCL and PyTorch's own tensors. Each returns what it found."""

import ctypes
import os
import time
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

import torch
from cases import AFFINE, NOISE
from checking import WrongError
from trials import DEVICE

NCCL_IN_PROGRESS, NCCL_FLOAT, UNSET = 7, 7, -(2**31)
STREAM_NON_BLOCKING = CAPTURE_THREAD_LOCAL = 1


class SkippedError(Exception):
    pass


def cubin():
    kernels = NOISE.compile(*NOISE.build()).choices()[0]
    if kernels["problem"]:
        raise WrongError(kernels["problem"])
    if kernels["answer"] != "the cubin":
        raise SkippedError("there is no ptxas, so the driver compiles the PTX")
    return f"the kernels come from {kernels['answer']}"


def noise():
    module, (x,) = NOISE.build("cpu")
    gpu, cpu = (NOISE.compile(module, (x,), 1, target) for target in ("cuda", "cpu"))
    if not torch.equal(gpu(x, seed=2**40 + 7), cpu(x, seed=2**40 + 7)):
        raise WrongError("the bits differ from the CPU's")
    return "the same bits as on the CPU"


def tensors():
    if DEVICE != "cuda":
        raise SkippedError("PyTorch sees no GPU")
    module, (x,) = AFFINE.build(DEVICE)
    program, shifted = AFFINE.compile(module, (x,)), torch.cat([x[0, :1], x.flatten()])[1:]
    want, later = module(x), module(x + 1)
    # The program has its own weights by now.
    module.layers[0].weight.zero_()
    for given in (x, x.T.contiguous().T, shifted.view_as(x), x.cpu()):
        torch.testing.assert_close(program(given).to(DEVICE), want)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A call that did not wait for this stream would read its input too early.
        torch.cuda._sleep(10**9)
        result = program(x + 1)
        if torch.cuda.current_stream().query():
            raise WrongError("the call returned only when the GPU had finished")
        torch.testing.assert_close(result, later)
    return "right on any stream and with any strides, and the host does not wait"


def expandable():
    """PyTorch reads this setting with its first allocation, which is yet to come."""
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    return tensors()


class NcclId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_byte * 128),)


class NcclConfig(ctypes.Structure):
    """As of NCCL 2.18. Later releases fill in the rest."""

    _fields_ = (
        *(("size", c_size_t), ("magic", c_uint), ("version", c_uint), ("blocking", c_int)),
        *(("cluster_size", c_int), ("min_blocks", c_int), ("max_blocks", c_int)),
        *(("network", c_void_p), ("split_share", c_int)),
    )


def open_library(name, *accepted):
    """Gives a function that calls one by name, and checks its status."""
    folder = os.environ.get("SUFFUSE_CUDA_LIBRARY_DIR")
    library = ctypes.CDLL(str(Path(folder, name)) if folder else name)

    def call(function, *arguments):
        if (status := getattr(library, function)(*arguments)) not in (0, *accepted):
            raise WrongError(f"{function} failed with status {status}")

    return call


def nccl():
    """One rank sends to itself and gathers, on a non-blocking communicator, as the runtime does."""
    cuda, nccl = open_library("libcuda.so.1"), open_library("libnccl.so.2", NCCL_IN_PROGRESS)
    context, stream, comm, graph, executable = (c_void_p() for _ in range(5))
    cuda("cuInit", 0)
    cuda("cuDevicePrimaryCtxRetain", byref(context), 0)
    cuda("cuCtxSetCurrent", context)
    cuda("cuStreamCreate", byref(stream), STREAM_NON_BLOCKING)
    host = torch.empty(2**16, device="cpu")
    count, size = c_size_t(host.numel()), c_size_t(host.nbytes)
    sent, received, gathered = (c_uint64() for _ in range(3))
    for address in (sent, received, gathered):
        cuda("cuMemAlloc_v2", byref(address), size)

    def wait_for_nccl():
        state = c_int(NCCL_IN_PROGRESS)
        while state.value == NCCL_IN_PROGRESS:
            time.sleep(1e-3)
            nccl("ncclCommGetAsyncError", comm, byref(state))
        if state.value:
            raise WrongError(f"NCCL's thread failed with status {state.value}")

    def exchange():
        nccl("ncclGroupStart")
        nccl("ncclSend", sent, count, NCCL_FLOAT, 0, comm, stream)
        nccl("ncclRecv", received, count, NCCL_FLOAT, 0, comm, stream)
        nccl("ncclGroupEnd")
        wait_for_nccl()
        nccl("ncclAllGather", received, gathered, count, NCCL_FLOAT, comm, stream)
        wait_for_nccl()

    def expect_a_copy(run):
        values = torch.randn_like(host)
        cuda("cuMemcpyHtoDAsync_v2", sent, c_void_p(values.data_ptr()), size, stream)
        run()
        cuda("cuMemcpyDtoHAsync_v2", c_void_p(host.data_ptr()), gathered, size, stream)
        cuda("cuStreamSynchronize", stream)
        if not torch.equal(host, values):
            raise WrongError("other values arrived than were sent")

    unique = NcclId()
    config = NcclConfig(ctypes.sizeof(NcclConfig), 0xCAFEBEEF, 21800, 0, *[UNSET] * 3, None, UNSET)
    nccl("ncclGetUniqueId", byref(unique))
    nccl("ncclCommInitRankConfig", byref(comm), 1, unique, 0, byref(config))
    wait_for_nccl()
    expect_a_copy(exchange)
    cuda("cuStreamBeginCapture_v2", stream, CAPTURE_THREAD_LOCAL)
    exchange()
    cuda("cuStreamEndCapture", stream, byref(graph))
    cuda("cuGraphInstantiateWithFlags", byref(executable), graph, c_uint64(0))
    for _ in range(2):
        expect_a_copy(lambda: cuda("cuGraphLaunch", executable, stream))
    cuda("cuGraphExecDestroy", executable)
    cuda("cuGraphDestroy", graph)
    nccl("ncclCommAbort", comm)
    return "right directly and in a graph"


PROBES = {probe.__name__: probe for probe in (cubin, tensors, expandable, nccl, noise)}
