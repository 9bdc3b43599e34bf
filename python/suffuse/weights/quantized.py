"""Weights in 8 bits, and their scales."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from suffuse._runtime import StoredTensor
from suffuse.support.tensors import QUANTIZED_DTYPES, WEIGHT_DTYPES

# By the names of the option.
FORMATS = {"int8": torch.int8, "fp8": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}


def name_scales(weight: str) -> str:
    return f"{weight}.scale"


def find_dtype(value: object) -> torch.dtype | None:
    if isinstance(value, StoredTensor):
        return WEIGHT_DTYPES.get(value.dtype)
    return value.dtype if isinstance(value, Tensor) else None


@dataclass(frozen=True, eq=False)
class Scaled:
    """The product of the two. There is one scale, or one for each index of a dimension."""

    values: Tensor | StoredTensor
    scales: Tensor | StoredTensor


class Quantization(NamedTuple):
    """How a program keeps one weight."""

    dtype: torch.dtype
    scale_shape: tuple[int, ...]

    def apply(self, weight: Tensor) -> Scaled:
        """On the weight's device, and with the bits that the runtime gives a file's."""
        top = (torch.finfo if self.dtype.is_floating_point else torch.iinfo)(self.dtype).max
        wide = weight.detach().to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        terms = [dim for dim, extent in enumerate(self.scale_shape) if extent == 1]
        largest = torch.maximum(wide.amax(terms, keepdim=True), -wide.amin(terms, keepdim=True))
        # A GPU would multiply by the reciprocal of a plain number.
        scales = (largest / largest.new_full((), top)).clamp_min(torch.finfo(wide.dtype).tiny)
        wide /= scales
        return Scaled(
            (wide if self.dtype.is_floating_point else wide.round_()).to(self.dtype), scales
        )


def list_quantized(report: Mapping[str, Any]) -> dict[str, Quantization]:
    return {
        name: Quantization(QUANTIZED_DTYPES[each["dtype"]], (*each["scales"],))
        for name, each in report.get("quantized", {}).items()
    }
