"""Every sharding case: its values against PyTorch in float64, and its traffic."""

import pytest
import torch
from cases import CASES
from samples import in_float64

import suffuse
from harness.compare import assert_near


def as_tuple(result):
    return (result,) if isinstance(result, torch.Tensor) else tuple(result)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, target):
    module, inputs = case.build()
    program = suffuse.compile(module, inputs, mesh=case.mesh, layouts=case.layouts, target=target)
    results, references = as_tuple(program(*inputs)), as_tuple(in_float64(module, inputs))
    for got, want in zip(results, references, strict=True):
        assert_near(got.double().numpy(), want.double().numpy(), case.rtol, context=case.why)
    if case.max_bytes is not None:
        assert max(program.report()["bytes_sent"]) <= case.max_bytes, program.explain()
