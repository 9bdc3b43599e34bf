"""Everyday layers over a split send little more than their halos.

Above each case stands the dearest sensible plan, in bytes that the busiest rank sends. The compiler
may send 1.25 times as much.
"""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_map

import suffuse
from package.cases import Program, merge_heads, split_heads
from package.samples import assert_same, in_float64

ROWS = (None, None, "x", None)
TILES = (None, None, "y", "x")
FRAMES = (None, None, "x", None, None)
CASES = []


def case(mesh, *layouts, plan):
    def register(build):
        CASES.append(pytest.param(build, mesh, layouts, plan, id=build.__name__))

    return register


# A middle 23 x 21 tile sends 2 rows, 4 columns and 2 corners of 4: 142 pixels x 16 B.
@case({"y": 2, "x": 3}, TILES, plan=2272)
def reflect_padding_on_two_axes():
    return nn.Conv2d(4, 4, 5, padding=2, padding_mode="reflect"), (1, 4, 45, 62)


# A 23 x 21 tile sends 4 rows, 4 columns and 4 corners of 4: 192 pixels x 16 B.
@case({"y": 2, "x": 3}, TILES, plan=3072)
def circular_padding_on_two_axes():
    return nn.Conv2d(4, 4, 5, padding=2, padding_mode="circular"), (1, 4, 45, 62)


# 3 rows to each neighbour x 38 padded columns x 16 B.
@case({"x": 4}, ROWS, plan=3648)
def reflect_padding_of_three():
    return nn.Sequential(nn.ReflectionPad2d(3), nn.Conv2d(4, 4, 7)), (1, 4, 90, 32)


# Longitude wraps and latitude repeats: 2 rows of 21 and 2 columns of 25, x 16 B.
@case({"y": 2, "x": 3}, TILES, plan=1472)
def globe():
    def run(x, conv):
        return conv(F.pad(F.pad(x, (1, 1, 0, 0), "circular"), (0, 0, 1, 1), "replicate"))

    return Program(run, conv=nn.Conv2d(4, 4, 3)), (1, 4, 45, 62)


# 2 frames to each neighbour x 1440 B.
@case({"x": 4}, FRAMES, plan=5760)
def dilated_conv3d():
    return nn.Conv3d(4, 4, 3, padding=2, dilation=2), (1, 4, 45, 9, 10)


# A frame to each neighbour x 576 B, and 3 output frames x 1152 B to level the shards.
@case({"x": 4}, FRAMES, plan=4608)
def transposed_conv3d():
    return nn.ConvTranspose3d(4, 2, 4, stride=2, padding=1), (1, 4, 45, 6, 6)


# A row to each neighbour x 512 B, and 3 output rows x 776 B to level the shards.
@case({"x": 4}, ROWS, plan=3352)
def transposed_conv_of_stride_three():
    layer = nn.ConvTranspose2d(4, 2, 5, stride=3, padding=1, output_padding=1)
    return layer, (1, 4, 90, 32)


# 2 pools x 6 rows x 512 B.
@case({"x": 4}, ROWS, plan=6144)
def wide_pools():
    return Program(lambda x: (F.max_pool2d(x, 7, 1, 3), F.avg_pool2d(x, 7, 1, 3))), (1, 4, 90, 32)


# A middle 23 x 21 tile sends 3 rows, 6 columns and 2 corners of 9: 219 pixels x 16 B.
@case({"y": 2, "x": 3}, TILES, plan=3504)
def wide_pool_on_two_axes():
    return nn.MaxPool2d(7, 1, 3), (1, 4, 45, 62)


# Cuts 2 rows apart and a window of up to 4: 5 rows x 512 B.
@case({"x": 4}, ROWS, plan=2560)
def adaptive_pool():
    return nn.AdaptiveAvgPool2d((37, 9)), (1, 4, 90, 32)


# In each of these four, 2 input rows x 512 B, and 3 output rows to level the shards.
@case({"x": 4}, ROWS, plan=1024 + 3 * 1024)
def bilinear_with_aligned_corners():
    return nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True), (1, 4, 181, 32)


@case({"x": 4}, ROWS, plan=1024 + 3 * 768)
def bilinear_by_one_and_a_half():
    return nn.Upsample(scale_factor=1.5, mode="bilinear"), (1, 4, 182, 32)


@case({"x": 4}, ROWS, plan=1024 + 3 * 752)
def nearest_to_an_odd_size():
    return nn.Upsample(size=(251, 47)), (1, 4, 181, 32)


