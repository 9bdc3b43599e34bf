"""Writes values as a module of IR text."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from suffuse.importer.interface import InputSpec
from suffuse.importer.ir.value import Value


def quote(text: str) -> str:
    """A string literal. Braces are escaped too, so that it can be part of a format string."""
    data = text.encode(errors="backslashreplace")
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\{}' else f"\\{b:02X}" for b in data)
    return f'"{"".join(plain)}"'


def reachable(roots: Iterable[Value], wanted: Callable[[Value], bool]) -> list[Value]:
    """What `roots` are made from, in order of creation, stopping where `wanted` fails."""
    found: set[Value] = set()
    pending = list(roots)
    while pending:
        value = pending.pop()
        if value not in found and wanted(value):
            found.add(value)
            pending += value.operands
    return sorted(found, key=lambda value: value.serial)


def _types(values: Iterable[Value]) -> str:
    return ", ".join(value.type for value in values)


def _attributes(spec: InputSpec) -> str:
    attributes = f"graph.name = {quote(spec.name)}"
    if spec.layout is not None:
        dims = ", ".join("{" + ", ".join(map(quote, axes)) + "}" for axes in spec.layout)
        attributes += f", dist.layout = #dist.layout<@mesh, [{dims}]>"
    return "{" + attributes + "}"


def print_module(
    mesh: Mapping[str, int], arguments: Mapping[Value, InputSpec], results: Sequence[Value]
) -> str:
    names = {value: f"%arg{i}" for i, value in enumerate(arguments)}
    body = []
    for i, value in enumerate(reachable(results, lambda value: value not in arguments)):
        names[value] = f"%{i}"
        op = value.op.format(
            *(names[operand] for operand in value.operands),
            type=value.type,
            input=_types(value.operands[:1]),
            signature=f"({_types(value.operands)}) -> {value.type}",
        )
        body.append(f"  %{i} = {op} loc({value.location or 'unknown'})")
    axes = ", ".join(f"{quote(axis)} = {size}" for axis, size in mesh.items())
    parameters = ", ".join(
        f"{names[value]}: {value.type} {_attributes(spec)} loc({quote(spec.name)})"
        for value, spec in arguments.items()
    )
    lines = [
        *([f"dist.mesh @mesh = <[{axes}]>"] if mesh else []),
        f"func.func @main({parameters}) -> ({_types(results)}) {{",
        *body,
        f"  return {', '.join(names[result] for result in results)} : {_types(results)}",
        "}\n",
    ]
    return "\n".join(lines)
