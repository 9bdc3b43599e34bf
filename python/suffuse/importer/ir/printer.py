"""Writes values as a module of IR text."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

from suffuse.errors import Error
from suffuse.importer.interface import InputSpec, Placement
from suffuse.importer.ir.compound import Argument, Compound, Function, Result
from suffuse.importer.ir.value import Effect, Value
from suffuse.layouts import Layout
from suffuse.stages import Stages

_ESCAPE = (
    "cannot compile the module: a tensor from a call of the model, solver or mapped function is "
    "used after them; they cannot keep state, and give only what they return"
)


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


class _Writer:
    def __init__(self, location: str, names: dict[Value, str]) -> None:
        self.names = names
        self.functions: list[str] = []
        self._location = location
        self._numbers = itertools.count()

    def write(self, values: Sequence[Value], arguments: Sequence[Value] = ()) -> list[str]:
        """The lines of a block. Each op with a body takes back those written since it began."""
        lines: list[str] = []
        # Where each open body began: among the lines, and among the names.
        starts: dict[Value, tuple[int, int]] = {}
        for value in values:
            if isinstance(value, Result):
                self.names[value] = f"{self.get_name(value.operands[0])}#{value.index}"
                continue
            if isinstance(value, Effect):
                lines.append(f"  {self._spell(value)} {self._locate(value)}")
                continue
            name = self.names[value] = f"%{next(self._numbers)}"
            if isinstance(value, Argument):
                starts[value] = len(lines), len(self.names) - 1
            elif isinstance(value, Function):
                self._write_function(value)
            elif not isinstance(value, Compound):
                lines.append(f"  {name} = {self._spell(value)} {self._locate(value)}")
            elif not value.arguments:
                lines.append(
                    f"  {name}:{value.results} = {self._spell(value)} {self._locate(value)}"
                )
            else:
                start, first_name = starts[value.arguments[0]]
                lines[start:] = [
                    f"  {name}:{value.results} = {self._spell(value)} {{",
                    f"  ^bb0({self._declare(value)}):",
                    *(f"  {line}" for line in lines[start:]),
                    f"    sampler.yield {self._list_yields(value)}",
                    f"  }} {self._locate(value)}",
                ]
                inner = list(self.names)[first_name:-1]
                for each in inner:
                    del self.names[each]
                for each in value.arguments:
                    del starts[each]
        if starts.keys() - set(arguments):
            raise Error(_ESCAPE)
        return lines

    def get_name(self, value: Value) -> str:
        if value not in self.names:
            raise Error(_ESCAPE)
        return self.names[value]

    def _write_function(self, function: Function) -> None:
        name = self.names[function] = self.names[function].replace("%", "@formula")
        own = _Writer(self._location, {})
        lines = own.write(
            reachable([*function.arguments, *function.yields], lambda _: True), function.arguments
        )
        self.functions += [
            f"func.func private {name}({own._declare(function)}) -> {_types(function.yields)} {{",
            *lines,
            f"  return {own._list_yields(function)}",
            f"}} {self._locate(function)}",
        ]

    def _spell(self, value: Value) -> str:
        return value.op.format(
            *(self.get_name(operand) for operand in value.operands),
            type=value.type,
            input=_types(value.operands[:1]),
            signature=f"({_types(value.operands)}) -> {value.type}",
        )

    def _locate(self, value: Value) -> str:
        return f"loc({value.location or self._location})"

    def _declare(self, op: Compound) -> str:
        return ", ".join(
            f"{self.names[each]}: {each.type} {self._locate(op)}" for each in op.arguments
        )

    def _list_yields(self, op: Compound) -> str:
        names = ", ".join(self.get_name(each) for each in op.yields)
        return f"{names} : {_types(op.yields)} {self._locate(op)}"


def print_module(
    placement: Placement,
    arguments: Mapping[Value, InputSpec],
    results: Sequence[Value],
    effects: Sequence[Effect],
    location: str,
) -> str:
    """`location` is for all that no op of the user's made."""
    writer = _Writer(location, {value: f"%arg{i}" for i, value in enumerate(arguments)})
    body = writer.write(reachable([*results, *effects], lambda value: value not in arguments))
    names = writer.names
    parameters = ", ".join(
        f"{names[value]}: {value.type} {_attributes(spec)} loc({quote(spec.name)}({location}))"
        for value, spec in arguments.items()
    )
    returned = ", ".join(writer.get_name(result) for result in results)
    lines = [
        *([f"{_mesh(placement)} loc({location})"] if placement.mesh else []),
        *([f"{_pipeline(placement.stages)} loc({location})"] if placement.stages else []),
        *writer.functions,
        f"func.func @main({parameters}) -> ({_types(results)}) {{",
        *body,
        f"  return {returned} : {_types(results)} loc({location})",
        f"}} loc({location})\n",
    ]
    return "\n".join(lines)
