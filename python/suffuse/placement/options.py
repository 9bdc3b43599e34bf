"""What the compiler is told besides the program."""

import numbers
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from suffuse import _runtime
from suffuse.errors import Error, blaming
from suffuse.weights.quantized import FORMATS

Number = TypeVar("Number", int, float)


class Link(NamedTuple):
    axis: str
    latency: float
    bandwidth: float


class Options(NamedTuple):
    target: str
    strict: bool
    auto_layout: bool
    memory_limit: int | None
    links: list[Link]
    precision: str = "f32"
    exact: bool = False
    unfused: bool = False
    quantize: str | None = None
    # Unless it is empty, the only weights that are quantized.
    quantized_weights: tuple[str, ...] = ()

    def quantizing(self, weights: Iterable[str]) -> "Options":
        """With `quantize` for these alone."""
        if self.quantize and (names := tuple(sorted(weights))):
            return self._replace(quantized_weights=names)
        precision = "f32" if self.precision == self.quantize else self.precision
        return self._replace(quantize=None, precision=precision)


def _check_quantity(subject: str, value: object, parse: Callable[[str], Number]) -> Number:
    """Numbers go through the command line's parser too, which knows their ranges."""
    with blaming(subject):
        if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
            raise Error(f"expected a number, or a string with a unit, given {reprlib.repr(value)}")
        return parse(str(value).encode(errors="replace").decode())


def check_switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise Error(f"{name}: expected True or False, given {reprlib.repr(value)}")
    return value


def check_precision(precision: object) -> str:
    if not isinstance(precision, str) or precision not in ("f32", "tf32", "fp8", "int8"):
        given = reprlib.repr(precision)
        raise Error(f"precision: expected 'f32', 'tf32', 'fp8' or 'int8', given {given}")
    return precision


def check_quantize(quantize: object, precision: object) -> str | None:
    if quantize is not None and (not isinstance(quantize, str) or quantize not in FORMATS):
        raise Error(
            f"quantize: expected None, {', '.join(map(repr, FORMATS))}, "
            f"given {reprlib.repr(quantize)}"
        )
    if precision in FORMATS and quantize != precision:
        raise Error(
            f"precision: products in {precision!r} need weights in it too; "
            f"add quantize={precision!r}"
        )
    return quantize


def check_memory_limit(limit: object) -> int | None:
    return None if limit is None else _check_quantity("memory_limit", limit, _runtime.parse_bytes)


def _check_link(axis: str, figures: object) -> Link:
    subject = f"links['{axis}']"
    if not isinstance(figures, Mapping) or set(figures) != {"latency", "bandwidth"}:
        raise Error(
            f"{subject}: expected a dict such as {{'latency': 5e-6, 'bandwidth': 1e11}}, "
            f"given {reprlib.repr(figures)}"
        )
    return Link(
        axis,
        _check_quantity(f"{subject}['latency']", figures["latency"], _runtime.parse_latency),
        _check_quantity(f"{subject}['bandwidth']", figures["bandwidth"], _runtime.parse_bandwidth),
    )


def check_links(links: object, mesh: Mapping[str, int]) -> list[Link]:
    if links is None:
        return []
    if not isinstance(links, Mapping):
        raise Error(f"links: expected a dict by mesh axis, given {reprlib.repr(links)}")
    for axis in links:
        if axis not in mesh:
            raise Error(
                f"links: expected one of the mesh's axes {list(mesh)}, given {reprlib.repr(axis)}"
            )
    return [_check_link(axis, figures) for axis, figures in links.items()]
