"""From a module to a program."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from suffuse import _native, importer
from suffuse.checks import check_devices, check_threads, check_word
from suffuse.errors import Error
from suffuse.exporting import capture_example, export, make_convention
from suffuse.layouts import check_mesh, find_layouts
from suffuse.program import COMPILER_TURN, Program, Resources, Source
from suffuse.weights import Weights


def compile(
    module: nn.Module,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    mesh: Mapping[str, int] | None = None,
    layouts: Sequence[Any] | Mapping[str, Any] | None = None,
    target: str = "cpu",
    threads: int | None = None,
    strict: bool = False,
    devices: Sequence[int] | None = None,
) -> Program:
    """Compiles `module(*args, **kwargs)` for tensors of these shapes and types.

    `mesh` gives each axis its size; without it there is one rank. `layouts` has one entry for each
    argument: None lets the compiler choose, and otherwise each dimension has None, an axis name or
    a tuple of them. `target` is "cpu", "cuda" or such as "cuda:sm_90". `threads` counts those of
    each rank, and `devices` lists the GPUs that the ranks take in turn. The program keeps a copy of
    the module's weights.
    """
    if strict is not False:
        raise Error(f"strict: expected False, as strict=True is not implemented, given {strict!r}")
    target, threads, sizes = check_word("target", target), check_threads(threads), check_mesh(mesh)
    example = capture_example(module, args, {} if kwargs is None else kwargs)
    gpus = check_devices(devices)
    if gpus and not target.startswith("cuda"):
        raise Error(f"devices: expected None, as the target is {target!r}, given {gpus}")
    if not gpus and target.startswith("cuda") and math.prod(sizes.values()) == 1:
        gpus = [device.index for device in example.devices.values() if device.type == "cuda"][:1]
    found = find_layouts(layouts, example.arguments, example.positional, sizes)
    with COMPILER_TURN:
        exported, names = export(module, example)
        inputs = [importer.InputSpec(name, found.get(name)) for name in names]
        imported = importer.import_program(exported, inputs, sizes)
        bundle, report = _native.compile(imported.text, target)
    convention = make_convention(example, exported, imported.outputs)
    weights = Weights.of_module(module, imported.weights)
    source = Source(imported.text, target)
    return Program(bundle, report, convention, weights, Resources(threads, gpus), source)
