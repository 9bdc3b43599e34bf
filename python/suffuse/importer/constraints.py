"""Layouts that the user pins inside a module."""

import ast
from collections.abc import Iterator, Mapping

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.multiprocessing.reductions import StorageWeakRef

from suffuse.constraining import CONSTRAIN
from suffuse.errors import Error
from suffuse.importer.ir.pair import Pair
from suffuse.importer.ir.printer import print_layout
from suffuse.importer.ir.value import UnsupportedError, Value, emit
from suffuse.layouts import Layout, check_layout


def pin(x: Value, layout: Layout) -> Value:
    attribute = print_layout(layout).replace("{", "{{").replace("}", "}}")
    return emit(f"dist.constrain {{0}} : {{type}} to {attribute}", [x], x.shape, x.dtype)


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


def _find_storage(node: object) -> StorageWeakRef | None:
    example = node.meta.get("val") if isinstance(node, Node) else None
    if not isinstance(example, torch.Tensor) or example.layout != torch.strided:
        return None
    return StorageWeakRef(example.untyped_storage())  # type: ignore[no-untyped-call]


def _find_written(node: Node) -> Iterator[object]:
    if isinstance(node.target, OpOverload):
        for i, formal in enumerate(node.target._schema.arguments):
            if formal.alias_info and formal.alias_info.is_write:
                yield node.args[i] if i < len(node.args) else node.kwargs.get(formal.name)


def find_stale_reads(graph: Graph) -> Iterator[Node]:
    """The ops that would miss a change in place, made on the other side of a constraint.

    In eager PyTorch a constraint returns its argument, but in the graph it returns a copy.
    """
    if not graph.find_nodes(op="call_function", target=CONSTRAIN):
        return
    copies: dict[StorageWeakRef | None, set[StorageWeakRef | None]] = {}
    stale: set[StorageWeakRef | None] = set()
    for node in graph.nodes:
        if any(_find_storage(operand) in stale for operand in node.all_input_nodes):
            yield node
        if node.target is CONSTRAIN:
            source, copy = _find_storage(node.args[0]), _find_storage(node)
            copies[copy] = copies.setdefault(source, {source})
            copies[copy].add(copy)
        for storage in map(_find_storage, _find_written(node)):
            stale |= copies.get(storage, set()) - {storage}