@case({"x": 4}, ROWS, plan=1024 + 3 * 1024)
def exact_nearest_to_an_odd_size():
    return nn.Upsample(size=(251, 64), mode="nearest-exact"), (1, 4, 181, 32)


# 4 input rows x 512 B, and 3 output rows x 1024 B to level the shards.
@case({"x": 4}, ROWS, plan=5120)
def bicubic():
    return nn.Upsample(scale_factor=2, mode="bicubic"), (1, 4, 181, 32)


# A 45 x 11 tile sends a row, and then 2 columns that are 180 high: 371 pixels x 16 B.
@case({"y": 2, "x": 3}, TILES, plan=5936)
def bilinear_by_four_on_two_axes():
    return nn.Upsample(scale_factor=4, mode="bilinear"), (1, 4, 90, 32)


# A 45 x 11 tile sends 2 rows, and then 4 columns that are 90 high: 382 pixels x 16 B.
@case({"y": 2, "x": 3}, TILES, plan=6112)
def bicubic_on_two_axes():
    return nn.Upsample(scale_factor=2, mode="bicubic"), (1, 4, 90, 32)


# 2 rows to each neighbour x 512 B.
@case({"x": 4}, ROWS, plan=2048)
def computed_indices():
    return Program(lambda x: x[:, :, torch.arange(-2, 92).clamp(0, 89)]), (1, 4, 90, 32)


# 3 output rows x 512 B to level the shards.
@case({"x": 4}, ROWS, plan=1536)
def pixel_shuffle():
    return nn.PixelShuffle(2), (1, 8, 45, 32)


# Cuts move from 23, 46 and 69 to 24, 48 and 72: 3 rows x 512 B.
@case({"x": 4}, ROWS, plan=1536)
def pixel_unshuffle():
    return nn.PixelUnshuffle(2), (1, 4, 90, 32)


# In these two, every rank sends its shard of 23 rows x 512 B.
@case({"x": 4}, ROWS, plan=11776)
def roll_past_a_shard():
    return Program(lambda x: x + x.roll(31, 2)), (1, 4, 90, 32)


@case({"x": 4}, ROWS, plan=11776)
def flip():
    return Program(lambda x: x + x.flip(2, 3)), (1, 4, 90, 32)


# There is no scan across shards, so the split moves to the columns and back: 2 x 23 rows x 384 B.
@case({"x": 4}, ROWS, plan=2 * 8832)
def running_sum():
    return Program(lambda x: x.cumsum(2)), (1, 4, 90, 32)


# A row to one neighbour x 512 B.
@case({"x": 4}, ROWS, plan=512)
def differences():
    return Program(lambda x: x.diff(dim=2)), (1, 4, 90, 32)


# Each of the two rolls sends 2 columns x 512 B.
@case({"x": 4}, (None, None, "x", None), plan=2048)
def shifted_windows_split_on_width():
    def run(x, qkv):
        windows = x.roll((-2, -2), (1, 2)).reshape(4, 4, 12, 4, 8).transpose(1, 2)
        tokens = qkv(windows.reshape(48, 16, 8))
        mixed = merge_heads(F.scaled_dot_product_attention(*split_heads(tokens, heads=2)))
        image = mixed.reshape(4, 12, 4, 4, 8).transpose(1, 2).reshape(x.shape)
        return x + image.roll((2, 2), (1, 2))

    return Program(run, qkv=nn.Linear(8, 24)), (1, 16, 48, 8)


# 2 rows out and 2 back to align patches x 960 B.
@case({"x": 3}, (None, None, None, "x", None), plan=3840)
def video_patches_split_on_height():
    def run(x, embed, project):
        tokens = project(F.gelu(embed(x).flatten(2).transpose(1, 2)))
        patches = tokens.reshape(1, 5, 31, 6, 2, 2, 4).permute(0, 6, 1, 2, 4, 3, 5)
        return x + patches.reshape(x.shape)

    embed = nn.Conv3d(4, 24, (1, 2, 2), stride=(1, 2, 2))
    return Program(run, embed=embed, project=nn.Linear(24, 16)), (1, 4, 5, 62, 12)


