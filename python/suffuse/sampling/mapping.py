"""The batch map."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Generator, Tensor

from suffuse.calling.progress import Progress
from suffuse.calling.structure import Constant, Container, Node, Place, name_place
from suffuse.compiling import compile
from suffuse.errors import Error
from suffuse.placement.layouts import check_mesh
from suffuse.sampling.running import check_tensor
from suffuse.support.tensors import describe
from suffuse.tracing.batching import emit_map
from suffuse.tracing.emitting import is_exporting
from suffuse.tracing.nesting import Paths, find_mapped, flatten, unflatten
from suffuse.tracing.wrapper import Wrapper


def map_axes(x: object, unmapped: Paths = ()) -> Any:
    """A structure like `x`, with 0 for each leaf that `map` maps and None for the others."""

    def blank(node: Node) -> Node:
        if isinstance(node, Container):
            return replace(node, items={key: blank(item) for key, item in node.items.items()})
        return Constant(None) if isinstance(node, Constant) else node

    node, leaves = flatten(x, "x")
    mapped = find_mapped(node, leaves, unmapped)
    return unflatten(blank(node), [0 if place in mapped else None for place in leaves])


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
    generator: Generator | None = None,
    progress: Progress = False,
    **options: Any,
) -> Any:
    """Stacks `f(example, **shared)` for each example along dimension 0 of the tensors in `x`.

    Each position along the mesh axis `axis` takes one run of examples, `batch_size` at a time.
    Leaves of rank 0, and those at or below a path in `unmapped`, reach every call whole.

    Inside a compiled module this becomes part of its program. Elsewhere it compiles with `options`
    and runs once, by default along all axes of their mesh but that of their stages.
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
        settings = {"seed": seed, "generator": generator, "progress": progress or None}
        for name in [*options, *(name for name, value in settings.items() if value is not None)]:
            raise Error(f"{name}: inside a compiled module, that is the program's to choose")
        return trace(everything, axis)

    # Flat lists go in and out, so that `torch.export` need not know the user's classes.
    results: list[Node] = []

    def trace_flat(*tensors: Tensor) -> list[Tensor]:
        taken = getattr(options.get("stages"), "axis", None)
        axes = [a for a in check_mesh(options.get("mesh")) if a != taken] if axis is None else axis
        result, stacked = flatten(
            trace(dict(zip(everything, tensors, strict=True)), axes), "result"
        )
        results.append(result)
        return list(stacked.values())

    program = compile(Wrapper(trace_flat, f), list(everything.values()), **options)
    stacked = program(*everything.values(), seed=seed, generator=generator, progress=progress)
    return unflatten(results[0], stacked)
