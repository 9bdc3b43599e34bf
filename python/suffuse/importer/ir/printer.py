"""Writes values as a module of IR text, in MLIR's generic form."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from suffuse.errors import StateError
from suffuse.importer.interface import InputSpec, Placement
from suffuse.importer.ir.compound import Argument, Body, Compound, Function, Opening, Result
from suffuse.importer.ir.value import Effect, Value
from suffuse.placement.layouts import Cuts, Layout
from suffuse.support.syntax import Attribute, Syntax, quote, spell_attributes

_ESCAPE = (
    "cannot compile the module: a tensor from inside a loop, a map, guidance or the blocks of a "
    "step cache is used after them, but they give only what they return"
)


class Call(NamedTuple):
    """The values that a backward pass takes, with their names, and those that it gives."""

    arguments: Mapping[Value, str]
    results: Sequence[Value]
    # The forward results that its first arguments are for, and the values that its results are for.
    differentiated: Sequence[int] = ()
    roots: Sequence[Value] = ()


NO_CALL = Call({}, ())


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


def _print_split(axes: tuple[str, ...]) -> str:
    text = ", ".join(map(quote, axes))
    if isinstance(axes, Cuts):
        shards = (", ".join(f"{x.start}:{x.stop}" for x in shard) for shard in axes.shards)
        text += ": " + ", ".join(f"[{shard}]" for shard in shards)
    return f"{{{text}}}"


def print_layout(layout: Layout) -> str:
    return f"#dist.layout<@mesh, [{', '.join(map(_print_split, layout))}]>"


def _print_op(
    op: str,
    attributes: Mapping[str, str],
    location: str,
    operands: Iterable[str] = (),
    signature: str = "() -> ()",
    bodies: Sequence[Sequence[str]] = (),
) -> list[str]:
    head = f'"{op}"({", ".join(operands)})'
    if attributes:
        head += f" <{{{', '.join(f'{name} = {text}' for name, text in attributes.items())}}}>"
    tail = f" : {signature} loc({location})"
    if not bodies:
        return [head + tail]
    lines = [head + " ({"]
    for header, *rest in bodies:
        lines += [header, *(f"  {line}" for line in rest), "}, {"]
    return [*lines[:-1], "})" + tail]


class _Writer:
    def __init__(self, location: str, names: dict[Value, str]) -> None:
        self.functions: list[str] = []
        self._names = names
        self._location = location
        self._numbers = itertools.count()

    def _write(self, values: Sequence[Value], arguments: Sequence[Value]) -> list[str]:
        """The lines of a block. Each op with a body takes back those written since it began."""
        lines: list[str] = []
        # Where each open body began: among the lines, and among the names.
        starts: dict[Value, tuple[int, int]] = {}
        compounds = [x for x in values if isinstance(x, Compound) and not isinstance(x, Function)]
        # A body ends where the next of its op begins, or else at the op.
        ends = {
            end: (op, body)
            for op in compounds
            for body, end in zip(
                op.bodies, [*(x.arguments[0] for x in op.bodies[1:]), op], strict=False
            )
        }
        written: dict[Value, list[list[str]]] = defaultdict(list)
        for value in values:
            if value in ends:
                op, body = ends[value]
                start, first_name = starts[body.arguments[0]]
                written[op].append(self._print_body(op, body, lines[start:]))
                del lines[start:]
                while len(self._names) > first_name:
                    self._names.popitem()
                for each in body.arguments:
                    del starts[each]
            if isinstance(value, Result):
                self._names[value] = f"{self._get_name(value.operands[0])}#{value.index}"
                continue
            if isinstance(value, Effect):
                lines += self._print(value, "", value.operands, []) if value.op else []
                continue
            name = self._names[value] = f"%{next(self._numbers)}"
            if isinstance(value, Argument):
                starts[value] = len(lines), len(self._names) - 1
            elif isinstance(value, Function):
                self._write_formula(value, name.replace("%", "formula"))
            elif not isinstance(value, Compound):
                lines += self._print(value, f"{name} = ", value.operands, [value.type])
            else:
                lines += self._print_compound(value, written[value])
        if starts.keys() - set(arguments):
            raise StateError(_ESCAPE)
        return lines

    def write_function(
        self,
        values: Sequence[Value],
        arguments: Mapping[Value, str],
        results: Sequence[Value],
        **attributes: Attribute,
    ) -> list[str]:
        """`arguments` have their locations."""
        lines = self._write(values, list(arguments))
        header = self._print_header(arguments, arguments.values())
        body = [header, *lines, *self._print_end("func.return", results, self._location)]
        type_ = Syntax(f"({_types(arguments)}) -> ({_types(results)})")
        spelled = self._spell(spell_attributes(attributes | {"function_type": type_}))
        return _print_op("func.func", spelled, self._location, bodies=[body])

    def declare(self, op: str, **attributes: Attribute) -> list[str]:
        return _print_op(op, self._spell(spell_attributes(attributes)), self._location)

    def _write_formula(self, function: Function, name: str) -> None:
        self._names[function], location = f"@{name}", self._locate(function)
        ((arguments, yields),) = function.bodies
        self.functions += _Writer(location, {}).write_function(
            reachable([*arguments, *yields], lambda _: True),
            dict.fromkeys(arguments, location),
            yields,
            sym_name=name,
            sym_visibility="private",
        )

    def _get_name(self, value: Value) -> str:
        if value not in self._names:
            raise StateError(_ESCAPE)
        return self._names[value]

    def _locate(self, value: Value) -> str:
        return value.location or self._location

    def _spell(self, attributes: Mapping[str, Syntax]) -> dict[str, str]:
        return {
            name: "".join(x if isinstance(x, str) else self._get_name(x) for x in syntax.parts)
            for name, syntax in attributes.items()
        }

    def _print(
        self,
        op: Value,
        results: str,
        operands: Sequence[Value],
        result_types: Sequence[str],
        bodies: Sequence[Sequence[str]] = (),
    ) -> list[str]:
        names, attributes = map(self._get_name, operands), self._spell(op.attributes)
        signature = f"({_types(operands)}) -> ({', '.join(result_types)})"
        first, *rest = _print_op(op.op, attributes, self._locate(op), names, signature, bodies)
        return [results + first, *rest]

    def _print_body(self, op: Compound, body: Body, lines: Sequence[str]) -> list[str]:
        arguments = [each for each in body.arguments if not isinstance(each, Opening)]
        header = self._print_header(arguments, [self._locate(op)] * len(arguments))
        terminator = op.op.partition(".")[0] + ".yield"
        return [header, *lines, *self._print_end(terminator, body.yields, self._locate(op))]

    def _print_compound(self, op: Compound, bodies: Sequence[Sequence[str]]) -> list[str]:
        results = f"{self._names[op]}:{len(op.results)} = "
        return self._print(op, results, op.inputs, [each.type for each in op.results], bodies)

    def _print_header(self, arguments: Iterable[Value], locations: Iterable[str]) -> str:
        pairs = zip(arguments, locations, strict=True)
        return f"^bb0({', '.join(f'{self._names[x]}: {x.type} loc({at})' for x, at in pairs)}):"

    def _print_end(self, op: str, values: Sequence[Value], location: str) -> list[str]:
        return _print_op(op, {}, location, map(self._get_name, values), f"({_types(values)}) -> ()")


def _spell_mesh(placement: Placement) -> Syntax:
    axes = ", ".join(f"{quote(axis)} = {size}" for axis, size in placement.mesh.items())
    ranks = f", ranks = {list(placement.ranks)}" if placement.ranks else ""
    return Syntax(f"#dist.mesh<[{axes}]{ranks}>")


def _spell_port(layout: Layout | None, *marks: str) -> str:
    pins = [] if layout is None else [f"dist.layout = {print_layout(layout)}"]
    return f"{{{', '.join([*marks, *pins])}}}"


def print_module(
    placement: Placement,
    arguments: Mapping[Value, InputSpec],
    results: Sequence[tuple[Value, Layout | None]],
    effects: Sequence[Effect],
    location: str,
    backward: Call = NO_CALL,
) -> str:
    """`location` is for all that no op of the user's made."""
    returned = [*(value for value, _ in results), *backward.results]
    pins = [_spell_port(layout) for _, layout in results]
    ports = [_spell_port(x.layout, f"graph.name = {quote(x.name)}") for x in arguments.values()]
    is_pinned = placement.pins_gradients
    for root in backward.roots:
        layout = arguments[root].layout if is_pinned and root in arguments else None
        pins.append(_spell_port(layout, "grad.backward"))
    layouts = [results[index][1] for index in backward.differentiated if is_pinned]
    for name, layout in itertools.zip_longest(backward.arguments.values(), layouts):
        ports.append(_spell_port(layout, "grad.backward", f"graph.name = {quote(name)}"))
    names = {value: spec.name for value, spec in arguments.items()} | dict(backward.arguments)
    writer = _Writer(location, {value: f"%arg{i}" for i, value in enumerate(names)})
    lines: list[str] = []
    if placement.mesh:
        lines += writer.declare("dist.mesh", sym_name="mesh", mesh=_spell_mesh(placement))
    if stages := placement.stages:
        lines += writer.declare("dist.pipeline", axis=stages.axis, placement=stages.placement)
    main = writer.write_function(
        reachable([*returned, *effects], lambda value: value not in names),
        {value: f"{quote(name)}({location})" for value, name in names.items()},
        returned,
        sym_name="main",
        res_attrs=Syntax(f"[{', '.join(pins)}]") if set(pins) != {"{}"} else None,
        arg_attrs=Syntax(f"[{', '.join(ports)}]"),
    )
    return "\n".join([*lines, *writer.functions, *main, ""])
