"""Tensors in the stand-in's device memory, on which PyTorch's own CUDA code cannot run.

They pass for CUDA tensors as far as the package looks: a device, views and `__dlpack__`. Each has a
CPU tensor underneath, for its shape and strides alone.
"""

import ctypes
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path
from types import SimpleNamespace

import torch

DLPACK_CUDA = 2
STREAM_NON_BLOCKING = 1


class _DLTensorHead(ctypes.Structure):
    _fields_ = (("data", c_uint64), ("device_type", ctypes.c_int), ("device_id", ctypes.c_int))


_open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLTensorHead), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class GpuTensor(torch.Tensor):
    @property
    def device(self):
        return torch.device("cuda", self.untyped_storage().gpu.ordinal)

    def get_address(self):
        return self.untyped_storage().address + self.storage_offset() * self.element_size()

    def to(self, device, dtype):
        assert (device, dtype) == (self.device, self.dtype), "this would be a copy"
        return self

    def cpu(self):
        storage, host = self.untyped_storage(), torch.zeros(self.shape, dtype=self.dtype)
        where = c_void_p(host.data_ptr()), c_uint64(self.get_address()), c_size_t(host.nbytes)
        # As in PyTorch, this is ordered after the current stream alone.
        storage.gpu.call("cuMemcpyDtoHAsync_v2", *where, storage.gpu.stream)
        return host

    def __dlpack__(self, *, stream):
        gpu = self.untyped_storage().gpu
        assert stream == -1
        assert gpu.is_selected, "PyTorch exports only from its current device"
        capsule = torch.utils.dlpack.to_dlpack(self)
        head = _open_capsule(capsule, b"dltensor").contents
        head.data, head.device_type, head.device_id = self.get_address(), DLPACK_CUDA, gpu.ordinal
        return capsule


class Gpu:
    """One of the stand-in's devices, with a current stream, in the place of `torch.cuda`."""

    def __init__(self, folder, ordinal, monkeypatch=None):
        self.driver = ctypes.CDLL(str(Path(folder) / "libcuda.so.1"))
        self.ordinal, self.is_selected = ordinal, False
        self.context, self.stream = c_void_p(), c_void_p()
        assert self.driver.cuInit(0) == 0
        assert self.driver.cuDevicePrimaryCtxRetain(byref(self.context), ordinal) == 0
        self.call("cuStreamCreate", byref(self.stream), STREAM_NON_BLOCKING)
        if monkeypatch:
            self.replace_cuda(monkeypatch)

    def replace_cuda(self, monkeypatch):
        empty = torch.empty

        def empty_anywhere(*shape, **options):
            is_ours = options.get("device") == torch.device("cuda", self.ordinal)
            return self.empty(*shape, options["dtype"]) if is_ours else empty(*shape, **options)

        monkeypatch.setattr(torch, "empty", empty_anywhere)
        monkeypatch.setattr(torch.cuda, "device", self.select)
        monkeypatch.setattr(torch.cuda, "current_stream", self.get_stream)

    def call(self, function, *arguments, of=None):
        assert self.driver.cuCtxPushCurrent_v2(self.context) == 0
        assert getattr(of or self.driver, function)(*arguments) == 0, function
        assert self.driver.cuCtxPopCurrent_v2(byref(c_void_p())) == 0

    @contextmanager
    def select(self, device):
        self.is_selected = device.index == self.ordinal
        yield
        self.is_selected = False

    def get_stream(self, device):
        assert device.index == self.ordinal
        return SimpleNamespace(cuda_stream=self.stream.value or 0)

    def empty(self, shape, dtype):
        """Like a block from PyTorch's cache, which queued work may still be writing to."""
        tensor, address = torch.zeros(shape, dtype=dtype).as_subclass(GpuTensor), c_uint64()
        size = c_size_t(max(tensor.nbytes, 1))
        self.call("cuMemAlloc_v2", byref(address), size)
        self.call("cuMemsetD8Async", address, 0xFF, size, self.stream)
        storage = tensor.untyped_storage()
        storage.gpu, storage.address = self, address.value
        return tensor

    def upload(self, host):
        """Only queues the copy, so the stand-in faults if a reader does not wait for it."""
        tensor = self.empty(host.shape, host.dtype)
        where = c_uint64(tensor.get_address()), c_void_p(host.data_ptr()), c_size_t(host.nbytes)
        self.call("cuMemcpyHtoDAsync_v2", *where, self.stream)
        return tensor
