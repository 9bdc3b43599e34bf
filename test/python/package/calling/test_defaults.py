"""Where PyTorch draws anew, or raises, so does a program."""

import pytest
import torch
import torch.nn.functional as F
from samples import assert_same, refused, wrap
from torch import nn
from torch.autograd import forward_ad

import suffuse

X = torch.linspace(-1, 2, 6)
SPLIT = {"mesh": {"h": 3}, "layouts": [("h",), None]}


def test_without_a_seed_the_noise_follows_the_generator():
    program = suffuse.compile(wrap(lambda x: torch.randn_like(x)), (X,))
    sampler = suffuse.Sampler(lambda x, t: x.tanh(), "edm", shape=(1, 8), steps=2)
    for draw in (lambda **how: program(X, **how)), sampler:
        torch.manual_seed(3)
        first, second = draw(), draw()
        assert not torch.equal(first, second)
        state, generator = torch.get_rng_state(), torch.Generator().manual_seed(3)
        assert torch.equal(draw(generator=generator), first)
        assert torch.equal(draw(generator=generator), second)
        assert torch.equal(draw(seed=5), draw(seed=5))
        assert torch.equal(torch.get_rng_state(), state)
        with refused("either a seed or a generator"):
            draw(seed=1, generator=generator)


def test_a_program_without_noise_leaves_the_generator_alone():
    program, state = suffuse.compile(nn.ReLU(), (X,)), torch.get_rng_state()
    program(X)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_module_may_have_a_generator_of_its_own():
    module = wrap(lambda x, generator=None: torch.randn(x.shape, generator=generator))
    program = suffuse.compile(module, (X,))
    first, second = (program(X, generator=torch.Generator().manual_seed(1)) for _ in range(2))
    assert torch.equal(first, second)
    assert not torch.equal(program(X, generator=None), program(X, None))


def test_a_gradient_is_refused_where_one_would_flow(tmp_path):
    module = wrap(lambda x, y: (2 * x, y.sin(), x.detach() + y, x.argmax()))
    suffuse.compile(module, (X, X)).save(tmp_path / "p.sfb")
    program, x = suffuse.load(tmp_path / "p.sfb"), X.clone().requires_grad_()
    results = program(x, X)
    assert [each.requires_grad for each in results] == [True, False, False, False]
    with refused("a loaded program has no backward pass", "'x'"):
        (results[0].add_(1) + x).sum().backward()
    with torch.no_grad():
        assert not program(x, X)[0].requires_grad


def test_a_tangent_is_refused():
    program = suffuse.compile(nn.Tanh(), (X,))
    with forward_ad.dual_level(), refused("no forward-mode gradients"):
        program(forward_ad.make_dual(X, X))


def test_a_mesh_that_nothing_is_split_over_shares_the_work():
    model, x = nn.Conv2d(8, 8, 3), torch.randn(1, 8, 64, 64)
    program = suffuse.compile(model, (x,), mesh={"h": 4})
    assert max(program.report()["flops"]) < 0.3 * suffuse.compile(model, (x,)).report()["flops"][0]
    assert_same(program(x), model(x))


def check_positive(x, n):
    torch._check(n[0].item() > 0)
    return x * 2


def assert_positive(x, n):
    torch._assert_async((n > 0).all(), "counts must be positive")
    return x * 2


# With a value of `n` that PyTorch takes, and one that it refuses.
FAILING = {
    "index": (lambda x, n: x[n], -6, -7, "out of range"),
    "index_select": (lambda x, n: x.index_select(0, n), 5, -1, "out of range"),
    "gather": (lambda x, n: x.gather(0, n), 5, 6, "out of range"),
    "embedding": (lambda x, n: F.embedding(n, x[:, None]), 0, 6, "out of range"),
    "index_put": (lambda x, n: x.index_put((n,), x[:1]), -1, 6, "out of range"),
    "scatter_add": (lambda x, n: x.scatter_add(0, n, x), 2, 6, "out of range"),
    "index_add": (lambda x, n: x.index_add(0, n, x[:1]), 2, 2**40, "out of range"),
    "item": (lambda x, n: x[n[0]], -1, 6, "out of range"),
    "one_hot": (lambda x, n: F.one_hot(n, 6) * x, 5, 6, ""),
    "floor_divide": (lambda x, n: x.long() // n, 2, 0, "by zero"),
    "remainder": (lambda x, n: x.long() % n, -2, 0, "by zero"),
    "trunc": (lambda x, n: x.long().div(n, rounding_mode="trunc"), 2, 0, "by zero"),
    "check": (check_positive, 1, 0, "a check failed"),
    "assert_async": (assert_positive, 1, 0, "counts must be positive"),
}


@pytest.mark.parametrize("name", FAILING)
def test_what_fails_in_pytorch_fails_at_its_line(name, target):
    function, good, bad, message = FAILING[name]
    good, bad = torch.tensor([good]), torch.tensor([bad])
    with pytest.raises((IndexError, RuntimeError)):
        function(X, bad)
    program = suffuse.compile(wrap(function), (X, good), target=target, **SPLIT)
    with refused(message, "test_defaults.py:"):
        program(X, bad)
    assert_same(program(X, good), function(X, good))


def test_a_known_index_out_of_range_fails():
    with refused("out of range"):
        suffuse.compile(wrap(lambda x: x[torch.arange(7)]), (X,))(X)


def test_a_branch_that_is_not_taken_cannot_fail():
    def pick(x, n):
        return torch.cond(n[0] < 6, lambda x, n: x[n], lambda x, n: x[:1] * 2, (x, n))

    program = suffuse.compile(wrap(pick), (X, torch.tensor([9])))
    assert_same(program(X, torch.tensor([9])), 2 * X[:1])
    with refused("out of range"):
        program(X, torch.tensor([-9]))


class Labelled(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.table = nn.Linear(6, 6), nn.Embedding(3, 6)

    def forward(self, x, t, label):
        return self.first(x) + self.table(label + (t < 0).long())


@pytest.mark.parametrize(
    "options",
    [
        {"mesh": {"cfg": 2}, "guidance_axis": "cfg"},
        {"mesh": {"dp": 2}, "batch_axis": "dp", "batch_size": 2},
        {"mesh": {"pp": 2}, "stages": suffuse.Stages(["table"], micro_batch=2)},
    ],
    ids=["guidance", "map", "stages"],
)
def test_an_index_is_checked_in_each_step_and_example(options):
    labels, model = torch.tensor([0, 1, 2, 1, 0]), Labelled()
    settings = {"cond": {"label": labels}, "uncond": {"label": 0 * labels}, "guidance_scale": 2}
    split, whole = (
        suffuse.Sampler(model, "edm", shape=(5, 6), steps=2, **settings, **more)
        for more in (options, {})
    )
    for name in "cond", "uncond":
        with refused("index 3 is out of range"):
            split(**{name: {"label": torch.tensor([0, 0, 0, 0, 3])}})
    assert_same(split(seed=1), whole(seed=1))
