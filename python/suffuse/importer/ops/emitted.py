"""The ops that `suffuse.emitting` wrote. They are not PyTorch's, and so in no family."""

import json
from collections.abc import Sequence

import torch

import suffuse.emitting  # noqa: F401  It defines the op.
from suffuse.importer.ir.compound import Argument, Compound, Function, Result
from suffuse.importer.ir.value import Value
from suffuse.importer.table import Expected, lowers
from suffuse.tensors import DTYPES


@lowers("suffuse::emit")
def emitted(out: Expected, anchor: Value, operands: Sequence[Value], text: str) -> list[Value]:
    recipe = json.loads(text)
    types = [(tuple(shape), DTYPES[dtype]) for dtype, shape in recipe["results"]]
    if recipe["kind"] == "arguments":
        return [Argument(*each) for each in types]
    end = len(operands) - recipe["yields"]
    arguments, yields = operands[end - recipe["arguments"] : end], operands[end:]
    if recipe["kind"] == "function":
        return [Function(*types[0], arguments=arguments, yields=yields)]
    op = Compound((), torch.int32, recipe["text"], tuple(operands), results=len(types))
    op.arguments, op.yields = arguments, yields
    return [Result(*each, operands=(op,), index=i) for i, each in enumerate(types)]
