"""Compares the two calls of a function that was traced twice, and drops one of them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.node import map_arg

from suffuse.errors import StateError
from suffuse.importer.assertions import ASSERTIONS
from suffuse.importer.origin import Origin, find_origin
from suffuse.support.digests import digest_values
from suffuse.support.meta import has_values
from suffuse.support.tensors import is_dense
from suffuse.tracing.repeats import NO_STATE, REPEAT

_aten = torch.ops.aten
_COPIES = (_aten.clone.default, _aten.detach.default, _aten.alias.default)


def is_renaming(node: Node) -> bool:
    """An op such as `to` may return its operand, which then goes by the op's node."""
    values = [each.meta.get("val") for each in (node, *node.all_input_nodes[:1])]
    tensors = [x for x in values if isinstance(x, torch.Tensor) and is_dense(x)]
    if node.target in _COPIES or len(tensors) < 2:
        return False
    # A real tensor has another fake one at each use.
    if getattr(node.target, "overloadpacket", None) is _aten.to:
        return len({(x.dtype, x.device) for x in tensors}) == 1
    if len({x.untyped_storage()._cdata for x in tensors}) > 1:
        return False
    a, b = (repr((x.storage_offset(), x.shape, x.stride(), x.dtype, x.is_conj())) for x in tensors)
    return a == b


class _Numbering:
    """Gives the same number to nodes that compute the same."""

    def __init__(self, exported: ExportedProgram) -> None:
        self._module = exported.graph_module
        self._numbers: dict[Hashable, int] = {}
        # A literal is another constant in each call.
        constants = exported.graph_signature.inputs_to_lifted_tensor_constants
        self._literals = {
            placeholder: (tensor.dtype, tensor.shape, digest_values(tensor))
            for placeholder, name in constants.items()
            if has_values(tensor := exported.constants[name])
        }

    def number(self, labels: Mapping[Node, Hashable]) -> dict[Node, int]:
        found: dict[Node, int] = {}
        for node in self._module.graph.nodes:
            if node not in labels and (node.target in _COPIES or is_renaming(node)):
                found[node] = found[node.all_input_nodes[0]]
                continue
            key = labels[node] if node in labels else self._describe(node, found)
            found[node] = self._numbers.setdefault(key, len(self._numbers))
        return found

    def _describe(self, node: Node, found: Mapping[Node, int]) -> Hashable:
        if node.op == "placeholder":
            return self._literals.get(node.name, node)
        if node.op == "get_attr":
            return getattr(getattr(self._module, str(node.target)), "code", node)
        return node.target, repr(map_arg((node.args, node.kwargs), lambda x: {"node": found[x]}))


def _label(kind: str, arguments: Sequence[Node]) -> dict[Node, Hashable]:
    return {node: (kind, index) for index, node in enumerate(arguments)}


def _find_calls(marker: Node) -> tuple[Sequence[Node], Sequence[Node], int]:
    """What the first call and the second have made, after this many arguments."""
    arguments: Any = marker.args
    _, kept, dropped, count, is_first_kept, _ = arguments
    return (kept, dropped, count) if is_first_kept else (dropped, kept, count)


def _find_sources(made: Sequence[Node], count: int, after: Sequence[Node]) -> set[Node]:
    """The nodes that a call's results come from, as far as they follow all of `after`."""
    found, pending = set(made[:count]), list(made[count:])
    while pending:
        if (node := pending.pop()) not in found and all(node > each for each in after):
            found.add(node)
            pending += node.all_input_nodes
    return found - set(made[:count])


def _find_kept_draw(marker: Node) -> Node | None:
    """Noise that the second call takes from the first, where a program would draw anew."""
    first, second, count = _find_calls(marker)
    own, other = (_find_sources(made, count, first[:count][-1:]) for made in (first, second))
    is_drawn = torch.Tag.nondeterministic_seeded
    return min((x for x in own & other if is_drawn in getattr(x.target, "tags", ())), default=None)


def _find_difference(numbering: _Numbering, marker: Node) -> Node | None:
    """The first op of the second call that has no like in the first."""
    first, second, count = _find_calls(marker)
    old = numbering.number(_label("argument", first[:count]))
    new = numbering.number(_label("stale", first[:count]) | _label("argument", second[:count]))
    known = set(old.values())
    node = next((b for a, b in zip(first, second, strict=True) if old[a] != new[b]), None)
    own = set(second[:count])
    for each in marker.graph.nodes:
        if not own.isdisjoint(each.all_input_nodes):
            own.add(each)
    while node is not None:
        earlier = (x for x in node.all_input_nodes if new[x] not in known and x in own)
        if (operand := next(earlier, None)) is None:
            break
        node = operand
    return node


def _drop_call(marker: Node) -> None:
    arguments: Any = marker.args
    results, _, dropped, count, *_ = arguments
    for user in list(marker.users):
        user.replace_all_uses_with(results[user.args[1]])
        marker.graph.erase_node(user)
    tainted = set(dropped[:count])
    marker.graph.erase_node(marker)
    for node in list(marker.graph.nodes):
        if not tainted.isdisjoint(node.all_input_nodes):
            tainted.add(node)
            if node.target in ASSERTIONS:
                marker.graph.erase_node(node)


def check_repeats(exported: ExportedProgram, caller: Origin) -> None:
    markers = exported.graph.find_nodes(op="call_function", target=REPEAT)
    numbering = _Numbering(exported) if markers else None
    for marker in markers:
        if numbering and (node := _find_difference(numbering, marker)):
            raise StateError(
                f"{find_origin(node, caller)}: this gives something else once a call has changed "
                f"{marker.args[-1]}, but {NO_STATE}"
            )
        if node := _find_kept_draw(marker):
            raise StateError(
                f"{find_origin(node, caller)}: this noise is kept in {marker.args[-1]} for the "
                f"next call, but {NO_STATE}"
            )
        _drop_call(marker)
