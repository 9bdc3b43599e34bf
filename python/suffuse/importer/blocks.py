"""Writes out the calls of a block that tracing has only noted."""

from typing import Any

from torch.fx import Graph, Node

from suffuse.importer.repeats import is_renaming
from suffuse.tracing.blocks import ENTER_BLOCK, LEAVE_BLOCK, REPEAT_BLOCK


def _get_calls(node: Node) -> list[tuple[str, tuple[str, Any]]]:
    return list((node.meta.get("nn_module_stack") or {}).items())


def _copy_block(repeat: Node) -> list[Node]:
    """Gives the results."""
    arguments: Any = repeat.args
    left, operands, _ = arguments
    entered, results = left.args
    copies = dict(zip(entered.args[0], operands, strict=True))
    own, outer = _get_calls(entered), _get_calls(repeat)
    old_path, new_path = (calls[-1][1][0] if calls else "" for calls in (own, outer))
    node = entered
    while (node := node.next) is not left:
        if is_renaming(node):
            operand = node.all_input_nodes[0]
            copies[node] = copies.get(operand, operand)
        elif node.target not in (ENTER_BLOCK, LEAVE_BLOCK):
            copy = copies[node] = repeat.graph.node_copy(node, lambda x: copies.get(x, x))
            copy.meta["nn_module_stack"] = dict(outer) | {
                f"{key}@{repeat.name}": (new_path + path.removeprefix(old_path), cls)
                for key, (path, cls) in _get_calls(node)[len(own) :]
            }
    return [copies.get(result, result) for result in results]


def expand_blocks(graph: Graph) -> None:
    for repeat in graph.find_nodes(op="call_function", target=REPEAT_BLOCK):
        with graph.inserting_before(repeat):
            results = _copy_block(repeat)
        for user in list(repeat.users):
            user.replace_all_uses_with(results[user.args[1]])
            graph.erase_node(user)
        graph.erase_node(repeat)
    for target in (LEAVE_BLOCK, ENTER_BLOCK):
        for mark in graph.find_nodes(op="call_function", target=target):
            graph.erase_node(mark)
