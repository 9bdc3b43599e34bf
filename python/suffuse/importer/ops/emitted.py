"""The ops that `suffuse.tracing.emitting` wrote. They are not PyTorch's, and so in no family."""

import json
from collections.abc import Sequence

import torch

import suffuse.tracing.emitting  # noqa: F401  It defines the op.
from suffuse.importer.ir.compound import Argument, Body, Compound, Function, Opening, Result, Times
from suffuse.importer.ir.value import Value
from suffuse.importer.table import Expected, lowers
from suffuse.support.syntax import Syntax
from suffuse.support.tensors import DTYPES


@lowers("suffuse::emit")
def emitted(out: Expected, anchor: Value, operands: Sequence[Value], text: str) -> list[Value]:
    recipe = json.loads(text)
    types = [(tuple(shape), DTYPES[dtype]) for dtype, shape, _ in recipe["results"]]
    if recipe["kind"] == "arguments":
        return [Argument(*each) for each in types]
    if recipe["kind"] == "opening":
        return [Opening(*types[0])]
    bodies = [Body(*([operands[i] for i in part] for part in body)) for body in recipe["bodies"]]
    if recipe["kind"] == "function":
        return [Function(*types[0], bodies=bodies)]
    attributes = {
        name: Syntax(*(part if isinstance(part, str) else operands[part] for part in parts))
        for name, parts in recipe["attributes"].items()
    }
    op = Compound((), torch.int32, recipe["kind"], tuple(operands), attributes)
    op.inputs, op.bodies = operands[: recipe["inputs"]], bodies
    results: list[Value] = [
        (Times if is_handle else Result)(*types[i], operands=(op,), index=i)
        for i, (*_, is_handle) in enumerate(recipe["results"])
    ]
    op.results = results
    return results
