"""What the importer cannot do exactly, it refuses by name."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from agreement import Function
from torch import nn

import suffuse


def refusal(module, *inputs):
    with pytest.raises(suffuse.Error) as caught:
        suffuse.compile(module if isinstance(module, nn.Module) else Function(module), inputs)
    return str(caught.value)


class Inner(nn.Module):
    def forward(self, x):
        return torch.lgamma(x).sin()


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Inner())

    def forward(self, x):
        x = self.blocks(x)
        return torch.digamma(x) + x.nonzero().float().cos().sum()


def test_unsupported_ops_are_reported_together_with_the_users_lines():
    inner, outer = (inspect.getsourcelines(each.forward)[1] for each in (Inner, Outer))
    heading, *lines = refusal(Outer(), torch.rand(3)).splitlines()
    assert heading == "cannot compile the module for 3 reasons:"
    starts = [
        f"{inner + 1} (in blocks.0): aten.lgamma: it is not supported",
        f"{outer + 2}: aten.digamma: it is not supported",
        f"{outer + 2}: aten.nonzero: its result has a shape that is not known",
    ]
    for line, start in zip(lines, starts, strict=True):
        assert line.startswith(f"  {__file__}:{start}")


REFUSED = {
    "changed input": (lambda x: x.add_(1) * 2, "is changed in place"),
    "batch statistics": (nn.BatchNorm1d(4), "call .eval()|changed in place"),
    "instance statistics": (
        nn.InstanceNorm1d(4, track_running_stats=True),
        "'running_mean' is changed",
    ),
    "masked read": (lambda x: x[x > 0], "aten.index.Tensor: its result has a shape"),
    "item": (lambda x: x.roll(x.long().sum().item(), 0), "comes from data"),
    "int8": (lambda x: x.to(torch.int8), "it returns torch.int8"),
    "fp8": (lambda x: x.to(torch.float8_e5m2).float(), "has elements of torch.float8_e5m2"),
    "bit cast": (lambda x: x.view(torch.int32), "aten.view.dtype"),
    "strides": (lambda x: x.transpose(0, 1).as_strided([2, 2], [1, 2]), "aten.as_strided"),
    "f64 convolution": (lambda x: F.conv1d(x.double(), x.double()), "not in torch.float64"),
    "complex sine": (
        lambda x: torch.complex(x, x).sin(),
        "aten.sin: it is not supported on complex",
    ),
    "shift by a tensor": (lambda x: x.long() << x.long(), "__lshift__"),
    "no result": (lambda x: x[:0], "returns no tensor"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_gives_its_reason(name):
    module, reasons = REFUSED[name]
    message = refusal(module, torch.rand(2, 4, 3))
    assert any(reason in message for reason in reasons.split("|")), message


def test_an_unsupported_op_whose_result_is_unused_does_no_harm():
    x = torch.rand(3)
    program = suffuse.compile(Function(lambda x: (torch.lgamma(x), x + 1)[1]), (x,))
    torch.testing.assert_close(program(x), x + 1)
