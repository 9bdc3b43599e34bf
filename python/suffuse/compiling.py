"""From a module to a program."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from suffuse import _native, importer
from suffuse.checks import check_threads, check_word
from suffuse.errors import Error
from suffuse.exporting import capture_example, export, make_convention
from suffuse.layouts import check_mesh, find_layouts
from suffuse.program import COMPILER_TURN, Program, Source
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
) -> Program:
    """Compiles `module(*args, **kwargs)` for tensors of these shapes and types.

    `mesh` gives each axis its size; without it there is one rank. `layouts` has one entry for each
    argument: None lets the compiler choose, and otherwise each dimension has None, an axis name or
    a tuple of them. `target` is "cpu", "cuda" or such as "cuda:sm_90". `threads` counts those of
    each rank. The program keeps a copy of the module's weights.
    """
    if strict is not False:
        raise Error(f"strict: expected False, as strict=True is not implemented, given {strict!r}")
    target, threads, sizes = check_word("target", target), check_threads(threads), check_mesh(mesh)
    example = capture_example(module, args, {} if kwargs is None else kwargs)
    found = find_layouts(layouts, example.arguments, example.positional, sizes)
    with COMPILER_TURN:
        exported, names = export(module, example)
        inputs = [importer.InputSpec(name, found.get(name)) for name in names]
        imported = importer.import_program(exported, inputs, sizes)
        bundle, report = _native.compile(imported.text, target)
    convention = make_convention(example, exported, imported.outputs)
    weights = Weights.of_module(module, imported.weights)
    return Program(bundle, report, convention, weights, threads, Source(imported.text, target))
