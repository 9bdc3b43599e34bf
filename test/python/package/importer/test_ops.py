"""Every entry of the importer's table, against PyTorch."""

import inspect
import operator

import pytest
import torch
from agreement import (
    Function,
    check,
    op_name,
    recording_entries,
    split_at_random,
    to_double,
)
from opinfo_samples import DECOMPOSED_OPS, FLOAT_OPS, INTEGER_OPS, find_opinfo, gather_samples
from torch.utils._pytree import tree_leaves
from written_samples import DRAWS, SAMPLES, make_input

import suffuse
from harness.sweeps import sweep_case, with_quick_share
from suffuse.importer.table import COMPLEX_TABLE, TABLE
from suffuse.importer.translate import bind

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_every_entry_has_a_test():
    # The tests below hold each sample to the entries that it claims.
    claims = [*FLOAT_OPS.values(), *INTEGER_OPS.values(), *(each[1] for each in SAMPLES.values())]
    entries = {op_name(name, table) for table in (TABLE, COMPLEX_TABLE) for name in table}
    # Every test of the sampling API goes through the last.
    assert entries == set(DRAWS).union(*claims, ["suffuse.emit"])


def test_every_entry_accepts_the_arguments_of_its_overloads():
    for name, entry in [*TABLE.items(), *COMPLEX_TABLE.items()]:
        args, kwargs = bind(operator.attrgetter(name)(torch.ops), (), {})
        try:
            inspect.signature(entry.lower).bind(None, *args, **kwargs)
        except TypeError as error:
            pytest.fail(f"{name}: {error}")


@pytest.mark.parametrize(
    ("name", "target"),
    [
        sweep_case(name, target, is_quick=target == "cpu" or i % 4 == 0)
        for i, name in enumerate(FLOAT_OPS | DECOMPOSED_OPS)
        for target in ("cpu", "cuda")
    ],
    indirect=["target"],
)
def test_float_op(name, target):
    function, inputs = gather_samples(name, torch.float32)
    assert check(function, *inputs, target=target) >= FLOAT_OPS.get(name, set())


@pytest.mark.parametrize("name", with_quick_share(FLOAT_OPS | DECOMPOSED_OPS, 24))
def test_float_op_on_a_mesh(name):
    function, inputs = gather_samples(name, torch.float32)
    assert check(function, *inputs, **split_at_random(inputs, name)) >= FLOAT_OPS.get(name, set())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", with_quick_share(FLOAT_OPS | DECOMPOSED_OPS, 12))
def test_a_narrow_op_is_as_near_as_eager(name, dtype):
    if dtype not in find_opinfo(name).supported_dtypes("cpu"):
        pytest.skip("PyTorch lacks it")
    function, inputs = gather_samples(name, dtype)
    program = suffuse.compile(Function(function), inputs, threads=1)
    # At the larger scale, a square that is rounded on its way overflows f16.
    for scale in 1, 32:
        given = [x * scale if x.is_floating_point() else x for x in inputs]
        results = program(*given), function(*given), function(*map(to_double, given))
        for got, eager, want in zip(*map(tree_leaves, results), strict=True):
            if not got.is_floating_point():
                # PyTorch leaves open which of two equal elements these name.
                assert name in ("sort", "argsort", "topk", "kthvalue", "median") or got.equal(eager)
            elif (kept := eager.isfinite() & (want.abs() < torch.finfo(dtype).max / 2)).any():
                own, theirs = ((each - want)[kept].abs().max() for each in (got, eager))
                assert own <= 1.5 * theirs + torch.finfo(dtype).eps * want[kept].abs().max()


@pytest.mark.parametrize("name", with_quick_share(INTEGER_OPS, 6))
def test_integer_op_on_a_mesh(name):
    function, inputs = gather_samples(name, torch.int64)
    assert check(function, *inputs, **split_at_random(inputs, name)) >= INTEGER_OPS[name]


@pytest.mark.parametrize("name", INTEGER_OPS)
def test_integer_op(name, target):
    function, inputs = gather_samples(name, torch.int64)
    assert check(function, *inputs, target=target) >= INTEGER_OPS[name]


@pytest.mark.parametrize("name", SAMPLES)
def test_written_sample(name, target):
    function, entries = SAMPLES[name]
    torch.manual_seed(0)
    inputs = map(make_input, inspect.signature(function).parameters)
    assert check(function, *inputs, target=target) >= entries


@pytest.mark.parametrize("name", DRAWS)
def test_noise_has_the_right_moments_and_each_draw_is_new(name):
    draw, mean, deviation = DRAWS[name]
    x = torch.zeros(100, 400)
    with recording_entries() as used:
        program = suffuse.compile(Function(lambda x: (draw(x), draw(x))), (x,), threads=1)
    first, second = ((each.double().flatten() - mean) / deviation for each in program(x, seed=1))
    assert name in used
    # Five standard errors of 40,000 draws.
    for statistic in (first.mean(), first.std() - 1, (first * second).mean()):
        assert abs(statistic) < 0.025