# Heads are exchanged four times: 3/4 of 4 x (5 + 26) tokens x 256 B, and as much for 1 more token.
@case({"x": 4}, (None, "x", None), (None, "x", None), plan=24576)
def joint_attention_with_both_streams_split():
    def run(text, image, text_qkv, image_qkv, single, out):
        def attend(qkv):
            return merge_heads(F.scaled_dot_product_attention(*split_heads(qkv, heads=4)))

        mixed = attend(torch.cat([text_qkv(text), image_qkv(image)], dim=1))
        joint = torch.cat([text + mixed[:, :19], image + mixed[:, 19:]], dim=1)
        return image + out(F.gelu(single(F.layer_norm(joint, (64,)))))[:, 19:]

    widths = {"text_qkv": 192, "image_qkv": 192, "single": 64, "out": 64}
    layers = {name: nn.Linear(64, width) for name, width in widths.items()}
    return Program(run, **layers), (1, 19, 64), (1, 103, 64)


# 3 convolutions x 3 rows x 528 B, on the way down, and as much on the way up.
@case({"x": 4}, ROWS, plan=2 * 3 * 3 * 528)
def strides_on_odd_sizes():
    def run(x, down, up):
        skips = [x]
        for conv in down:
            skips.append(F.silu(conv(skips[-1])))
        x = skips.pop()
        for conv, skip in zip(up, reversed(skips), strict=True):
            x = conv(F.interpolate(x, skip.shape[2:])) + skip
        return x

    down = nn.ModuleList(nn.Conv2d(c, c + 2, 3, 2, 1) for c in (4, 6, 8))
    up = nn.ModuleList(nn.Conv2d(c + 2, c, 3, 1, 1) for c in (8, 6, 4))
    return Program(run, down=down, up=up), (1, 4, 181, 33)


@case({"x": 3}, ("x", None, None, None), plan=0)
def batch_through_windows_and_patches():
    def run(x, qkv):
        windows = x.roll(1, 1).reshape(7, 2, 4, 3, 4, 8).transpose(2, 3).reshape(42, 16, 8)
        mixed = merge_heads(F.scaled_dot_product_attention(*split_heads(qkv(windows), heads=2)))
        image = mixed.reshape(7, 2, 3, 4, 4, 8).transpose(2, 3).reshape(x.shape)
        return F.interpolate(image.flip(2).cumsum(1), scale_factor=1.5, mode="bilinear")

    return Program(run, qkv=nn.Linear(8, 24)), (7, 8, 12, 8)


@case({"y": 2, "x": 2}, (("y", "x"), None, None, None, None), plan=0)
def batch_folded_with_frames():
    def run(x, conv, linear):
        frames = conv(x.transpose(1, 2).flatten(0, 1)).unflatten(0, (5, 3))
        return linear(frames.permute(0, 3, 4, 1, 2).reshape(-1, 3, 4)).softmax(1)

    return Program(run, conv=nn.Conv2d(4, 4, 3), linear=nn.Linear(4, 6)), (5, 4, 3, 7, 6)


@case({"x": 3}, ("x", None, None), plan=0)
def batch_doubled_for_guidance():
    def run(x, qkv):
        heads = split_heads(qkv(torch.cat([x, 2 * x])), heads=2)
        plain, prompted = merge_heads(F.scaled_dot_product_attention(*heads)).chunk(2)
        return x + plain + 4.5 * (prompted - plain)

    return Program(run, qkv=nn.Linear(8, 24)), (7, 10, 8)


@pytest.mark.parametrize(("build", "mesh", "layouts", "plan"), CASES)
def test_traffic(build, mesh, layouts, plan):
    torch.manual_seed(0)
    module, *shapes = build()
    inputs = tuple(map(torch.randn, shapes))
    program = suffuse.compile(module.eval(), inputs, mesh=mesh, layouts=layouts)
    want = in_float64(module, inputs)
    assert_same(program(*inputs), tree_map(torch.Tensor.float, want))
    report = program.report()
    assert max(report["bytes_sent"]) <= 1.25 * plan, report["collectives"]


@pytest.mark.parametrize("rows", [9, 251])
def test_a_tie_in_a_resize_falls_as_in_pytorch(rows):
    """Column 23 lies exactly between two. Which PyTorch takes depends on the type and the size."""
    module = nn.Upsample(size=(rows, 47), mode="nearest-exact")
    for dtype in (torch.float32, torch.float64):
        x = torch.randn(1, 2, 7, 32, dtype=dtype)
        program = suffuse.compile(module, (x,), mesh={"x": 3}, layouts=[(None, None, None, "x")])
        assert torch.equal(program(x), module(x))
