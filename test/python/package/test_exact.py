"""What `exact` leaves unchanged in whole models: the batch, the loop, stages and gradients."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from cases import CASES
from torch import nn
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import suffuse
from harness.compare import assert_same_bits
from harness.sweeps import sweep_case

ROWS = (None, None, "x", None)
MODELS = [case for case in CASES if case.name.startswith("diffusers")]
TYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


def as_dtype(inputs, dtype):
    return [x.to(dtype) if x.is_floating_point() else x for x in inputs]


@pytest.mark.parametrize(
    "case",
    [sweep_case(case, name=case.name, is_quick=i == 0) for i, case in enumerate(reversed(MODELS))],
)
def test_an_example_has_the_bits_that_it_has_alone(case, target):
    module, inputs = case.build()
    module, first = module.bfloat16(), as_dtype([x[:1] for x in inputs], torch.bfloat16)
    others = [x.flip(-1) if x.is_floating_point() else x + 1 for x in first]
    batch = [torch.cat([other, x, other]) for x, other in zip(first, others, strict=True)]
    exact = functools.partial(suffuse.compile, module, target=target, exact=True)
    assert_same_bits(exact(batch)(*batch)[1:2], exact(first)(*first))


def find_results_and_gradients(module, inputs, **options):
    module = suffuse.parallelize(copy.deepcopy(module).requires_grad_(), exact=True, **options)
    inputs = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    results = tree_leaves(module(*inputs))
    tracked, draws = [x for x in results if x.requires_grad], torch.Generator().manual_seed(0)
    cotangents = [torch.randn(x.shape, generator=draws).to(x.dtype) for x in tracked]
    leaves = [x for x in (*inputs, *module.parameters()) if x.requires_grad]
    return results, torch.autograd.grad(tracked, leaves, cotangents, materialize_grads=True)


@pytest.mark.parametrize(
    "case",
    [
        sweep_case(case, name=case.name, is_quick=i % 8 == 2 and case not in MODELS)
        for i, case in enumerate(CASES)
    ],
)
def test_gradients_have_the_bits_of_one_rank_and_change_no_result(case, target):
    module, inputs = case.build()
    with torch.no_grad():
        plain = tree_leaves(suffuse.compile(module, inputs, target=target, exact=True)(*inputs))
    split = {"mesh": case.mesh, "layouts": list(case.layouts)}
    _, wanted = find_results_and_gradients(module, inputs, target=target)
    results, gradients = find_results_and_gradients(module, inputs, target=target, **split)
    for got, want in zip([*results, *gradients], [*plain, *wanted], strict=True):
        assert_same_bits(got, want)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def differentiate(module, *inputs):
    inputs = [x.clone().requires_grad_() if torch.is_tensor(x) else x for x in inputs]
    result = module(*inputs)
    return torch.autograd.grad(result, list(filter(torch.is_tensor, inputs)), result.detach())


def parallelize(function):
    return suffuse.parallelize(Function(function), exact=True, threads=1)


def test_a_checkpoint_changes_no_gradient():
    def inner(x):
        return x.sin() + x.tanh()

    x = torch.randn(4, 64)
    kept = parallelize(lambda x: inner(x) * x.exp())
    redone = parallelize(lambda x: checkpoint(inner, x, use_reentrant=False) * x.exp())
    assert_same_bits(*differentiate(redone, x), *differentiate(kept, x))


def test_heads_that_share_a_matrix_give_it_one_gradient_at_any_batch_size():
    multiply, inputs = parallelize(torch.matmul), [torch.randn(2, n, 17, 17) for n in (3, 1)]
    alone = differentiate(multiply, *(x[:1] for x in inputs))
    for got, want in zip(differentiate(multiply, *inputs), alone, strict=True):
        assert_same_bits(got[:1], want)


@pytest.mark.parametrize(
    "function",
    [lambda x, c: x.clamp(-c, c), lambda x, c: x.clamp(min=c), lambda x, c: x.lerp(x.sin(), c)],
    ids=["clamp", "lower_bound", "lerp"],
)
def test_a_number_that_has_changed_gives_the_gradient_that_it_gave_at_first(function):
    module, x = parallelize(function), torch.cat([torch.randn(60), torch.tensor([-0.3, 0.3])])
    first, _, _, later = (differentiate(module, x, c)[0] for c in (0.3, 0.5, 0.7, 0.3))
    assert_same_bits(later, first)
    torch.testing.assert_close(later, differentiate(function, x, 0.3)[0])


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave = nn.Conv2d(2, 16, 3, padding=1), nn.Conv2d(16, 2, 3, padding=1)
        self.norm, self.time = nn.GroupNorm(4, 16), nn.Linear(1, 16)
        self.mix = nn.Conv2d(16, 16, 3, padding=1)

    def forward(self, x, t):
        h = self.enter(x) + self.time(t[:, None].to(x.dtype).cos())[:, :, None, None]
        return self.leave(F.silu(self.mix(F.silu(self.norm(h)))))


@TYPES
def test_samplers_agree_whatever_their_mesh_micro_batch_and_stages(dtype, target):
    model = Denoiser().to(dtype).requires_grad_(False)

    def sample(count=3, **options):
        shape = (count, 2, 7, 6)
        options |= {"target": target, "exact": True}
        return suffuse.Sampler(model, "edm", "heun", shape=shape, steps=2, **options)(seed=5)

    want = sample()
    assert_same_bits(sample(1, threads=1), want[:1])
    assert_same_bits(sample(mesh={"x": 2, "e": 2}, layout=ROWS, batch_axis="e"), want)
    stages = suffuse.Stages(["mix"], axis="p", micro_batch=2)
    assert_same_bits(sample(mesh={"p": 2}, stages=stages), want)


def test_weights_may_be_split_along_what_they_sum_even_in_strict_mode(target):
    class Sharded(nn.Sequential):
        def forward(self, x):
            return suffuse.constrain(super().forward(x), (None, None))

    model, x = Sharded(nn.Linear(6, 301), nn.GELU(), nn.Linear(301, 5)), torch.randn(4, 6)
    exact = functools.partial(suffuse.compile, model.requires_grad_(False), (x,), exact=True)
    weights = {"0.weight": ("x", None), "0.bias": ("x",), "2.weight": (None, "x")}
    split = exact(mesh={"x": 3}, weight_layouts=weights, strict=True, target=target)
    assert_same_bits(split(x), exact(target=target)(x))


def test_strict_mode_still_refuses_what_the_program_has_not_asked_for():
    options = {"mesh": {"x": 2}, "layouts": [(None, "x")], "strict": True, "exact": True}
    with pytest.raises(suffuse.Error, match="normalized_dim_split"):
        suffuse.compile(nn.LayerNorm(8), (torch.ones(2, 8),), **options)


def test_what_would_run_in_pytorch_is_refused():
    class Inverse(nn.Linear):
        def forward(self, x):
            return torch.linalg.inv(super().forward(x))

    model = suffuse.parallelize(Inverse(3, 3).requires_grad_(False), exact=True)
    for _ in range(2):
        with pytest.raises(suffuse.Error, match=r"exact: an op .* would run in PyTorch.*inv"):
            model(torch.randn(3, 3))


def test_it_is_a_switch():
    with pytest.raises(suffuse.Error, match="exact: expected True or False, given 1"):
        suffuse.compile(nn.Linear(2, 2), (torch.ones(2),), exact=1)
