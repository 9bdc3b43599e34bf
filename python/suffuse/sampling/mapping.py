"""The batch map."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from suffuse.calling import find_device
from suffuse.checks import check_integer
from suffuse.compiling import compile
from suffuse.emitting import emit, is_exporting, separate, spell_types, trace_body
from suffuse.errors import Error
from suffuse.progress import Progress
from suffuse.sampling.attributes import spell
from suffuse.sampling.nesting import flatten, unflatten
from suffuse.sampling.running import Wrapper, check_tensor
from suffuse.structure import Constant, Container, Node, Place, name_place
from suffuse.tensors import TensorType, describe

# Keys from the root, in a tuple or joined by dots.
Paths = Sequence[str | tuple[str | int, ...]]


def _has_path(node: Node, keys: Sequence[str]) -> bool:
    if not keys:
        return True
    items = node.items.items() if isinstance(node, Container) else ()
    return any(str(key) == keys[0] and _has_path(item, keys[1:]) for key, item in items)


def find_mapped(node: Node, leaves: Mapping[Place, Tensor], unmapped: Paths) -> list[Place]:
    """The leaves that have dimensions, and lie at or below none of the paths."""
    listed = [unmapped] if isinstance(unmapped, str) else unmapped
    paths = [p.split(".") if isinstance(p, str) else [str(key) for key in p] for p in listed]
    for path in paths:
        if not _has_path(node, path):
            raise Error(f"unmapped: the path '{'.'.join(path)}' matches nothing")
    return [
        place
        for place, tensor in leaves.items()
        if tensor.ndim > 0
        and not any([str(key) for key in place[1 : len(path) + 1]] == path for path in paths)
    ]


def map_axes(x: object, unmapped: Paths = ()) -> Any:
    """A structure like `x`, with 0 for each leaf that `map` maps and None for the others."""

    def blank(node: Node) -> Node:
        if isinstance(node, Container):
            return replace(node, items={key: blank(item) for key, item in node.items.items()})
        return Constant(None) if isinstance(node, Constant) else node

    node, leaves = flatten(x, "x")
    mapped = find_mapped(node, leaves, unmapped)
    return unflatten(blank(node), [0 if place in mapped else None for place in leaves])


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
    axes = [axis] if isinstance(axis, str) else list(axis or ())
    nodes: list[Node] = []

    def apply(_: Tensor, *parts: Tensor) -> list[Tensor]:
        node, leaves = flatten(function(dict(zip(batches, parts, strict=True))), "result")
        nodes.append(node)
        if not leaves:
            raise Error("f: expected it to return a tensor, given none")
        return list(leaves.values())

    inputs = list(batches.values())
    examples = [TensorType(each.dtype, tuple(each.shape[1:])) for each in inputs]
    device = find_device({name_place(place): batch for place, batch in batches.items()})
    body = trace_body(apply, [TensorType(torch.int64, ()), *examples], device)
    results = [TensorType(each.dtype, (count, *each.shape)) for each in body.yields]
    words = [
        "sampler.map (",
        *separate(inputs),
        f") batch_size {size} over {spell(axes)}{' interleaved' * is_interleaved}",
        f" : ({spell_types(*inputs)}) -> ({spell_types(*results)})",
    ]
    return unflatten(nodes[0], emit(words, results, body, body.yields[0].device))


def _count_examples(batches: Mapping[Place, Tensor]) -> int:
    if not batches:
        raise Error("x: expected a tensor to map over, given none that has a dimension")
    first, *_ = batches
    for place, batch in batches.items():
        if len(check_tensor(name_place(place), batch)) != len(batches[first]):
            raise Error(
                f"{name_place(place)}: expected {len(batches[first])} examples as in "
                f"{name_place(first)}, given {describe(batch)}; list it as unmapped to share it"
            )
    return len(batches[first])


def map(
    f: Callable[..., Any],
    x: object,
    batch_size: int | None = None,
    *,
    axis: str | Sequence[str] | None = None,
    shared: Mapping[str, Any] | None = None,
    unmapped: Paths = (),
    interleaved: bool = False,
    seed: int | None = None,
    progress: Progress = False,
    **options: Any,
) -> Any:
    """Stacks `f(example, **shared)` for each example along dimension 0 of the tensors in `x`.

    Each position along the mesh axis `axis` takes one run of examples, `batch_size` at a time.
    Leaves of rank 0, and those at or below a path in `unmapped`, reach every call whole.

    Inside a compiled module this becomes part of its program. Elsewhere it compiles with `options`
    and runs once, by default along all axes of their mesh.
    """
    node, leaves = flatten(x, "x")
    mapped = find_mapped(node, leaves, unmapped)
    count = _count_examples({place: leaves[place] for place in mapped})
    shared_node, shared_leaves = flatten(dict(shared or {}), "shared")
    everything = {**leaves, **shared_leaves}

    def trace(tensors: Mapping[Place, Tensor], axes: str | Sequence[str] | None) -> Any:
        def apply(parts: dict[Place, Tensor]) -> object:
            example = unflatten(node, [parts.get(place, tensors[place]) for place in leaves])
            return f(example, **unflatten(shared_node, [tensors[p] for p in shared_leaves]))

        batches = {place: tensors[place] for place in mapped}
        return emit_map(apply, batches, count, batch_size, axes, interleaved)

    if is_exporting():
        if options or seed is not None or progress:
            given = [*options, "seed" if seed is not None else "progress"][0]
            raise Error(f"{given}: inside a compiled module, that is the program's to choose")
        return trace(everything, axis)

    # Flat lists go in and out, so that `torch.export` need not know the user's classes.
    results: list[Node] = []

    def trace_flat(*tensors: Tensor) -> list[Tensor]:
        axes = list(options.get("mesh") or ()) if axis is None else axis
        result, stacked = flatten(
            trace(dict(zip(everything, tensors, strict=True)), axes), "result"
        )
        results.append(result)
        return list(stacked.values())

    program = compile(Wrapper(trace_flat, f), list(everything.values()), **options)
    stacked = program(*everything.values(), seed=seed or 0, progress=progress)
    return unflatten(results[0], stacked)
