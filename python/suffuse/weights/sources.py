"""Takes weights from a state dict or a checkpoint, in whatever type they are stored."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from suffuse._runtime import ScaleKeys, StoredTensor
from suffuse.errors import Error
from suffuse.support.tensors import (
    QUANTIZED_DTYPES,
    WEIGHT_DTYPES,
    TensorType,
    are_equal,
    as_real,
    as_whole,
    check_readable,
    describe,
    is_dense,
    is_dtensor,
    name_dtype,
)
from suffuse.weights.checkpoints import load
from suffuse.weights.copies import Value, copy_on_write
from suffuse.weights.quantized import Scaled, find_dtype


def _is_narrower(dtype: torch.dtype, than: torch.dtype) -> bool:
    return dtype.is_floating_point and torch.finfo(dtype).max < torch.finfo(than).max


def convert(name: str, tensor: Tensor, dtype: torch.dtype, target: str = "cpu") -> Tensor:
    """A copy, in which no number has become an infinity. It stays on a GPU that `target` reads."""
    tensor = as_whole(tensor.detach()) if is_dtensor(tensor) else tensor
    check_readable(f"weight '{name}'", tensor)
    real = as_real(tensor)
    device = real.device if real.device.type == target else torch.device("cpu")
    if device.type != "cpu" and real.dtype == dtype and real.is_contiguous():
        return copy_on_write(real)
    copy = real.to(device, dtype, copy=True, memory_format=torch.contiguous_format)
    if _is_narrower(dtype, real.dtype):
        # One kind of fp8 has a NaN in the place of an infinity, and neither has many ops.
        made, given = (x.float() if x.itemsize == 1 else x for x in (copy, real))
        if not made.isfinite().all():
            for lost in given.cpu()[~made.isfinite().cpu() & given.isfinite().cpu()][:1]:
                raise Error(
                    f"weight '{name}': {lost.item():g} is too large for {name_dtype(dtype)}"
                )
    return copy


def _find_type(value: object) -> TensorType | None:
    if isinstance(value, StoredTensor):
        return TensorType(dtype, (*value.shape,)) if (dtype := find_dtype(value)) else None
    if not isinstance(value, Tensor) or not is_dense(value):
        return None
    return TensorType(value.dtype.to_real(), (*value.shape, *[2] * value.is_complex()))


class Source:
    """Weights by their keys, with any scales beside them."""

    def __init__(self, tensors: Mapping[Any, object], own: Collection[str]) -> None:
        """Keys that are the model's `own` scale nothing."""
        self.tensors = tensors
        self._scale_keys = ScaleKeys({key for key in tensors if _is_key(key) and key not in own})

    def refuse_unread_formats(self, keys: Iterable[str]) -> None:
        for key in filter(_is_key, keys):
            dtype = find_dtype(self.tensors.get(key))
            if dtype is None or dtype.itemsize == 1:
                self._scale_keys.refuse_unread_formats(key)

    def find_scale_key(self, key: str) -> str | None:
        is_quantized = find_dtype(self.tensors[key]) in QUANTIZED_DTYPES.values()
        return self._scale_keys.find(key) if is_quantized and _is_key(key) else None

    def list_scales(self) -> dict[Any, str]:
        """The key of each weight's, if it has any."""
        return {key: found for key in self.tensors if (found := self.find_scale_key(key))}

    def get(self, key: str, wanted: TensorType) -> Value:
        value, scale_key = self.tensors[key], self.find_scale_key(key)
        type_ = _find_type(value)
        if isinstance(value, Tensor | StoredTensor) and type_ and type_.shape == wanted.shape:
            if scale_key and wanted.dtype.is_floating_point and wanted.dtype.itemsize > 1:
                return Scaled(value, self._get_scales(scale_key, type_))
            is_real = type_.dtype.is_floating_point and type_.dtype in WEIGHT_DTYPES.values()
            if not scale_key and (
                type_.dtype == wanted.dtype or (is_real and wanted.dtype.is_floating_point)
            ):
                return value
        given = str(type_ or value.dtype) if isinstance(value, StoredTensor) else describe(value)
        if scale_key and wanted.dtype.itemsize == 1:
            given += (
                f" and '{scale_key}'; for scales, give the model a wider type and quantize='fp8'"
            )
        elif wanted.dtype.is_floating_point and not scale_key and re.search(r"int8|^U8", given):
            given += f"; integers mean nothing without their scales, such as '{key}_scale'"
        raise Error(f"weight '{key}': expected {wanted}, given {given}")

    def _get_scales(self, key: str, weight: TensorType) -> Tensor | StoredTensor:
        scales = self.tensors[key]
        type_ = _find_type(scales)
        if isinstance(scales, Tensor | StoredTensor) and type_ and type_.dtype.itemsize > 1:
            varying = [(dim, n) for dim, n in enumerate(type_.shape) if n != 1]
            fits = len(varying) < 2 and set(varying) <= set(enumerate(weight.shape))
            if fits and type_.dtype.is_floating_point and len(type_.shape) <= len(weight.shape):
                return scales
        given = str(type_ or scales.dtype) if isinstance(scales, StoredTensor) else describe(scales)
        raise Error(
            f"'{key}': expected one float for all of {weight}, or one for each channel, given "
            f"{given}; scales of blocks are not read, so load the model's bf16 checkpoint, and "
            "quantize that to int8 or fp8"
        )

    def take(
        self, keys: list[str], wanted: TensorType, target: str, is_quantized: bool = False
    ) -> Value:
        """The one value under `keys`. That of a file stays there.

        If the weight `is_quantized`, 8 bits stay as they are.
        """
        key, *others = keys
        value = taken = self.get(key, wanted)
        if isinstance(value, Scaled):
            taken = Scaled(*(_copy_as_it_is(key, x) for x in (value.values, value.scales)))
        elif isinstance(value, Tensor) and is_quantized and value.itemsize == 1:
            taken = Scaled(_copy_as_it_is(key, value), torch.ones((), device="cpu"))
        elif isinstance(value, Tensor):
            taken = convert(key, value, wanted.dtype, target)
        elif _is_narrower(wanted.dtype, WEIGHT_DTYPES[value.dtype]):
            convert(key, load(value), wanted.dtype)
        for other in (each for each in others if self.tensors[each] is not self.tensors[key]):
            twin = convert(other, load(self.get(other, wanted)), wanted.dtype)
            if not are_equal(twin, load(taken).to(twin)):
                raise Error(f"the weights '{key}' and '{other}' are tied, but their values differ")
        return taken


def _is_key(key: object) -> bool:
    return isinstance(key, str) and key.isprintable()


def _copy_as_it_is(name: str, part: Tensor | StoredTensor) -> Tensor | StoredTensor:
    return convert(name, part, part.dtype) if isinstance(part, Tensor) else part
