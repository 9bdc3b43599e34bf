"""How PyTorch's tensors map to the runtime's, which are real, row-major and seen as bytes."""

import reprlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from suffuse.errors import Error

# By the runtime's names.
DTYPES = {
    "f32": torch.float32,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f64": torch.float64,
    "i32": torch.int32,
    "i64": torch.int64,
    "bool": torch.bool,
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
# Only weights have these.
QUANTIZED_DTYPES = {"i8": torch.int8, "f8e4m3": torch.float8_e4m3fn, "f8e5m2": torch.float8_e5m2}
WEIGHT_DTYPES = DTYPES | QUANTIZED_DTYPES
WEIGHT_DTYPE_NAMES = {dtype: name for name, dtype in WEIGHT_DTYPES.items()}


@dataclass(frozen=True)
class TensorType:
    dtype: torch.dtype
    shape: tuple[int, ...]

    @staticmethod
    def of(tensor: Tensor) -> "TensorType":
        """An extent that depends on data, which the importer refuses at its line, counts as 1."""
        return TensorType(tensor.dtype, tuple(n if type(n) is int else 1 for n in tensor.shape))

    @staticmethod
    def of_port(dtype: str, shape: Sequence[int]) -> "TensorType":
        return TensorType(WEIGHT_DTYPES[dtype], tuple(shape))

    def __str__(self) -> str:
        name = name_dtype(self.dtype)
        return f"{'an' if name.startswith('int') else 'a'} {name} tensor of shape {self.shape}"


def name_dtype(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def find_dtype(name: str) -> torch.dtype:
    dtype = vars(torch)[name]
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{name} is not a dtype")
    return dtype


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def is_ordinary(tensor: Tensor) -> bool:
    """A subclass may compute in its own way."""
    cls = type(tensor)
    is_disabled = cls.__torch_function__ is torch.nn.Parameter.__torch_function__
    return cls is Tensor or (is_disabled and cls.__torch_dispatch__ is Tensor.__torch_dispatch__)


def is_dtensor(value: object) -> bool:
    # Whoever has one has imported this, which takes a second.
    return isinstance(value, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def as_whole(tensor: Any) -> Tensor:
    """Gathers a DTensor, as all processes of its mesh must. Any other is whole already."""
    whole: Tensor = tensor.full_tensor() if is_dtensor(tensor) else tensor
    return whole


def describe(value: object) -> str:
    """Says what a caller gave, for a message."""
    if isinstance(value, Tensor):
        return str(TensorType.of(value)) if is_dense(value) else "a sparse or nested tensor"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    if value is None or isinstance(value, int | float | str):
        return reprlib.repr(value)
    return f"an object of type {type(value).__name__}"


def find_reach(tensor: Tensor) -> int:
    """How many elements of memory lie from its first to its last."""
    return 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def _find_start(tensor: Tensor) -> int:
    # `data_ptr` would end the sharing of a copy on write.
    if torch._C._is_cow_tensor(tensor):
        return int(torch._C._data_address(tensor))  # type: ignore[attr-defined]
    return tensor.untyped_storage().data_ptr()


def find_address(tensor: Tensor) -> int:
    """Of its first element, for reading only."""
    return _find_start(tensor) + int(tensor.storage_offset()) * tensor.element_size()


def list_addresses(tensors: Sequence[Tensor]) -> list[int]:
    # Recent versions of PyTorch have a way that is several times as fast.
    return list(map(getattr(Tensor, "const_data_ptr", find_address), tensors))


def check_readable(subject: str, tensor: Tensor) -> None:
    """Refuses a tensor whose elements are not in memory, which it would be fatal to read."""
    try:
        storage = tensor.untyped_storage()
        end = (tensor.storage_offset() + find_reach(tensor)) * tensor.element_size()
        is_readable = storage.device.type != "meta" and (
            tensor.numel() == 0 or (storage.nbytes() >= end and _find_start(tensor) != 0)
        )
    except RuntimeError:
        is_readable = False
    if not is_readable:
        given = "one on the meta device" if tensor.is_meta else "one with no memory of its own"
        raise Error(f"{subject}: expected a tensor with values, given {given}")


def find_memory(tensor: Tensor) -> object:
    """What is equal for a tensor and all its views. None for one with no plain memory."""
    is_plain = is_ordinary(tensor) and is_dense(tensor)
    address = _find_start(tensor) if is_plain and not tensor.is_meta else 0
    return (tensor.device, address) if address else None


def find_storage(tensor: Tensor) -> int:
    """The same for a fake tensor, which has no address."""
    return int(tensor.untyped_storage()._cdata) if is_dense(tensor) else id(tensor)


def as_real(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def as_stored(tensor: Tensor, target: str) -> Tensor:
    """Real, dense, of a type that the IR has, and where the ranks of `target` can read it."""
    real = as_real(tensor)
    real = real if real.dtype in DTYPE_NAMES or real.is_floating_point() else real.to(torch.int32)
    return (real if real.device.type == target else real.cpu()).contiguous()


def are_equal(a: Tensor, b: Tensor) -> bool:
    """Where a NaN equals a NaN."""
    a, b = (x.float() if x.itemsize == 1 and x.is_floating_point() else x for x in (a, b))
    return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())


def as_bytes(tensor: Tensor) -> Tensor:
    """The elements, on the tensor's device: a view if it is contiguous."""
    dense = as_real(tensor).contiguous()
    # A dimension of one element may have any stride, which `view` would refuse.
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)


def have_same_bits(a: Tensor, b: Tensor) -> bool:
    if (a.dtype, a.shape, a.device) != (b.dtype, b.shape, b.device):
        return False
    is_alias = a.is_meta or (find_address(a) == find_address(b) and a.stride() == b.stride())
    return is_alias or torch.equal(as_bytes(a), as_bytes(b))


def find_device(inputs: Mapping[str, Tensor]) -> torch.device:
    """Where results go. As in PyTorch, CPU tensors may accompany those of one other device."""
    elsewhere = {t.device: name for name, t in inputs.items() if t.device.type != "cpu"}
    if len(elsewhere) > 1:
        (first, name), (second, other), *_ = elsewhere.items()
        raise Error(f"argument '{other}': expected it on {first} with '{name}', given {second}")
    return next(iter(elsewhere), torch.device("cpu"))
