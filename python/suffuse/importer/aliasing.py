"""Finds changes in place that would mean something else in a compiled program."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.multiprocessing.reductions import StorageWeakRef

from suffuse.placement.constraining import CONSTRAIN
from suffuse.support.schemas import find_written
from suffuse.tracing.emitting import EMIT, list_openings


def _find_storage(node: object) -> StorageWeakRef | None:
    example = node.meta.get("val") if isinstance(node, Node) else None
    if not isinstance(example, torch.Tensor) or example.layout != torch.strided:
        return None
    return StorageWeakRef(example.untyped_storage())  # type: ignore[no-untyped-call]


def _find_written(node: Node) -> Iterator[object]:
    if isinstance(node.target, OpOverload):
        yield from find_written(node.target, node.args, node.kwargs)


def _is_literal(node: Node) -> bool:
    """`torch.tensor` makes a new tensor each time, though its example shares the constant's."""
    is_detached = any(user.target is torch.ops.aten.detach.default for user in node.users)
    return node.target is torch.ops.aten.lift_fresh_copy.default and is_detached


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


def find_writes_across_detach(graph: Graph) -> Iterator[Node]:
    """The ops that change a tensor whose memory is also used on the other side of a `detach`.

    In a program that has gradients, a detached tensor is a copy.
    """
    # For each node, the one that has made its memory or has last detached it.
    sides: dict[Node, Node] = {}
    # By storage, the ops that have changed it, each with the side that it went through.
    writers: dict[StorageWeakRef | None, dict[Node, Node]] = defaultdict(dict)
    inputs: set[StorageWeakRef | None] = set()
    for node in graph.nodes:
        for operand in node.all_input_nodes:
            for side, writer in writers[_find_storage(operand)].items():
                if side is not sides[operand] and sides[operand] < writer:
                    yield writer
        storage = _find_storage(node)
        sharers = (x for x in node.all_input_nodes if storage and _find_storage(x) in {storage})
        sides[node] = next((sides[x] for x in sharers), node)
        if _is_literal(node) or node.target is torch.ops.aten.detach.default:
            sides[node] = node
        elif node.op == "placeholder" and not all(map(_is_literal, node.users)):
            inputs.add(storage)
        for written in _find_written(node):
            if isinstance(written, Node) and (storage := _find_storage(written)):
                writers[storage][sides[written]] = node
                if storage in inputs and sides[written].op != "placeholder":
                    yield node


def find_writes_to_constants(graph: Graph, constants: Collection[str]) -> Iterator[Node]:
    """The ops that change one of the placeholders named, which are plain tensors of the user's."""
    held = [node for node in graph.find_nodes(op="placeholder") if node.name in constants]
    storages = {_find_storage(x) for x in held if not all(map(_is_literal, x.users))} - {None}
    for node in graph.nodes:
        if not storages.isdisjoint(map(_find_storage, _find_written(node))):
            yield node


def find_writes_out_of_bodies(graph: Graph) -> Iterator[Node]:
    """The ops in the body of a loop, guidance or map that change a tensor from before it."""
    places = {node: place for place, node in enumerate(graph.nodes)}
    calls = graph.find_nodes(op="call_function", target=EMIT)
    bodies = [(places[opening], places[call]) for call in calls for opening in list_openings(call)]
    if not bodies:
        return
    births: dict[StorageWeakRef | None, int] = {}
    for node, place in places.items():
        if _is_literal(node) or _find_storage(node) not in births:
            births[_find_storage(node)] = place
        for storage in filter(None, map(_find_storage, _find_written(node))):
            if any(births[storage] < start < place < end for start, end in bodies):
                yield node
