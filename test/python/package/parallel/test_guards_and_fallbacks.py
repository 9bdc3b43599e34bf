"""Branches and sizes that depend on data, and the parts that have to run in PyTorch."""

import queue
import time

import pytest
import torch
import torch.nn.functional as F
from samples import Mlp, assert_same, line_of, refused
from torch import nn
from twins import Layer, Twins, count_eager_products, falling_back, list_programs

X = torch.linspace(-1, 2, 24).reshape(6, 4).sin()
MASKS = [torch.tensor(each) for each in ([1, 1, 0, 0, 1, 0], [0, 1, 1, 1, 0, 0], [1] * 6, [0] * 6)]


def put_under_mask(y, mask):
    y[mask.bool()] = y[mask.bool()].cumsum(0)
    y[mask == 0] = y[0].clone()
    return y


def shorten_in_place(y, mask):
    mask = mask.clone()
    mask[-1:].fill_(1)
    return y[: int(mask.sum())]


# Each with the number of programs that the four masks need.
USES = {
    "branch": (lambda y, mask: y if mask.all() else y * mask[:, None], 2),
    "length": (lambda y, mask: y[: mask.sum()].sum(0), 3),
    "list": (lambda y, mask: y[: mask.reshape(2, 3).sum(1).tolist()[0] + 1], 3),
    "index": (lambda y, mask: y[mask.bool()].sum(0), 3),
    "columns": (lambda y, mask: y.T[..., mask > 0].sum(1), 3),
    "nonzero": (lambda y, mask: y.index_select(0, mask.nonzero().flatten()).cumsum(0), 3),
    "where": (lambda y, mask: y[torch.where(mask[:, None] * torch.ones(4))].sum(), 3),
    "masked_select": (lambda y, mask: y.masked_select(mask[:, None] > 0).sum(), 3),
    "repeat": (lambda y, mask: y.repeat_interleave(mask + 1, 0), 3),
    "put": (put_under_mask, 3),
    "in_place": (shorten_in_place, 3),
    "number": (lambda y, mask: y * mask.sum().item(), 1),
    "cond": (lambda y, mask: torch.cond(mask.all(), torch.sin, torch.cos, (y,)), 1),
}


@pytest.mark.parametrize("use", USES)
def test_what_a_mask_decides_is_a_guard(use):
    function, count = USES[use]
    twins = Twins(lambda: Layer(lambda self, x, mask: (function(y := self.layer(x), mask), y)))
    for mask in *MASKS, MASKS[0]:
        twins.check(X, mask)
    assert twins.count_programs() <= count
    assert count_eager_products(twins.split, X, MASKS[1]) == 0


def test_a_mask_selects_on_each_target(target):
    twins = Twins(lambda: Layer(lambda m, x, mask: m.layer(x[mask > 0])), target=target)
    for mask in MASKS[:2]:
        twins.check(X, mask)
    (program,) = list_programs(twins.split)
    with refused("right only for some values"):
        program(X, MASKS[2])


def test_a_branch_on_a_weight_follows_it():
    twins = Twins(lambda: Layer(lambda m, x: m.layer(x) if m.layer.bias[0] > 0 else x + 1))
    for value in 1, -1, 2:
        twins.change(lambda model, value=value: model.layer.bias.fill_(value))
        twins.check(X)
    assert twins.count_programs() == 2


def test_a_failed_assertion_is_raised():
    def forward(self, x, mask):
        assert mask.any(), "nothing is left"
        return self.layer(x)

    twins = Twins(lambda: Layer(forward))
    twins.check(X, MASKS[0])
    with pytest.raises(AssertionError, match="nothing is left"):
        twins.split(X, MASKS[3])
    twins.check(X, MASKS[1])
    assert count_eager_products(twins.split, X, MASKS[1]) == 0


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.shared = nn.Linear(4, 3), nn.Linear(4, 4)
        self.experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))

    def forward(self, x):
        choice, y = self.gate(x).argmax(1), torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            y[choice == number] = expert(x[choice == number])
        return y + self.shared(x)


