"""What the pack tries. A case is a list of trials, and runs in a process of its own.

Each case takes `pick`, which chooses between a size for a GPU and one for the stand-in.
"""

import functools
import math

import real_models
import torch
import torch.nn.functional as F
from torch import nn
from trials import Trial

import suffuse
from models import (
    DecoderLevel,
    FlowLoop,
    FluxBlocks,
    Function,
    ReusingNetwork,
    WanBlock,
    attend,
    rotate,
)
from workloads import NormChain, UNet

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
LEAST = torch.finfo(BF16).min
TOKENS, ROWS = (None, "h", None, None), (None, None, "h", None)


def draw(dtype, *shapes):
    return [torch.randn(shape, dtype=dtype) for shape in shapes]


def draw_turn(tokens, depth):
    angles = 100 * torch.rand(tokens, depth // 2)
    return torch.stack([angles.cos(), angles.sin()], -1)


def of_function(name, function, shapes, dtype=BF16, layers=tuple, **settings):
    def make():
        return Function(function, *layers()), draw(dtype, *shapes)

    return Trial(name, make, dtype, **settings)


def attend_with_padding(q, k, v, hidden):
    return attend(q, k, v, hidden < 0.5)


def attend_with_hidden_rows(q, k, v, rows):
    """As in the text encoders: padding, and padded queries, have the least number as their mask."""
    is_padding = (rows > 0.5) | (rows.mT > 0.5)
    return attend(
        q, k, v, torch.zeros_like(is_padding, dtype=q.dtype).masked_fill(is_padding, LEAST)
    )


def attention(pick):
    long, odd, heads, depth = pick((4608, 1357, 24, 128), (48, 21, 2, 16))
    causal = functools.partial(attend, is_causal=True)

    def of(name, queries, keys, depth, function=attend, mask=None, group=1, **settings):
        shapes = [(1, queries, heads, depth), *[(1, keys, heads // group, depth)] * 2]
        return of_function(name, function, shapes + ([mask] if mask else []), **settings)

    return [
        of("whole", long, long, depth, is_timed=True),
        of("heads_exchanged", long, long, depth, ranks=(2,), layout=TOKENS),
        of("ragged_f16", odd, 77, 40, dtype=F16),
        of("grouped", odd, odd, 64, group=2),
        of("causal", odd, odd, depth, causal),
        of("padding", long // 4, odd, depth, attend_with_padding, mask=(1, 1, 1, odd)),
        of("hidden_rows", odd, odd, 64, attend_with_hidden_rows, mask=(1, 1, 1, odd)),
        of("bias", odd, odd, 64, mask=(1, 1, odd, odd)),
        # cuDNN has no engine for these three.
        of("depth_20", long, long, 20, is_timed=True),
        of_function(
            "depth_512", attend, [pick((1, 16384, 1, 512), (1, 21, 1, 264))] * 3, is_timed=True
        ),
        of("f32", long, long, 64, dtype=F32, is_timed=True),
    ]


def rings(pick):
    shape = pick((1, 4099, 4, 128), (1, 37, 1, 16))

    def of(name, function, *more):
        def split(q, k, v, *mask):
            return function(q, *(suffuse.constrain(x, TOKENS) for x in (k, v)), *mask)

        # Strict mode leaves the ring as the only plan.
        settings = {"ranks": (3,), "layout": TOKENS, "options": {"strict": True}}
        return of_function(name, split, [shape] * 3 + list(more), **settings)

    return [
        of("plain", attend),
        of("padding", attend_with_padding, (1, 1, 1, shape[1])),
        of("causal", functools.partial(attend, is_causal=True)),
    ]


def with_gradients(function):
    """Gives the gradients of its arguments, with its own result as the cotangent."""

    def differentiate(*arguments):
        result, pull_back = torch.func.vjp(function, *arguments)
        return pull_back(result)

    return differentiate


def gradients(pick):
    tokens, odd, heads, depth = pick((4608, 1357, 24, 128), (32, 21, 2, 16))
    side, width = pick((512, 128), (6, 8))

    def of(name, function, *shapes, **settings):
        return of_function(name, with_gradients(function), shapes, **settings)

    def convolve(x, gain, filters):
        return F.conv2d(F.silu(F.group_norm(x, 4, gain)), filters / width, padding=1)

    def ring(q, k, v):
        return attend(q, *(suffuse.constrain(x, TOKENS) for x in (k, v)))

    long, ragged = (1, tokens, heads, depth), (1, odd, 2, 64)
    image = (1, width, side, side), (width,), (width, width, 3, 3)
    split = {"ranks": (1, 2), "layout": TOKENS, "is_repeatable": False}
    return [
        of("attention", attend, long, long, long, is_timed=True, **split),
        of("causal", functools.partial(attend, is_causal=True), *[ragged] * 3, is_repeatable=False),
        of("attention_f32", attend, *[ragged] * 3, dtype=F32, is_timed=True),
        of("ring", ring, *[ragged] * 3, **split | {"ranks": (3,), "options": {"strict": True}}),
        of("convolution", convolve, *image, ranks=(1, 2), layout=ROWS, is_timed=True),
        of("convolution_f32", convolve, *image, dtype=F32),
    ]


def of_loop(name, make_network, tokens, words, turns, **settings):
    def make():
        network = make_network()
        width, depth = network.stem.out_features, turns[1]
        inputs = [*draw(F32, (1, tokens, 64)), *draw(BF16, (1, words, width))]
        return FlowLoop(network), [*inputs, draw_turn(turns[0], depth)]

    return Trial(name, make, layout=TOKENS[:3], **settings)


def flux(pick):
    width, depth, tokens, words = pick((3072, 128, 4096, 512), (32, 16, 16, 8))
    sizes = (lambda: FluxBlocks(width, depth), tokens, words, (tokens + words, depth))
    return [
        of_loop("blocks", *sizes, ranks=(1, 2), is_timed=True),
        of_loop("without_graphs", *sizes, environment={"SUFFUSE_CUDA_GRAPHS": "0"}),
        of_loop("tuned", *sizes, environment={"SUFFUSE_CUDA_TUNE": "1"}),
    ]


def wan(pick):
    """81 frames of 480p."""
    width, depth, hidden, tokens, words = pick((5120, 128, 13824, 32760, 512), (32, 16, 48, 18, 8))
    sizes = (lambda: WanBlock(width, depth, hidden), tokens, words, (tokens, depth))
    return [of_loop("block", *sizes, ranks=(1, 2), is_timed=True)]


def branches(pick):
    """Each side of a branch on data has a graph of its own, and the steps carry state."""
    width, depth, tokens, words = pick((3072, 128, 4096, 512), (32, 16, 16, 8))
    sizes = (tokens, words, (tokens + words, depth))

    def make():
        return ReusingNetwork(FluxBlocks(width, depth))

    return [of_loop("reusing", make, *sizes, ranks=(1, 2), is_timed=True)]


def vae(pick):
    width, side, frames = pick((128, 512, (1, 96, 4, 360, 640)), (8, 4, (1, 8, 2, 4, 6)))

    def of(name, dtype, **settings):
        def make():
            return DecoderLevel(width), draw(dtype, (1, 2 * width, side, side))

        return Trial(name, make, dtype, layout=ROWS, **settings)

    return [
        of("image", BF16, ranks=(1, 2), is_timed=True),
        of("image_f32", F32),
        of("image_tf32", F32, options={"precision": "tf32"}),
        of_function(
            "video",
            lambda x, convolve: convolve(F.pad(x, (1, 1, 1, 1, 2, 0))),
            [frames],
            layers=lambda: [nn.Conv3d(frames[1], frames[1], 3)],
            is_timed=True,
        ),
    ]


def memory_bound(pick):
    """Programs without products, whose speed is a share of a copy's."""
    tokens, heads, field = pick((32760, 40, (1, 128, 1024, 1024)), (6, 1, (1, 32, 4, 4)))
    rows, row = (1, tokens, 128 * heads), (1, 1, 128 * heads)

    def make_chain(dtype):
        return NormChain(row[-1]), draw(dtype, rows, rows, row, row, row)

    def make_rotation():
        module = Function(lambda x, turn, norm: rotate(norm(x), turn), nn.RMSNorm(128, 1e-6))
        return module, [*draw(BF16, (1, tokens, heads, 128)), draw_turn(tokens, 128)]

    return [
        of_function("sum", torch.add, [rows, rows], is_timed=True),
        Trial("norm_chain", functools.partial(make_chain, BF16), is_timed=True),
        Trial("norm_chain_f32", functools.partial(make_chain, F32), F32, is_timed=True),
        Trial("rotation", make_rotation, is_timed=True),
        of_function(
            "group_norm",
            lambda x, norm: F.silu(norm(x)),
            [field],
            layers=lambda: [nn.GroupNorm(32, field[1])],
            is_timed=True,
        ),
    ]


def multiply_awkwardly(rows, a, b, long, odd, thin):
    return odd(rows), a.mT @ b.mT, thin(long)


def convolve_awkwardly(image, line, video, dilated, depthwise, strided, solid):
    return dilated(image), depthwise(image), strided(F.pad(line, (2, 1))), solid(video)


def reduce_and_exchange(x):
    moved = [suffuse.constrain(x, layout) for layout in [(None, None, None, "h"), (None,) * 4]]
    return F.layer_norm(x, x.shape[-1:]), F.group_norm(x, 4), x.amax(2), x.sum((0, 2, 3)), *moved


def operations(pick):
    """Small and awkward shapes, in each type."""
    trials = []
    for dtype in pick((F32, BF16, F16), (F32,)):
        name = str(dtype).removeprefix("torch.")
        of = functools.partial(of_function, dtype=dtype, ranks=pick((1, 2, 3), (3,)))
        trials += [
            of(
                f"matmuls_{name}",
                multiply_awkwardly,
                [(13, 37), (3, 11, 7), (3, 5, 11), (2, 2048)],
                layers=lambda: [nn.Linear(37, 9), nn.Linear(2048, 3)],
                layout=("h", None),
            ),
            of(
                f"convolutions_{name}",
                convolve_awkwardly,
                [(2, 6, 13, 9), (2, 3, 41), (1, 3, 4, 9, 5)],
                layers=lambda: [
                    nn.Conv2d(6, 4, 3, padding=1, dilation=(2, 1), groups=2),
                    nn.Conv2d(6, 6, 3, padding=1, groups=6, bias=False),
                    nn.Conv1d(3, 5, 4, stride=2),
                    nn.Conv3d(3, 5, (2, 3, 3), padding=(0, 1, 1)),
                ],
                layout=ROWS,
            ),
            of(f"reductions_{name}", reduce_and_exchange, [(2, 8, 23, 65)], layout=ROWS),
        ]
    return trials


def unet(pick):
    def make():
        return UNet(pick(32, 8)), [*draw(F32, (1, 4, *pick((720, 1440), (4, 4)))), torch.rand(1)]

    return [Trial("f32", make, F32, ranks=(1, 2), layout=ROWS, is_timed=True)]


def exact(pick):
    """Each has the same bits on all its meshes, and its first example those that it has alone."""
    tokens, width, heads, side, channels = pick((2305, 1536, 12, 250, 128), (9, 16, 2, 5, 8))
    sequence, image = (3, tokens, width), (3, channels, side, side)

    def of(name, function, shape, layers, layout, **settings):
        settings = {"ranks": (1, 2, 3), "layout": layout, "options": {"exact": True}} | settings
        return of_function(name, function, [shape], layers=layers, **settings)

    def transform(x, qkv, out):
        q, k, v = qkv(F.layer_norm(x, (width,))).unflatten(-1, (3, heads, -1)).unbind(2)
        return x + out(F.gelu(attend(q, k, v).reshape(x.shape), approximate="tanh"))

    def convolve(x, norm, layer):
        return layer(F.silu(norm(x)))

    def differentiate(x, norm, layer):
        return with_gradients(lambda x: convolve(x, norm, layer))(x)

    def linears():
        return [nn.Linear(width, 3 * width), nn.Linear(width, width)]

    def convolutions():
        return [nn.GroupNorm(4, channels), nn.Conv2d(channels, channels, 3, padding=1)]

    return [
        of("block", transform, sequence, linears, TOKENS[:3], is_timed=True),
        of("block_f32", transform, sequence, linears, TOKENS[:3], dtype=F32, ranks=(1, 2)),
        of("convolution", convolve, image, convolutions, ROWS, is_timed=True),
        of("gradient_f16", differentiate, image, convolutions, ROWS, dtype=F16, ranks=(1, 2)),
    ]


def draw_whole_numbers(rows, columns, top):
    """Each row has `top`, so int8 holds them exactly if that is 127, and fp8 if it is 7."""
    values = torch.randint(-top, top + 1, (rows, columns))
    values[:, 0] = top
    return values / 2 ** (top * math.isqrt(columns)).bit_length()


def large_weights(pick):
    tokens, width, depth = pick((4608, 3072, 24), (16, 96, 24))

    def of(name, top, count, ranks=(1, 2), **options):
        def make():
            layers = [nn.Linear(width, width) for _ in range(count)]
            for layer in layers:
                layer.weight.data = draw_whole_numbers(width, width, top)
            return nn.Sequential(*layers), [draw_whole_numbers(tokens, width, top).to(BF16)]

        settings = {"ranks": ranks, "layout": ("h", None), "is_timed": 1 in ranks}
        return Trial(name, make, options=options, **settings)

    return [
        of("int8", 127, 2, quantize="int8"),
        of("int8_products", 127, 1, quantize="int8", precision="int8"),
        of("fp8", 7, 2, quantize="fp8"),
        of("fp8_products", 7, 1, quantize="fp8", precision="fp8"),
        of("pooled", 127, depth, (2,), memory_limit=int(0.9 * depth * width**2 * BF16.itemsize)),
    ]


def diffusers(pick):
    """Whole models under `parallelize`. They are checked with fewer blocks, or a smaller field."""

    def of(name, make, small, checked, timed):
        sizes = {"make": functools.partial(make, *pick(checked, small))}
        sizes["make_timed"] = functools.partial(make, *timed)
        return Trial(name, **sizes, ranks=(1, 2), is_timed=True, is_parallelized=True)

    # 1024 x 1024 pixels, and 81 frames of 480p.
    clip = (21, 60, 104)
    tiny_wan = (1, (1, 4, 4), 2, 32, 4)
    return [
        of("flux", real_models.flux, (1, 1, 2, 2, 4), (1, 2, 48), (19, 38, 64)),
        of("wan", real_models.wan, tiny_wan, (2, (2, 60, 104), 12, 8960), (30, clip, 12, 8960)),
        of("sdxl", real_models.sdxl, ((1, 1, 1), 4, 160), ((1, 1, 1), 64), ((1, 2, 10), 128)),
        of("decoder", real_models.decoder, (2, (32, 32)), (48,), (128,)),
    ]


# The main questions come first.
CASES = {
    case.__name__: case
    for case in (
        diffusers,
        attention,
        flux,
        wan,
        vae,
        rings,
        memory_bound,
        operations,
        unet,
        gradients,
        exact,
        large_weights,
        branches,
    )
}

# For the probes of probes.py. The noise is also compiled for the CPU.
AFFINE = of_function(
    "affine", lambda x, layer: layer(x), [(64, 64)], F32, lambda: [nn.Linear(64, 64)]
)
NOISE = of_function("noise", torch.randn_like, [(3, 50, 1001)], F32)


def list_trials(chosen, is_small):
    """Of CASE, or of CASE/TRIAL."""
    case, _, name = chosen.partition("/")
    trials = CASES[case](lambda large, small: small if is_small else large)
    return [trial for trial in trials if name in ("", trial.name)]
