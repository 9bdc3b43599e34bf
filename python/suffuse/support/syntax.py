"""The attributes and operands of an op, as MLIR's generic form has them."""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias


class Syntax:
    """An attribute in its dialect's own words. A part that is no string stands for a function."""

    def __init__(self, *parts: Any) -> None:
        self.parts = parts


# True is a unit attribute, and False and None are left out.
Attribute: TypeAlias = Syntax | str | int | float | Sequence[int] | None


class Segments(list[Any]):
    """The operands of an op that may have several, one or None in each of its places."""

    def __init__(self, *places: Any) -> None:
        groups = [
            each if isinstance(each, list) else [each] * (each is not None) for each in places
        ]
        super().__init__(operand for group in groups for operand in group)
        self.sizes = Syntax(f"array<i32: {', '.join(str(len(group)) for group in groups)}>")


def quote(text: str) -> str:
    data = text.encode(errors="backslashreplace")
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\{}' else f"\\{b:02X}" for b in data)
    return f'"{"".join(plain)}"'


def spell_float(number: float) -> str:
    # Infinities and NaN can only be written as bits.
    bits = f"0x{struct.pack('>d', number).hex().upper()} : f64"
    return f"{number:.17e}" if math.isfinite(number) else bits


def enum(name: str, case: str) -> Syntax:
    """`name` is such as "graph.reduction"."""
    dialect, _, mnemonic = name.partition(".")
    return Syntax(f"#{dialect}<{mnemonic} {case}>")


def strings(texts: Iterable[str]) -> Syntax:
    return Syntax(f"[{', '.join(map(quote, texts))}]")


def _spell(attribute: Syntax | str | float | Sequence[int]) -> Syntax:
    if isinstance(attribute, Syntax):
        return attribute
    if isinstance(attribute, str):
        return Syntax(quote(attribute))
    if isinstance(attribute, Sequence):
        return Syntax(f"array<i64{': ' * bool(attribute)}{', '.join(map(str, attribute))}>")
    if isinstance(attribute, float):
        return Syntax(spell_float(attribute))
    return Syntax("unit" if attribute is True else str(attribute))


def spell_attributes(
    attributes: Mapping[str, Attribute], operands: Sequence[Any] = ()
) -> dict[str, Syntax]:
    sizes = {"operandSegmentSizes": operands.sizes} if isinstance(operands, Segments) else {}
    given = {name: x for name, x in attributes.items() if x is not None and x is not False}
    return {name: _spell(attribute) for name, attribute in given.items()} | sizes
