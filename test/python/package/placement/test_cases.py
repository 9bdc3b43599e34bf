"""Every sharding case: its values against PyTorch in float64, and its traffic."""

import functools

import pytest
import torch
from cases import CASES
from samples import in_float64

import suffuse
from harness.compare import assert_near, assert_same_bits
from harness.sweeps import quick_on_cpu_only, sweep_case


def as_tuple(result):
    return (result,) if isinstance(result, torch.Tensor) else tuple(result)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@quick_on_cpu_only
def test_case(case, target):
    module, inputs = case.build()
    program = suffuse.compile(module, inputs, mesh=case.mesh, layouts=case.layouts, target=target)
    results, references = as_tuple(program(*inputs)), as_tuple(in_float64(module, inputs))
    for got, want in zip(results, references, strict=True):
        assert_near(got.double().numpy(), want.double().numpy(), case.rtol, context=case.why)
    if case.max_bytes is not None:
        assert max(program.report()["bytes_sent"]) <= case.max_bytes, program.explain()


@pytest.mark.parametrize(
    "case",
    [sweep_case(case, name=case.name, is_quick="diffusers" not in case.name) for case in CASES],
)
@quick_on_cpu_only
def test_an_exact_case_has_the_bits_of_one_rank(case, target):
    module, inputs = case.build()
    exact = functools.partial(suffuse.compile, module, inputs, target=target, exact=True)
    one, split = exact(threads=2), exact(mesh=case.mesh, layouts=case.layouts, threads=1)
    results = one(*inputs), split(*inputs), in_float64(module, inputs)
    for whole, got, want in zip(*map(as_tuple, results), strict=True):
        assert_near(got.double().numpy(), want.double().numpy(), case.rtol, context=case.why)
        assert_same_bits(got, whole)