class Block(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.mlp, self.inner = Mlp(4), inner

    def forward(self, x):
        x = self.mlp(x)
        return x + self.inner(F.scaled_dot_product_attention(x[None], x[None], x[None])[0]) @ x[:4]


def test_routing_alone_runs_in_pytorch(target):
    twins = Twins(lambda: nn.Sequential(Block(Experts()), Block(Experts())), target=target)
    with falling_back(line_of(Experts.forward, 3), "0.inner", "a size depends on values"):
        twins.check(X)
        count = twins.count_programs()
        for _ in range(3):
            twins.check(3 * torch.randn(6, 4))
    assert twins.count_programs() == count
    assert 0 < count_eager_products(twins.split, X) <= 6


def test_a_result_of_varying_size_sends_its_caller_to_pytorch():
    def pick(self, x):
        return x[self.layer(x)[:, 0] > self.layer.bias[0]]

    def make():
        return nn.Sequential(Block(Layer(lambda m, x: x + m.pick(x).sum(0), pick=Layer(pick))))

    twins = Twins(make)
    with falling_back(line_of(pick, 1)):
        for _ in range(4):
            twins.check(torch.randn(6, 4))
    assert count_eager_products(twins.split, X) <= 2


def test_a_branch_on_a_result_leaves_the_submodules_compiled():
    def forward(self, x):
        y = self.layer(x)
        try:
            return self.after(y if y.mean() > 0 else -y)
        except RuntimeError:
            return y

    twins = Twins(lambda: Layer(forward, after=Mlp(4)))
    with falling_back(line_of(forward, 3), "a branch or a size depends on the values"):
        twins.check(5 + X)
        twins.check(-5 + X)
    assert count_eager_products(twins.split, X) == 0


def test_an_op_that_the_ir_lacks_runs_alone():
    def forward(self, x):
        y = self.layer(x)
        return self.layer(torch.linalg.eigvalsh(y.T @ y) * y) + x

    twins = Twins(lambda: Layer(forward))
    with falling_back(line_of(forward, 2), "eig"):
        twins.check(X, tolerance=1e-4)
    assert twins.count_programs() == 2
    assert count_eager_products(twins.split, X) == 0


@pytest.mark.parametrize(
    "draw",
    [
        lambda y, _: y + torch.randn_like(y),
        lambda y, _: y.sigmoid().bernoulli(),
        lambda y, generator: y + torch.randn(y.shape, generator=generator),
    ],
    ids=["randn", "bernoulli", "generator"],
)
def test_noise_is_that_of_pytorch(draw):
    twins = Twins(lambda: Layer(lambda m, x, generator: m.layer(draw(m.layer(x), generator))))
    with falling_back("test_guards_and_fallbacks.py"):
        for seed in range(2):
            twins.check(X, generator=torch.Generator().manual_seed(seed))
    assert count_eager_products(twins.split, X, generator=torch.Generator()) == 0


def count(self, x):
    self.count += 1
    return self.layer(x) * self.count


def carry(self, x):
    self.last = self.layer(x) + self.last
    return self.last


def keep_the_first(self, x):
    self.first = self.layer(x) if self.first is None else self.first
    return x + 1


def add_in_place(self, x):
    return self.layer(x) + self.total.add_(x.mean())


@pytest.mark.parametrize("step", [count, carry, keep_the_first, add_in_place])
def test_state_is_kept_by_the_modules_own_code(step):
    settings = {"count": 0, "last": 0, "first": None}
    twins = Twins(lambda: nn.Sequential(Mlp(4), Layer(step, total=torch.zeros(4), **settings)))
    with falling_back("test_guards_and_fallbacks.py"):
        for shift in range(3):
            twins.check(X + shift)
    for name in *settings, "total":
        assert_same(getattr(twins.split[1], name), getattr(twins.plain[1], name))
    assert count_eager_products(twins.split, X) == 0


def test_batch_statistics_are_updated_once():
    twins = Twins(lambda: nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))
    twins.check(X)
    twins.check(2 * X)
    assert_same(twins.split.state_dict(), twins.plain.state_dict())
    twins.change(lambda model: model.eval())
    count = twins.count_programs()
    twins.check(X)
    assert twins.count_programs() == count + 1


def test_a_hook_sees_every_call_until_it_is_removed():
    twins, seen = Twins(lambda: nn.Sequential(Mlp(4), Mlp(4))), []
    twins.check(X)
    hook = twins.split[0].register_forward_hook(lambda *call: seen.append(call[-1]))
    with hook, falling_back("'seen' changes with each call"):
        twins.check(X)
        twins.check(-X)
    assert_same(seen, [twins.plain[0](X), twins.plain[0](-X)])
    count = twins.count_programs()
    twins.check(X)
    assert (len(seen), twins.count_programs()) == (2, count)


def test_a_module_that_never_repeats_itself_is_given_up():
    twins = Twins(lambda: Layer(lambda self, x, name: self.layer(x) * len(self.notes), notes=[]))
    with falling_back("each call needs another program"):
        for _ in range(15):
            twins.change(lambda model: model.notes.append(None))
            twins.check(X, "a")
    assert twins.count_programs() < 15


def test_a_failure_of_tracing_that_the_module_catches_is_not_compiled_in():
    def forward(self, x):
        try:
            gain = float(x.numpy().max())
        except RuntimeError:
            gain = 1.0
        return self.layer(x) * gain

    twins = Twins(lambda: Layer(forward))
    with falling_back("numpy"):
        twins.check(3 * X)


class Doubling(nn.Parameter):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
        return 2 * result if func is F.linear else result


def test_a_weight_with_ops_of_its_own_is_left_to_them():
    twins = Twins(lambda: Mlp(4))
    twins.change(lambda model: setattr(model.up, "weight", Doubling(model.up.weight.data)))
    with falling_back("Doubling"):
        twins.check(X)
    assert twins.count_programs() == 1


def fork_the_noise(self, x):
    with torch.random.fork_rng([]):
        x = x + torch.randn(4)
    return self.layer(x) + torch.randn(4)


def read_the_clock(self, x):
    return self.layer(x) * (time.monotonic() > 0)


def mark_a_weight(self, x):
    self.layer.bias.seen = True
    return self.layer(x)


def change_what_has_gaps(self, x):
    x.contiguous().add_(1)
    return self.layer(x)


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (fork_the_noise, "sets the state of PyTorch's generator"),
        (read_the_clock, "reads the clock"),
        (mark_a_weight, "sets an attribute of self.layer.bias"),
        (change_what_has_gaps, "that has gaps"),
    ],
)
def test_what_a_program_would_not_do_again_runs_in_pytorch(forward, reason):
    twins = Twins(lambda: Layer(forward))
    with falling_back(reason):
        twins.check(X.T.contiguous().T)


def test_a_hook_may_fill_a_queue():
    twins, seen = Twins(lambda: nn.Sequential(Mlp(4))), queue.Queue()
    twins.split[0].register_forward_hook(lambda *call: seen.put(call[-1]))
    with falling_back("changes with each call"):
        want = twins.check(X)
    assert_same(list(seen.queue), [want])
