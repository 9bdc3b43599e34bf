"""The gradient of every entry of the importer's table, against PyTorch's in float64."""

import inspect
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from agreement import Function, assert_agrees, split_at_random, to_double
from opinfo_samples import DECOMPOSED_OPS, FLOAT_OPS, find_opinfo, gather_samples
from samples import refused
from torch.utils._pytree import tree_leaves
from written_samples import SAMPLES, make_input

import suffuse
from harness.sweeps import with_quick_share

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def is_inexact(x):
    return x.is_floating_point() or x.is_complex()


def find_gradients(function, inputs, like=None):
    """Of a random projection of the results. `like` has the types that the draws are rounded to."""
    inputs = [x.detach().clone().requires_grad_(is_inexact(x)) for x in inputs]
    results = tree_leaves(function(*inputs))
    draws = torch.Generator().manual_seed(0)
    cotangents = [
        torch.randn(x.shape, dtype=x.dtype if is_inexact(x) else None, generator=draws)
        for x in like or results
    ]
    used = [(x, g.to(x.dtype)) for x, g in zip(results, cotangents, strict=True) if x.requires_grad]
    leaves = [x for x in inputs if x.requires_grad]
    if not used:
        return results, [torch.zeros_like(x) for x in leaves]
    outputs, cotangents = zip(*used, strict=True)
    return results, torch.autograd.grad(outputs, leaves, cotangents, materialize_grads=True)


def check_gradients(function, inputs, **options):
    module = Function(function)
    try:
        results, eager = find_gradients(module, inputs)
    except (RuntimeError, NotImplementedError) as error:
        pytest.skip(f"PyTorch has no gradient: {error}")
    _, wanted = find_gradients(module, list(map(to_double, inputs)), results)
    _, given = find_gradients(suffuse.compile(module, inputs, threads=1, **options), inputs)
    largest = max((each.abs().nan_to_num(0, 0).max() for each in wanted), default=0)
    for index, (got, theirs, want) in enumerate(zip(given, eager, wanted, strict=True)):
        assert got.dtype == theirs.dtype
        # Where a formula cancels, PyTorch's own error in this type is the measure.
        want = want.where(theirs.isfinite(), theirs)
        kept = want.isfinite()
        own, other = ((each - want)[kept].abs() for each in (got, theirs))
        eps = torch.finfo(got.dtype).eps
        # One that is zero in exact arithmetic is held to the noise of the largest.
        scale = largest if want.abs().max() < 1e-9 else want.abs().max()
        is_as_near = kept.all() and own.max() <= 4 * other.max() + eps * (1 + scale)
        if not is_as_near:
            assert_agrees(got, want, context=f"the gradient of input {index}")


def gather_differentiable(name, dtype):
    if not find_opinfo(name).supports_autograd:
        pytest.skip("it has no gradient")
    return gather_samples(name, dtype)


@pytest.mark.parametrize("name", with_quick_share(FLOAT_OPS | DECOMPOSED_OPS, 32))
def test_the_gradient_of_an_op(name, target):
    check_gradients(*gather_differentiable(name, torch.float32), target=target)


@pytest.mark.parametrize("name", with_quick_share(FLOAT_OPS | DECOMPOSED_OPS, 26))
def test_the_gradient_of_an_op_on_a_mesh(name):
    function, inputs = gather_differentiable(name, torch.float32)
    check_gradients(function, inputs, **split_at_random(inputs, name))


@pytest.mark.parametrize("name", with_quick_share(FLOAT_OPS | DECOMPOSED_OPS, 21))
def test_the_gradient_of_a_narrow_op(name):
    if torch.bfloat16 not in find_opinfo(name).supported_backward_dtypes("cpu"):
        pytest.skip("PyTorch lacks it")
    if name == "sort":
        pytest.skip("PyTorch leaves open the order of equal elements")
    check_gradients(*gather_differentiable(name, torch.bfloat16))


REFUSALS = {"branches": "through torch.cond", "padded_sequences": "with complex dtype"}


@pytest.mark.parametrize("name", with_quick_share(SAMPLES, 8))
def test_the_gradient_of_a_written_sample(name):
    function, _ = SAMPLES[name]
    with refused(REFUSALS[name]) if name in REFUSALS else nullcontext():
        check_gradients(function, list(map(make_input, inspect.signature(function).parameters)))


KINKS = {
    "relu": F.relu,
    "abs": torch.abs,
    "clamp": lambda x: x.clamp(0, 1),
    "maximum": lambda x: torch.maximum(x, x.flip(2)),
    "amax": lambda x: x.amax(2),
    "max": lambda x: x.max(2).values,
    "max_pool": lambda x: F.max_pool2d(x, 3, 2, 1),
    "adaptive_max_pool": lambda x: F.adaptive_max_pool2d(x, (2, 3)),
    "norm": lambda x: x.norm(dim=1),
    "far out": lambda x: F.silu(x * 200) + F.softplus(x * 200) + (x * 200).sigmoid(),
    "cdist": lambda x: torch.cdist(x, x),
    "item": lambda x: x * x.sum().item(),
    "prod": lambda x: x.prod(1),
}


@pytest.mark.parametrize("name", KINKS)
def test_ties_and_kinks_are_as_in_pytorch(name):
    x = torch.randint(-1, 2, (2, 2, 7, 8)).float()
    check_gradients(KINKS[name], [x], mesh={"h": 3}, layouts=[(None, None, "h", None)])
