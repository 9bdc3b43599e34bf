"""`check_finite` names the line at fault, though the program has fused it with others."""

import torch
from samples import ROWS, Denoiser, assert_same, refused, short_line_of, wrap

import suffuse


def hides_a_nan(x):
    doubled = x * 2
    root = doubled.sqrt()
    return (root > 0).float() + 1


def test_a_nan_that_no_result_shows(target):
    x = torch.arange(6.0)
    program = suffuse.compile(
        wrap(hides_a_nan), (x,), mesh={"h": 2}, layouts=[("h",)], target=target
    )
    checked = program.using(check_finite=True)
    assert_same(checked(x), hides_a_nan(x))
    with refused("rank 1 made a NaN", short_line_of(hides_a_nan, 2)):
        checked(4 - x)
    assert_same(program(4 - x), hides_a_nan(4 - x))


def test_an_overflow_within_one_function_of_pytorch_is_no_alarm():
    x = torch.tensor([-200.0, 0, 200])
    module = wrap(lambda x: (torch.nn.functional.silu(x), x.sigmoid(), x.softmax(0)))
    assert_same(suffuse.compile(module, (x,)).using(check_finite=True)(x), module(x))


def test_it_follows_the_weights(target):
    inputs = Denoiser.inputs()
    program = suffuse.compile(Denoiser(), inputs, target=target, **ROWS)
    checked = program.using(check_finite=True)
    for module in Denoiser(), Denoiser():
        program.update_weights(module.state_dict())
        assert_same(checked(*inputs), module(*inputs))
