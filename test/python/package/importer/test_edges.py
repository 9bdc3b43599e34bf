"""Values that are not finite, extents of one, and sizes at which a poor method runs out."""

import math

import pytest
import torch
import torch.nn.functional as F
from agreement import Function, check
from torch import nn

import suffuse


def with_holes(*shape):
    torch.manual_seed(0)
    x = torch.randn(shape)
    for position, value in zip((0.1, 0.45, 0.8), (math.nan, math.inf, -math.inf), strict=True):
        x.view(-1)[int(position * x[0, 0].numel())] = value
    return x


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.ConvTranspose1d(2, 2, 3, stride=2), (1, 2, 14)),
        (lambda: nn.ConvTranspose1d(2, 2, 2, stride=3, output_padding=2), (1, 2, 14)),
        (lambda: nn.ConvTranspose2d(2, 2, 3, stride=2, padding=1, dilation=3), (1, 2, 8, 6)),
        (lambda: nn.Conv2d(16, 3, 3, padding=1), (1, 16, 11, 9)),
        (lambda: nn.Conv3d(16, 2, 3, padding=1), (1, 16, 5, 6, 4)),
    ],
    ids=["transposed", "gaps", "dilated", "winograd", "winograd3d"],
)
def test_a_convolution_spreads_a_nan_or_an_infinity_only_over_its_window(make, shape, target):
    x = with_holes(*shape)
    layout = (None, None, "h", *[None] * (x.ndim - 3))
    check(make(), x, mesh={"h": 2}, layouts=[layout], target=target)


def test_an_infinity_in_a_split_rms_norm_leaves_the_other_elements_at_zero(target):
    x = torch.tensor([[1, math.inf, 2, -math.inf, 3], [1, 2, 3, 4, 5.0]])
    check(lambda x: F.rms_norm(x, [5]), x, mesh={"h": 2}, layouts=[(None, "h")], target=target)


@pytest.mark.parametrize(("depth", "width"), [(1, 8), (8, 1), (1, 1)])
def test_attention_with_transposed_operands_of_depth_one(depth, width, target):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q.sin().mT, k.cos().mT, v.sin().mT)

    torch.manual_seed(0)
    check(attend, *(torch.randn(1, 2, n, 5) for n in (depth, depth, width)), target=target)


@pytest.mark.parametrize("length", [1, 3, 5])
def test_nothing_is_read_past_a_short_mask(length, target):
    mask, x = torch.arange(length) % 2 == 0, torch.randn(length, 6)
    check(lambda mask, x: torch.where(mask[:, None], x, 0).sum(0), mask, x, target=target)


def compile_on_meta(function, *shapes, dtype=torch.float32, **options):
    inputs = [torch.empty(shape, dtype=dtype, device="meta") for shape in shapes]
    return suffuse.compile(Function(function), inputs, **options)


N = 100_000
LINEAR = {
    "fold": (lambda x: F.fold(x, (256, 256), 8, stride=4), (1, 128, 63 * 63)),
    "index_add": (lambda x: x.index_add(0, x[:, 0].long(), x), (N, 4)),
    "index_put": (lambda x: x.index_put((x[:, 0].long(), x[:, 1].long()), x[:, 2], True), (N, 4)),
    "scatter": (lambda x: x.scatter_reduce(0, x.long(), x, "mean"), (N, 4)),
    "gather": (lambda x: x.gather(0, x.long()), (N, 4)),
    "searchsorted": (lambda x: torch.searchsorted(x, x), (N,)),
    "rfft": (lambda x: torch.fft.rfft(x).abs(), (1, 160_000)),
    "prime_fft": (lambda x: torch.fft.ifft(x).real, (100_003,)),
}


@pytest.mark.parametrize("name", LINEAR)
def test_memory_is_in_proportion_to_the_data(name):
    function, shape = LINEAR[name]
    (peak,) = compile_on_meta(function, shape).report()["peak_bytes"]
    assert peak < 100 * 4 * math.prod(shape)


@pytest.mark.parametrize("length", [1000, 1009, 2 * 509, 4096])
def test_a_long_transform(length):
    def transform(x):
        spectrum = torch.fft.rfft(x)
        return spectrum, torch.fft.irfft(spectrum * 1j, length), torch.fft.ifft(x * (1 + 2j))

    torch.manual_seed(0)
    check(transform, torch.randn(3, length), mesh={"h": 2}, layouts=[(None, "h")])


def test_a_scatter_adds_in_the_order_of_its_updates(target):
    torch.manual_seed(0)
    x, rows = torch.randn(5, 7), torch.randint(5, (300,))
    updates = torch.randn(300, 7) * 10 ** torch.randint(-3, 4, (300, 1)).float()
    want = x.clone()
    for row, update in zip(rows, updates, strict=True):
        want[row] += update
    module, inputs = Function(lambda x, rows, y: x.index_add(0, rows, y)), (x, rows, updates)
    for layout in (None, "h"), ("h", None):
        options = {"mesh": {"h": 3}, "layouts": [layout, None, layout], "target": target}
        assert torch.equal(suffuse.compile(module, inputs, **options)(*inputs), want)


def test_a_long_join(target):
    parts = [torch.full((1 + i % 3, 2), float(i)) for i in range(70)]
    layouts = [("h", None)] * len(parts)
    check(
        lambda *parts: torch.cat(parts) + 1, *parts, mesh={"h": 2}, layouts=layouts, target=target
    )


@pytest.mark.parametrize("start", [2**30 + 1, 2**33 + 5])
def test_a_slice_may_start_anywhere(start):
    def ends(x):
        far = torch.arange(start + 9)
        return x + far[start:][:4] + far[2 :: start + 1][1] + far.flip(0)[start + 5 :]

    x = torch.zeros(4, dtype=torch.int64)
    want = torch.arange(start, start + 4) + start + 3 + torch.arange(3, -1, -1)
    assert torch.equal(suffuse.compile(Function(ends), (x,))(x), want)
    compile_on_meta(lambda x: ~x[start:], (start + 5,), dtype=torch.bool)
