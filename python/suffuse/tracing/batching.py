"""Writes the batch map into the module being traced."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from suffuse.calling.structure import Node, Place, build, name_place
from suffuse.errors import Error, blaming
from suffuse.placement.layouts import Layout
from suffuse.placement.stages import Stages
from suffuse.support.checks import check_integer
from suffuse.support.syntax import Attribute, strings
from suffuse.support.tensors import TensorType, describe, find_device
from suffuse.tracing.emitting import emit, trace_body
from suffuse.tracing.exporting import Example, list_inputs
from suffuse.tracing.nesting import Paths, find_batches, find_mapped, flatten, unflatten
from suffuse.tracing.wrapper import Wrapper


def emit_map(
    function: Callable[[dict[Place, Tensor]], object],
    batches: Mapping[Place, Tensor],
    count: int,
    batch_size: int | None,
    axis: str | Sequence[str] | None,
    is_interleaved: bool,
) -> Any:
    """Stacks what `function` gives for each of `count` examples, from its part of `batches`."""
    size = 1 if batch_size is None else check_integer("batch_size", batch_size, 1, 2**32)
    axes: Sequence[Any] = [] if axis is None else axis if isinstance(axis, list | tuple) else [axis]
    if not all(isinstance(each, str) for each in axes):
        raise Error(f"the axis of a map: expected a mesh axis or several, given {describe(axis)}")
    nodes: list[Node] = []

    def apply(_: Tensor, *parts: Tensor) -> list[Tensor]:
        node, leaves = flatten(function(dict(zip(batches, parts, strict=True))), "result")
        nodes.append(node)
        if not leaves:
            raise Error("f: expected it to return a tensor, given none")
        for place, leaf in leaves.items():
            if not leaf.numel():
                raise Error(f"f: its {name_place(place)} is empty, which a map cannot stack")
        return list(leaves.values())

    inputs = list(batches.values())
    examples = [TensorType(each.dtype, tuple(each.shape[1:])) for each in inputs]
    device = find_device({name_place(place): batch for place, batch in batches.items()})
    body = trace_body(apply, [TensorType(torch.int64, ()), *examples], device)
    results = [TensorType(each.dtype, (count, *each.shape)) for each in body.results]
    how: dict[str, Attribute] = {"axes": strings(axes), "interleaved": is_interleaved}
    device = body.results[0].device
    return unflatten(
        nodes[0], emit("sampler.map", inputs, results, body, device, batch_size=size, **how)
    )


def find_batched_inputs(example: Example, unmapped: Paths) -> list[object]:
    """The names of those that micro-batches cut up."""
    slots = {slot.port: slot for slot in list_inputs(example)}
    made = {
        port: torch.empty(slot.type.shape, dtype=slot.type.dtype, device="meta")
        for port, slot in slots.items()
    }
    arguments = {n: build(node, lambda s: made[s.port]) for n, node in example.arguments.items()}
    node, leaves = flatten(arguments, "arguments")
    ports = dict(zip(leaves, slots, strict=True))
    return [ports[place] for place in find_mapped(node, leaves, unmapped) if len(leaves[place]) > 1]


def in_micro_batches(
    module: nn.Module, example: Example, layouts: Mapping[Any, Layout], stages: Stages | None
) -> nn.Module:
    """`module`, on interleaved micro-batches if `stages` asks for those."""
    if not stages or not stages.micro_batch:
        return module
    names, size, unmapped = list(example.arguments), stages.micro_batch, stages.unmapped
    axes = next((layout[0] for layout in layouts.values() if layout), ())

    def trace(*args: Any, **kwargs: Any) -> Any:
        node, leaves = flatten(dict(zip(names, args, strict=False)) | kwargs, "arguments")
        mapped = {place: leaves[place] for place in find_mapped(node, leaves, unmapped)}
        if not mapped:
            raise Error("stages: micro_batch: expected an argument that has a batch, given none")
        count = next((len(leaf) for leaf in mapped.values() if len(leaf) > 1), 1)
        with blaming("stages: micro_batch"):
            batches = find_batches(mapped, count)

        def trace_one(parts: dict[Place, Tensor]) -> object:
            own = unflatten(node, [parts.get(place, leaf) for place, leaf in leaves.items()])
            positional = [own.pop(name) for name in names[: len(args)]]
            result, tensors = flatten(module(*positional, **own), "result")
            for place, tensor in tensors.items():
                if tensor.shape[:1] != (1,):
                    raise Error(
                        f"stages: micro_batch: {name_place(place)}: expected a batch of 1 for one "
                        f"example, given {describe(tensor)}"
                    )
            return unflatten(result, [tensor.squeeze(0) for tensor in tensors.values()])

        return emit_map(trace_one, batches, count, size, axes, is_interleaved=True)

    return Wrapper(trace, module)
