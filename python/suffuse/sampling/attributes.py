"""Writes Python's values as attributes of the IR."""

import functools
import math
import numbers
import re
import reprlib
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from suffuse import toolchain
from suffuse.errors import CompileError, Error
from suffuse.placement.options import Options
from suffuse.support.checks import check_depth
from suffuse.support.syntax import Syntax, quote, spell_float
from suffuse.tracing.emitting import emit_formula

_WITHOUT_PARAMETERS = ("euler", "exponential_euler", "dpmpp_2m")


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
        return spell_float(number)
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
    text = f'"builtin.module"() ({{^bb0:}}) {{sampler.judged = {attribute}}} : () -> ()'
    try:
        toolchain.print_after(text, "input", Options("cpu", False, False, None, []))
    except CompileError as error:
        # To MLIR, the parameters are a struct.
        cause = re.sub(
            r".*unknown (struct )?parameter( name)?",
            "unknown parameter",
            error.diagnostics[0].message,
        )
        raise Error(f"{subject}: {cause}") from None


class Named:
    """An attribute of the `sampler` dialect with named parameters, which may be formulas."""

    def __init__(self, name: str, parameters: Mapping[str, object]) -> None:
        self.name = name
        self.parameters = {key: value for key, value in parameters.items() if value is not None}
        # It is unbounded by default, and the IR has no word for that.
        if self.parameters.get("S_max") == math.inf:
            del self.parameters["S_max"]
        if name in _WITHOUT_PARAMETERS and self.parameters:
            raise Error(f"{name}: unknown parameter: {next(iter(self.parameters))}")
        verify(name, "".join(self.spell(is_traced=False).parts))

    def spell(self, is_traced: bool = True) -> Syntax:
        words: list[str | Tensor] = []
        for key, value in self.parameters.items():
            words += [", ", f"{key} = "]
            if callable(value):
                words.append(emit_formula(value) if is_traced else "@formula")
            else:
                words.append(spell(value, key))
        if self.name in _WITHOUT_PARAMETERS:
            return Syntax(f"#sampler.{self.name}")
        return Syntax(f"#sampler.{self.name}<", *words[1:], ">")

    def __repr__(self) -> str:
        parameters = "".join(f", {key}={value!r}" for key, value in self.parameters.items())
        return f"{type(self).__name__}({self.name!r}{parameters})"
