"""Writes values as a module of IR text."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from suffuse.importer.interface import InputSpec, Placement
from suffuse.importer.ir.value import Value
from suffuse.layouts import Layout
from suffuse.stages import Stages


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


def print_layout(layout: Layout) -> str:
    dims = ", ".join("{" + ", ".join(map(quote, axes)) + "}" for axes in layout)
    return f"#dist.layout<@mesh, [{dims}]>"


def _mesh(placement: Placement) -> str:
    axes = ", ".join(f"{quote(axis)} = {size}" for axis, size in placement.mesh.items())
    ranks = f", ranks = {list(placement.ranks)}" if placement.ranks else ""
    return f"dist.mesh @mesh = <[{axes}]{ranks}>"


def _pipeline(stages: Stages) -> str:
    return f"dist.pipeline along {quote(stages.axis)} placement {quote(stages.placement)}"


def _attributes(spec: InputSpec) -> str:
    attributes = f"graph.name = {quote(spec.name)}"
    if spec.layout is not None:
        attributes += f", dist.layout = {print_layout(spec.layout)}"
    return "{" + attributes + "}"


def print_module(
    placement: Placement,
    arguments: Mapping[Value, InputSpec],
    results: Sequence[Value],
    location: str,
) -> str:
    """`location` is for all that no op of the user's made."""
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
        body.append(f"  %{i} = {op} loc({value.location or location})")
    parameters = ", ".join(
        f"{names[value]}: {value.type} {_attributes(spec)} loc({quote(spec.name)}({location}))"
        for value, spec in arguments.items()
    )
    returned = ", ".join(names[result] for result in results)
    lines = [
        *([f"{_mesh(placement)} loc({location})"] if placement.mesh else []),
        *([f"{_pipeline(placement.stages)} loc({location})"] if placement.stages else []),
        f"func.func @main({parameters}) -> ({_types(results)}) {{",
        *body,
        f"  return {returned} : {_types(results)} loc({location})",
        f"}} loc({location})\n",
    ]
    return "\n".join(lines)
