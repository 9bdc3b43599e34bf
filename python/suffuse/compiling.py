"""From a module to a program."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from torch import Tensor, nn

from suffuse import importer, toolchain
from suffuse.errors import Error, blaming
from suffuse.importer.origin import Origin
from suffuse.placement.layouts import (
    Layout,
    check_mesh,
    check_ranks,
    find_layouts,
    find_weight_layouts,
)
from suffuse.placement.options import (
    Options,
    check_links,
    check_memory_limit,
    check_precision,
    check_strict,
)
from suffuse.placement.stages import Stages, check_stages, checking_boundaries
from suffuse.program import Program, Source
from suffuse.sessions import Resources, find_session
from suffuse.support.checks import check_devices, check_threads, check_word
from suffuse.tracing.batching import find_batched_inputs, in_micro_batches
from suffuse.tracing.exporting import (
    Example,
    Trace,
    capture_example,
    export,
    list_inputs,
    make_convention,
    plainly,
)
from suffuse.tracing.guards import Guards
from suffuse.tracing.mixing import check_examples_apart
from suffuse.tracing.wrapper import find_model
from suffuse.weights.values import Weights


def _capture(
    example: Example,
    layouts: Mapping[Any, Layout],
    placement: importer.Placement,
    caller: Origin,
    module: nn.Module,
) -> tuple[Trace, importer.Imported]:
    stages, traced = placement.stages, module
    if stages and stages.micro_batch:
        batch_axes = next((layout[0] for layout in layouts.values() if layout), ())
        names = list(example.arguments)
        traced = in_micro_batches(module, names, stages.micro_batch, batch_axes, stages.unmapped)
    ports = [str(slot.port) for slot in list_inputs(example)]
    inputs = [importer.InputSpec(name, layouts.get(name)) for name in ports]
    with plainly(module):
        with checking_boundaries(stages, module):
            trace = export(traced, example)
        return trace, importer.import_program(trace.program, inputs, placement, caller)


def _retrace(
    text: str, capture: Callable[[nn.Module], tuple[Trace, importer.Imported]], module: nn.Module
) -> Mapping[str, Tensor] | None:
    try:
        _, imported = capture(module)
    except Error:
        return None
    return imported.weights if imported.text == text else None


def compile(
    module: nn.Module,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    mesh: Mapping[str, int] | None = None,
    layouts: Sequence[Any] | Mapping[str, Any] | Literal["auto"] | None = None,
    weight_layouts: Mapping[str, Any] | None = None,
    stages: Stages | None = None,
    ranks: Sequence[int] | None = None,
    memory_limit: int | str | None = None,
    links: Mapping[str, Mapping[str, float | str]] | None = None,
    target: str = "cpu",
    precision: Literal["f32", "tf32"] = "f32",
    threads: int | None = None,
    strict: bool = False,
    devices: Sequence[int] | None = None,
) -> Program:
    """Compiles `module(*args, **kwargs)` for tensors of these shapes and types.

    `mesh` gives each axis its size; without it there is one rank. `ranks` fills it in row-major
    order. `layouts` has one entry for each argument: None lets the compiler choose, and otherwise
    each dimension has None, an axis name or a tuple of them. With "auto" it picks the split itself.
    `weight_layouts` maps patterns of weights' names to layouts. `memory_limit` is for each rank, in
    bytes or such as "24 GiB". `links` gives axes a "latency" and a "bandwidth". `strict` refuses
    any reshard that `suffuse.constrain` does not ask for. `stages` cuts it into a pipeline.

    `target` is "cpu", "cuda" for this machine's GPU, or such as "cuda:sm_90". `precision="tf32"`
    puts f32 products on a GPU's tensor cores. `threads` counts those of each rank, and `devices`
    lists the GPUs that the ranks take in turn. The programs of a module keep one copy of its
    weights between them.
    """
    target, threads = check_word("target", target), check_threads(threads)
    example = capture_example(module, args, {} if kwargs is None else kwargs)
    caller = importer.find_caller()
    with blaming(caller):
        sizes = check_mesh(mesh)
        is_auto = isinstance(layouts, str) and layouts == "auto"
        pinned = None if is_auto else layouts
        found = find_layouts(pinned, example.arguments, example.positional, sizes)
        by_weight = find_weight_layouts(weight_layouts, module, sizes)
        stages = check_stages(stages, module, sizes)
        placement = importer.Placement(sizes, check_ranks(ranks, sizes), by_weight, stages)
        options = Options(
            target,
            check_strict(strict),
            is_auto,
            check_memory_limit(memory_limit),
            check_links(links, sizes),
            check_precision(precision),
        )
    gpus = check_devices(devices)
    if gpus and not target.startswith("cuda"):
        raise Error(f"devices: expected None, as the target is {target!r}, given {gpus}")
    if not gpus and target.startswith("cuda") and math.prod(sizes.values()) == 1:
        gpus = [device.index for device in example.devices.values() if device.type == "cuda"][:1]
    capture = functools.partial(_capture, example, found, placement, caller)
    with toolchain.COMPILER_TURN:
        trace, imported = capture(module)
        if stages and stages.micro_batch:
            with blaming("stages: micro_batch"):
                check_examples_apart(module, example, find_batched_inputs(example, stages.unmapped))
        bundle, report, explanation = toolchain.compile(imported.text, options)
        model = find_model(module)
        resources = Resources(target.partition(":")[0], threads, (*gpus,))
        session = find_session(model, resources, math.prod(sizes.values()))
        weights = Weights.of_module(model, imported.weights, resources.target, session.copies)
        retrace = functools.partial(_retrace, imported.text, capture)
        guards = Guards(module, trace.filled, weights, imported.weights, retrace)
    convention = make_convention(module, example, trace, imported)
    source = Source(imported.text, options, guards)
    return Program(bundle, report, explanation, convention, weights, session, source)
