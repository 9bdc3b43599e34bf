"""Writes Python's values as attributes of the IR."""

import functools
import math
import numbers
import re
import reprlib
import struct
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from suffuse import _native
from suffuse.checks import check_depth
from suffuse.emitting import Words, emit_formula
from suffuse.errors import Error
from suffuse.importer.ir.printer import quote
from suffuse.options import Options
from suffuse.program import COMPILER_TURN


def spell(value: object, name: str = "a value", depth: int = 0) -> str:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, numbers.Integral) and abs(int(value)) < 2**63:
        return str(value)
    if isinstance(value, numbers.Real):
        try:
            number = float(value)
        except OverflowError:
            raise Error(f"{name}: the number is too large") from None
        # Infinities and NaN can only be written as bits.
        bits = f"0x{struct.pack('>d', number).hex().upper()} : f64"
        return f"{number:.17e}" if math.isfinite(number) else bits
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, list | tuple):
        check_depth(name, depth)
        return f"[{', '.join(spell(each, name, depth + 1) for each in value)}]"
    raise Error(f"{name}: expected a number, a string or a list, given {reprlib.repr(value)}")


def as_numbers(name: str, value: object, dtype: torch.dtype) -> Tensor:
    try:
        return torch.as_tensor(value, dtype=dtype)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise Error(f"{name}: expected numbers, given {reprlib.repr(value)}") from None


@functools.lru_cache(maxsize=64)
def verify(subject: str, attribute: str) -> None:
    """Has the compiler judge an attribute now, where the user made it."""
    text = f"""func.func @main(%x: tensor<f32>) -> tensor<f32> attributes {{a = {attribute}}} {{
      return %x : tensor<f32>
    }}"""
    try:
        with COMPILER_TURN:
            _native.print_after(text, "expand", Options("cpu", False, False, None, []))
    except Error as error:
        first = re.search(r"error: (.*)", str(error))
        cause = first[1] if first else str(error)
        cause = re.sub(r".*unknown (struct )?parameter( name)?", "unknown parameter", cause)
        raise Error(f"{subject}: {cause}") from None


class Named:
    """An attribute of the `sampler` dialect with named parameters, which may be formulas."""

    def __init__(self, name: str, parameters: Mapping[str, object]) -> None:
        self.name = name
        self.parameters = {key: value for key, value in parameters.items() if value is not None}
        # It is unbounded by default, and the IR has no word for that.
        if self.parameters.get("S_max") == math.inf:
            del self.parameters["S_max"]
        if name == "euler" and self.parameters:
            raise Error(f"{name}: unknown parameter: {next(iter(self.parameters))}")
        verify(name, "".join(map(str, self.spell(is_traced=False))))

    def spell(self, is_traced: bool = True) -> Words:
        words: Words = []
        for key, value in self.parameters.items():
            words += [", ", f"{key} = "]
            if callable(value):
                words.append(emit_formula(value) if is_traced else "@formula")
            else:
                words.append(spell(value, key))
        if self.name == "euler":
            return ["#sampler.euler"]
        return [f"#sampler.{self.name}<", *words[1:], ">"]

    def __repr__(self) -> str:
        parameters = "".join(f", {key}={value!r}" for key, value in self.parameters.items())
        return f"{type(self).__name__}({self.name!r}{parameters})"
