"""With `exact`, no op's bits depend on the mesh, on a batch around it, or on gradients."""

import pytest
import torch
from agreement import Function, split_at_random
from opinfo_samples import DECOMPOSED_OPS, FLOAT_OPS, find_opinfo, gather_samples
from torch.utils._pytree import tree_leaves

import suffuse
from harness.compare import assert_same_bits
from harness.sweeps import with_quick_share

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def as_mappable(results):
    filled = [x for x in tree_leaves(results) if x.numel()]
    return [torch.view_as_real(x) if x.is_complex() else x for x in filled]


def assert_all_same(results, wanted, context):
    for i, pair in enumerate(zip(tree_leaves(results), tree_leaves(wanted), strict=True)):
        got, want = (torch.view_as_real(x) if x.is_complex() else x for x in pair)
        assert_same_bits(got, want, f"result {i} {context}")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", with_quick_share(FLOAT_OPS | DECOMPOSED_OPS, 97))
def test_op(name, dtype):
    if dtype not in find_opinfo(name).supported_dtypes("cpu"):
        pytest.skip("PyTorch lacks it")
    function, inputs = gather_samples(name, dtype)

    def run(function, inputs, **options):
        return suffuse.compile(Function(function), inputs, exact=True, threads=1, **options)(
            *inputs
        )

    alone = run(function, inputs)
    assert_all_same(run(function, inputs, **split_at_random(inputs, name)), alone, "on a mesh")

    def run_twice(*inputs):
        twice = [x.expand(2, *x.shape) for x in inputs]
        return [x[1] for x in suffuse.map(lambda one: as_mappable(function(*one)), twice, 2)]

    assert_all_same(run(run_twice, inputs), as_mappable(alone), "in a batch")
    if find_opinfo(name).supports_autograd:
        tracked = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
        assert_all_same(run(function, tracked), alone, "with gradients")
