"""A program is differentiable in its inputs."""

import gc

import pytest
import torch
from samples import ROWS, Denoiser, assert_same, refused, wrap
from torch.utils.checkpoint import checkpoint
from trainees import Stack, assert_same_gradients

import suffuse


def make_inputs():
    return [x.requires_grad_() for x in Denoiser.inputs()]


def take_gradients(function, inputs):
    return torch.autograd.grad(function(*inputs).square().sum(), inputs)


def test_gradients_reach_the_inputs(target):
    module, inputs = Denoiser(), make_inputs()
    program = suffuse.compile(module, [x.detach() for x in inputs], target=target, **ROWS)
    assert_same_gradients(take_gradients(program, inputs), take_gradients(module, inputs))
    assert all(each.grad is None or not each.grad.any() for each in module.parameters())


def test_only_the_gradients_that_are_required_are_computed():
    module = Stack(lambda self, x, y: self.a(x).tanh() + self.b(y).tanh())
    program = suffuse.compile(module, [torch.randn(8, 4)] * 2)
    one, both = (
        program.for_gradients(*names).report() for names in (["args_0"], ["args_0", "args_1"])
    )
    assert "backward" not in program.report()
    assert one["backward"]["flops"][0] * 2 == both["backward"]["flops"][0]
    assert one["saved_bytes"][0] * 2 == both["saved_bytes"][0]


def test_calls_may_overlap_and_keep_the_weights_that_they_had():
    module = Stack(lambda self, x: self.b(self.a(x).tanh()))
    program = suffuse.compile(module, [torch.randn(5, 4)], mesh={"x": 2}, layouts=[("x", None)])
    xs = [torch.randn(5, 4, requires_grad=True) for _ in range(3)]
    results, wanted = [], []
    for x in xs:
        results.append(program(x).square().sum())
        wanted += take_gradients(module, [x])
        torch.nn.init.normal_(module.a.weight)
        program.update_weights(module.state_dict())
    assert_same_gradients(torch.autograd.grad(sum(results), xs), wanted)


def test_the_graph_is_freed_unless_it_is_retained():
    x = torch.randn(4, requires_grad=True)
    y = suffuse.compile(wrap(lambda x: x.sin()), [x])(x).sum()
    first = torch.autograd.grad(y, x, retain_graph=True)
    assert_same(torch.autograd.grad(y, x), first, 0)
    with pytest.raises(RuntimeError, match="a second time"):
        y.backward()


def test_a_second_derivative_is_refused_by_name():
    x = torch.randn(4, requires_grad=True)
    program = suffuse.compile(wrap(lambda x: x.sin()), [x])
    (slope,) = torch.autograd.grad(program(x).sum(), x, create_graph=True)
    assert_same(slope.detach(), x.cos())
    with refused("a second derivative"):
        torch.autograd.grad((slope + x).sum(), x)


def test_a_result_that_is_not_used_makes_no_nan():
    x, y = torch.zeros(3, requires_grad=True), torch.ones(3, requires_grad=True)
    program = suffuse.compile(wrap(lambda x, y: (x * 2, x.sqrt() * y, x > 0)), [x, y])
    doubled, _, mask = program(x, y)
    doubled.sum().backward()
    assert x.grad.tolist() == [2, 2, 2]
    assert y.grad is None
    assert not mask.requires_grad


def test_an_example_that_requires_gradients_outlives_its_module():
    x = torch.randn(5, 4, requires_grad=True)
    module = Stack(lambda self, x: self.a(x).tanh())
    wanted = take_gradients(module, [x])
    kept, lost = (suffuse.compile(module, [each]) for each in (x, x.detach()))
    del module
    gc.collect()
    assert_same_gradients(take_gradients(kept, [x]), wanted)
    with refused("the module is gone or has changed"):
        take_gradients(lost, [x])


def test_a_module_that_has_changed_gives_no_other_gradient():
    module = Stack(lambda self, x: self.a(x) * self.gain, gain=2)
    program = suffuse.compile(module, [torch.randn(5, 4)])
    module.gain = 3
    with refused("the module is gone or has changed"):
        take_gradients(program, [torch.randn(5, 4, requires_grad=True)])


def test_within_a_checkpoint_the_noise_is_drawn_again_alike():
    x = torch.ones(1000, requires_grad=True)
    program = suffuse.compile(wrap(lambda x: torch.dropout(x, 0.5, True)), [x])
    y = checkpoint(program, x, use_reentrant=False)
    y.sum().backward()
    assert 400 < y.count_nonzero() < 600
    assert x.grad.equal(y)


def test_a_loaded_program_names_why_it_has_none(tmp_path):
    x = torch.randn(4, requires_grad=True)
    suffuse.compile(wrap(lambda x: x.sin()), [x]).save(tmp_path / "sine.suffuse")
    with refused("the input 'x' requires gradients, but a loaded program has no backward"):
        suffuse.load(tmp_path / "sine.suffuse")(x).sum().backward()


def test_a_batch_of_cotangents_is_refused_by_name():
    x = torch.randn(3)
    program = suffuse.compile(wrap(lambda x: x.sin()), [x])
    assert_same(torch.autograd.functional.jacobian(program, x), x.cos().diag())
    with refused("vectorize=False"):
        torch.autograd.functional.jacobian(program, x, vectorize=True)
