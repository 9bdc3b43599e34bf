"""Gives a program a backward pass, which the compiler then writes out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch

from suffuse.importer.eager import EagerOp
from suffuse.importer.interface import Backward, Wanted
from suffuse.importer.ir.compound import Compound, emit_compound
from suffuse.importer.ir.printer import NO_CALL, Call, reachable
from suffuse.importer.ir.value import Value
from suffuse.support.syntax import Segments


def _passes_gradients(value: Value) -> bool:
    return value.op != "grad.detach" and (value.is_float or isinstance(value, Compound | EagerOp))


def find_dependence(values: Sequence[Value], roots: Sequence[Value]) -> Mapping[Value, int]:
    """For `values` and what they are made from, a bit for each root that would get a gradient."""
    bits = defaultdict(int, {root: 1 << index for index, root in enumerate(roots)})
    for value in reachable(values, lambda x: x not in bits and _passes_gradients(x)):
        for operand in value.operands:
            bits[value] |= bits[operand]
    return bits


def add_backward(
    results: Sequence[Value], inputs: Mapping[Value, str], weights: Mapping[Value, str]
) -> tuple[Backward | None, Call]:
    """For those of `inputs` and `weights` that a result depends on, if there are any."""
    roots = [*inputs, *weights]
    bits = find_dependence(results, roots)
    indices = [index for index, result in enumerate(results) if bits[result]]
    if not indices:
        return None, NO_CALL
    outputs = [results[index] for index in indices]
    sources = {
        root: found
        for bit, root in enumerate(roots)
        if (found := tuple(i for i, output in enumerate(outputs) if bits[output] >> bit & 1))
    }
    arguments = {Value(results[i].shape, results[i].dtype): f"cotangent {i}" for i in indices}
    present = Value((len(outputs),), torch.bool) if len(outputs) > 1 else None
    operands = Segments(outputs, [*arguments], [*sources], present)
    if present is not None:
        arguments[present] = "cotangents present"
    wanted = Wanted(*(tuple(x[root] for root in sources if root in x) for x in (inputs, weights)))
    call = Call(arguments, emit_compound("grad.vjp", operands, [*sources]), indices, [*sources])
    return Backward(tuple(indices), wanted, tuple(sources.values())), call
