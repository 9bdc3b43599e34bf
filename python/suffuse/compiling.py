"""From a module to a program."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from torch import nn

from suffuse import _native, importer
from suffuse.batching import in_micro_batches
from suffuse.checks import check_devices, check_threads, check_word
from suffuse.errors import Error, blaming
from suffuse.exporting import capture_example, export, make_convention
from suffuse.layouts import check_mesh, check_ranks, find_layouts, find_weight_layouts
from suffuse.options import Options, check_links, check_memory_limit, check_strict
from suffuse.program import COMPILER_TURN, Program, Resources, Source
from suffuse.stages import Stages, check_stages, checking_boundaries
from suffuse.weights import Weights


def _tidy(diagnostics: str) -> str:
    """Drops what only helps those who write IR: columns, carets and advice in its syntax."""
    kept = re.sub(r"\n\^$|\n.*: note: or, in IR, .*", "", diagnostics, flags=re.MULTILINE)
    return re.sub(r"(:\d+):1: (?:error: |(?=note: ))", r"\1: ", kept)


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

    `target` is "cpu", "cuda" or such as "cuda:sm_90". `threads` counts those of each rank, and
    `devices` lists the GPUs that the ranks take in turn. The program keeps a copy of the module's
    weights.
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
        limit = check_memory_limit(memory_limit)
        options = Options(target, check_strict(strict), is_auto, limit, check_links(links, sizes))
    gpus = check_devices(devices)
    if gpus and not target.startswith("cuda"):
        raise Error(f"devices: expected None, as the target is {target!r}, given {gpus}")
    if not gpus and target.startswith("cuda") and math.prod(sizes.values()) == 1:
        gpus = [device.index for device in example.devices.values() if device.type == "cuda"][:1]
    traced = module
    if stages and stages.micro_batch:
        batch_axes = next((layout[0] for layout in found.values() if layout), ())
        traced = in_micro_batches(
            module, list(example.arguments), stages.micro_batch, batch_axes, stages.unmapped
        )
    with COMPILER_TURN:
        with checking_boundaries(stages, module):
            exported, names = export(traced, example)
        inputs = [importer.InputSpec(name, found.get(name)) for name in names]
        imported = importer.import_program(exported, inputs, placement, caller)
        try:
            bundle, report, explanation = _native.compile(imported.text, options)
        except Error as error:
            raise Error(_tidy(str(error))) from None
    convention = make_convention(example, exported, imported.outputs)
    weights = Weights.of_module(module, imported.weights)
    source, resources = Source(imported.text, options), Resources(threads, gpus)
    return Program(bundle, report, explanation, convention, weights, resources, source)
