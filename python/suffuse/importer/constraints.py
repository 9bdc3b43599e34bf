"""Layouts that the user pins inside a module."""

import ast
from collections.abc import Mapping

from suffuse.errors import Error
from suffuse.importer.ir.pair import Pair
from suffuse.importer.ir.printer import print_layout
from suffuse.importer.ir.value import UnsupportedError, Value, emit
from suffuse.placement.layouts import Layout, check_layout
from suffuse.support.syntax import Syntax


def pin(x: Value, layout: Layout) -> Value:
    return emit("dist.constrain", [x], x.shape, x.dtype, layout=Syntax(print_layout(layout)))


def lower_constraint(x: Value | Pair, text: str, mesh: Mapping[str, int]) -> Value | Pair:
    """`text` is the `repr` of what the user gave as the layout."""
    if not mesh:
        return x
    try:
        layout = check_layout("the layout", x.shape, ast.literal_eval(text), mesh)
    except (ValueError, SyntaxError):
        raise UnsupportedError(f"the layout: expected axis names and None, given {text}") from None
    except Error as error:
        raise UnsupportedError(str(error)) from None
    if isinstance(x, Pair):
        return Pair(pin(x.real, layout), pin(x.imag, layout))
    return pin(x, layout)
