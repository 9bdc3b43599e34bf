"""Samples for entries that OpInfo does not reach, and for uses that it does not think of.

Each is a function, whose parameters name its inputs in `make_input`.
"""

import math

import torch
import torch.nn.functional as F

aten, prims = torch.ops.aten, torch.ops.prims

# From a sample's name to its function and the entries that it tests.
SAMPLES = {}


def sample(entries=""):
    def enter(function):
        SAMPLES[function.__name__] = function, set(entries.split())
        return function

    return enter


def make_input(name):
    match name:
        case "x" | "y":
            return torch.randn(4, 6)
        case "line":
            return torch.randn(2, 4, 7)
        case "image":
            return torch.randn(2, 4, 7, 6)
        case "clip":
            return torch.randn(1, 2, 5, 4, 6)
        case "gain" | "shift":
            return torch.rand(4) + 0.5
        case "n":
            return torch.randint(-9, 10, (4, 6))
        case "rows":
            return torch.tensor([3, -1, 0, -4, 2])
        case "mask" | "other_mask":
            return torch.rand(4, 6) < 0.5
        case "z" | "w":
            return torch.randn(4, 6, dtype=torch.complex64)
        case "special":
            return torch.tensor([0.0, -0.0, 1, -1, 2.5, math.inf, -math.inf, math.nan])


@sample("__and__ __or__ __lshift__ __rshift__ bitwise_left_shift bitwise_right_shift")
def integers(n):
    shifts = n << 3, n >> 2, torch.bitwise_left_shift(n, 1), torch.bitwise_right_shift(n, 1)
    return (
        shifts,
        n & 5,
        n | 5,
        n**3,
        n ** n.abs(),
        2 ** n.abs(),
        n // -4,
        n % -4,
        n / 4,
        n.int() < 2,
    )


@sample()
def small_integers(n, x):
    signed, unsigned = (n * 30).to(torch.int8), (x.abs() * 60).to(torch.uint8)
    wrapped = signed * 3, -signed, signed.abs(), unsigned - 100, ~unsigned, unsigned // 7
    mixed = signed + unsigned, unsigned.sum(0, dtype=torch.uint8), unsigned.sort().values
    truths = unsigned.any(), unsigned.all(0), unsigned.any((0, 1))
    return [each.long() for each in (*wrapped, *mixed, *truths)], unsigned > 50, unsigned / 255


@sample()
def booleans(mask, other_mask):
    arithmetic = mask + other_mask, mask * other_mask, mask.sum(0), mask.cumsum(1), ~mask
    return (
        arithmetic,
        mask < other_mask,
        mask.amax(0),
        mask.max(1),
        mask.sort(stable=True),
        mask * 2.5,
    )


@sample()
def promotion(x, n, mask):
    return x + n, n * 0.5, x * mask, n > 2.5, n.int() + n, torch.where(mask, n, 0.5), 2**x


@sample("to type_as _to_copy copy prims.convert_element_type")
def conversions(x, n):
    casts = (3 * x).long(), x.bool(), n.float(), n.type_as(x), x.double(), n.int()
    return (
        casts,
        aten._to_copy(n, dtype=torch.bool),
        aten.copy(x, n[0]),
        prims.convert_element_type(n, torch.float32),
    )


@sample()
def special_values(special):
    a, b = special[:, None], special
    unary = [
        f(special)
        for f in (
            torch.atan,
            torch.sinh,
            torch.cosh,
            torch.asinh,
            torch.acosh,
            torch.atanh,
            torch.erfc,
            torch.sign,
            torch.relu,
            torch.sigmoid,
        )
    ]
    binary = [
        f(a, b)
        for f in (torch.atan2, torch.hypot, torch.fmod, torch.remainder, torch.maximum, torch.fmax)
    ]
    return (
        unary,
        binary,
        special.sort(stable=True),
        special.argmax(),
        special.cummax(0),
        special.nan_to_num(0, 9, -9),
    )


@sample()
def huge_quotients(x, y):
    return torch.fmod(x * 2.0**100, y), torch.remainder(x * 2.0**30, y)


@sample("dropout feature_dropout alpha_dropout feature_alpha_dropout native_dropout")
def dropout_in_evaluation(image):
    kinds = (
        torch.dropout,
        torch.feature_dropout,
        torch.alpha_dropout,
        torch.feature_alpha_dropout,
        torch.native_dropout,
    )
    return [drop(image, 0.5, False) for drop in kinds]


@sample("_softmax _log_softmax _safe_softmax")
def softmax_kernels(x):
    hidden = torch.cat([x, torch.full_like(x, -math.inf)])
    return aten._softmax(x, 0, False), aten._log_softmax(x, 1, False), aten._safe_softmax(hidden, 1)


@sample("zeros ones full scalar_tensor zero eye arange linspace prims.iota")
def constants(x):
    fills = (
        torch.zeros(2),
        torch.ones(2, dtype=torch.bool),
        torch.full((2,), -math.inf),
        aten.zero(x),
    )
    ranges = (
        torch.arange(5),
        torch.arange(9, 2, -2),
        torch.arange(0.5, 3, 0.3),
        torch.linspace(-1, 2, 7),
    )
    counted = prims.iota(
        4, start=2, step=3, dtype=torch.int64, device=x.device, requires_grad=False
    )
    return fills, ranges, counted, torch.scalar_tensor(1e-9), torch.eye(3), torch.linspace(2, 3, 1)


@sample("empty empty_like new_empty empty_strided empty_permuted new_empty_strided")
def buffers_filled_later(x):
    buffers = [
        torch.empty(4, 6),
        torch.empty_like(x),
        x.new_empty(4, 6),
        torch.empty_strided((4, 6), (1, 4)),
        torch.empty_permuted((4, 6), (1, 0)),
        x.new_empty_strided((4, 6), (6, 1)),
    ]
    return [
        aten.slice_scatter(aten.select_scatter(each, x[3], 0, 0), x[:3], 0, 1) for each in buffers
    ]


@sample("alias contiguous detach lift_fresh_copy view_copy _unsafe_view _reshape_alias")
def aliases(x):
    same = aten.alias(x), x.t().contiguous(), x.detach(), aten.lift_fresh_copy(x)
    return (
        same,
        aten.view_copy(x, [24]),
        aten._unsafe_view(x, [2, 12]),
        aten._reshape_alias(x, [24], [1]),
    )


@sample("prims.view_of prims.squeeze prims.split_dim prims.collapse_view prims.broadcast_in_dim")
def primitive_views(x):
    reshaped = (
        prims.view_of(x),
        prims.squeeze(x[None], [0]),
        prims.split_dim(x, 1, 2),
        prims.collapse_view(x, 0, 1),
    )
    return reshaped, prims.broadcast_in_dim(x, [4, 3, 6], [0, 2])


@sample("prims.transpose prims.rev prims.sum")
def primitive_moves(x):
    return prims.transpose(x, [1, 0]), prims.rev(x, [1]), prims.sum(x, [0])


@sample("repeat_interleave")
def repeats(x, rows):
    return (
        x.repeat_interleave(3, dim=-1),
        x.repeat_interleave(2),
        x.repeat_interleave(rows[:4] % 3, dim=0, output_size=4),
    )


@sample()
def empty_intermediates(x):
    return torch.cat([x[:0], x, x[4:] * 2]), x[:, :0].sum(1), x[:0], x[:, :0] @ x[:0]


@sample()
def writes_in_place(x, y, mask, rows):
    x = x.clone()
    x[1] = 2
    x[:, 1::2] += y[:, :3]
    x[mask] = -1.0
    x[rows[:3:2], 2:] = y[:2, 2:]
    x[:2].mul_(3).clamp_(max=2)
    return x


@sample("reflection_pad1d reflection_pad2d reflection_pad3d")
def reflection(line, image, clip):
    return (
        aten.reflection_pad1d(line, [3, -1]),
        aten.reflection_pad2d(image, [1, 2, 0, 3]),
        aten.reflection_pad3d(clip, [1, 2, 0, 3, 2, 1]),
    )


@sample("replication_pad1d replication_pad2d replication_pad3d")
def replication(line, image, clip):
    return (
        aten.replication_pad1d(line, [3, -1]),
        aten.replication_pad2d(image, [1, 2, 0, 3]),
        aten.replication_pad3d(clip, [1, 2, 0, 3, 2, 1]),
    )


@sample("embedding one_hot index _unsafe_index _unsafe_index_put")
def advanced_indexing(x, image, rows):
    column = rows[:, None]
    reads = image[:, rows], image[:, column, rows], image[:, rows, :, column], image[..., [0, -1]]
    unsafe = aten._unsafe_index(x, [rows % 4]), aten._unsafe_index_put(x, [rows % 4], x[0], True)
    return reads, unsafe, F.embedding(column % 4, x), F.one_hot(column % 4, 5), x[rows[0]]


@sample()
def numbers_from_data(x, rows):
    peak, row = x.amax().item(), rows[1].item()
    return x * peak, (1 - peak) / 2 + x, x.clamp(max=peak / 4), x[row - 1], torch.full((2,), -peak)


@sample("batch_norm instance_norm")
def channel_norms(image, gain, shift):
    frozen = (
        F.batch_norm(image, shift, gain, gain, shift),
        F.instance_norm(image, shift, gain, use_input_stats=False),
    )
    return (
        frozen,
        F.batch_norm(image, None, None, gain, training=True),
        F.instance_norm(image, weight=gain, bias=shift),
    )


@sample("native_group_norm")
def group_norm_with_statistics(image, gain):
    return torch.native_group_norm(image, gain, None, 2, 4, 42, 2, 1e-3)


@sample("convolution")
def general_convolution(image):
    weight = image.reshape(4, 2, 7, 6)[:, :, :3, :2]
    return [
        torch.convolution(image, weight, None, [2, 3], [1, 0], [1, 2], back, [int(back), 0], 2)
        for back in (False, True)
    ]


@sample()
def attention(image, mask):
    q, k, attend = image[:, :, :4], image[:, :2, 1:], F.scaled_dot_product_attention
    grouped = attend(q, k, k.cos(), enable_gqa=True, is_causal=True, scale=0.3)
    blind_row = mask & (torch.arange(4) > 0)[:, None]
    masked = (
        attend(q, k, k, blind_row, enable_gqa=True),
        attend(q[0, 0], k[0, 0], k[0, 1], image[0, 0, :1]),
    )
    shared = attend(q.unflatten(1, (2, 2)), k[:1, None], k[:1, None], mask)
    return grouped, masked, shared


@sample("max_pool1d max_pool2d max_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d")
def pools(line, image, clip):
    greatest = (
        F.max_pool1d(line, 2, ceil_mode=True),
        F.max_pool2d(image, 3, 2, 1),
        F.max_pool3d(clip, 2, dilation=2),
    )
    return (
        greatest,
        aten._adaptive_avg_pool2d(image, [3, 2]),
        aten._adaptive_avg_pool3d(clip, [2, 5, 1]),
    )


@sample("_upsample_bicubic2d_aa")
def resizing(image):
    modes = "bilinear", "bicubic", "nearest", "nearest-exact", "area"
    whole = [F.interpolate(image, scale_factor=f, mode=mode) for mode in modes for f in (3.0, 0.5)]
    return whole, F.interpolate(image, (3, 9), mode="bicubic", antialias=True)


@sample()
def warping(image):
    return F.grid_sample(image, image[..., :2], padding_mode="reflection", align_corners=False)


@sample()
def branches(x, y):
    return [torch.cond(flag, torch.add, torch.mul, (x, y)) for flag in (x.amax() > 0, x.amin() > 0)]


def _complex(names):
    return " ".join(f"complex:{name}" for name in names.split())


@sample(_complex("view_as_complex view_as_real polar mul"))
def rotary_embedding(x, y):
    turns = torch.polar(torch.ones_like(y[:, :3]), y[:, :3])
    turns = torch.cat([turns[:1].expand(2, -1), turns[2:]])
    return torch.view_as_real(torch.view_as_complex(x.unflatten(1, (3, 2))) * turns).flatten(1)


@sample(_complex("complex real imag conj_physical _conj neg abs angle exp div add sub where"))
def complex_arithmetic(z, w, x, mask):
    parts = (
        torch.complex(x, x[0]),
        z.real,
        z.imag,
        z.conj() * 2,
        aten.conj_physical(z),
        z.abs(),
        z.angle(),
    )
    sums = z + w, z - 1j, torch.add(x, z, alpha=2), z.sum(0), -z
    return parts, sums, torch.exp(1j * x), z / w, z / 3, torch.where(mask, z, x), torch.cat([z, x])


@sample(
    _complex(
        "to _to_copy type_as copy fill full full_like new_full scalar_tensor "
        "prims.convert_element_type"
    )
)
def complex_conversions(z, x):
    casts = (
        x.to(torch.complex64),
        aten._to_copy(z, dtype=torch.bool),
        x.type_as(z),
        prims.convert_element_type(x, torch.complex64),
    )
    fills = aten.copy(z, x), aten.fill(z, 2j), torch.full((2,), 1 + 2j), torch.full_like(z, 3)
    return casts, fills, z.new_full((2,), 2j), torch.scalar_tensor(1j, dtype=torch.complex64)


@sample(_complex("mm bmm constant_pad_nd"))
def spectral_convolution(image, z, w):
    spectrum = torch.fft.rfft2(image)
    mixed = torch.zeros_like(spectrum)
    mixed[:, :, :3] = torch.einsum("bixy,io->boxy", spectrum[:, :, :3], z @ w.mH)
    shifted = torch.fft.ifftn(torch.fft.fftshift(torch.fft.fftn(image, dim=(2, 3)), dim=2)).real
    return torch.fft.irfft2(mixed), torch.fft.fft(z, n=9), shifted


@sample()
def norms_beside_a_write_in_place(image, gain, shift):
    """Removing in-place ops traces the module again, which turns some ops into others."""
    image = image.clone().mul_(2)
    others = F.group_norm(image, 2, gain), F.rms_norm(image, [6]), F.dropout(image, training=False)
    return channel_norms(image, gain, shift), others


@sample()
def complex_beside_real(z, x, n, mask, rows):
    joined = torch.cat([z, n]), torch.stack([mask, z]), n.sum(0, dtype=torch.complex64)
    return joined, z[rows], z.index_select(0, rows % 4), z.take(rows), x[0].expand_as(z)


@sample("stft " + _complex("stft"))
def short_time_spectra(x, z, gain):
    signal = x.reshape(2, 12)
    return (
        torch.stft(signal, 6, 2, 4, gain, return_complex=True),
        torch.stft(signal[0], 4, None, 4, gain, False, normalized=True, return_complex=False),
        torch.stft(signal, 5, 3, 4, gain, onesided=False, return_complex=True),
        torch.stft(z.flatten(), 4, 3, 4, gain, center=False, return_complex=True),
    )


@sample()
def padded_sequences(z, w):
    return torch.nn.utils.rnn.pad_sequence([z, w[:2], z[1:]], batch_first=True, padding_value=2)


@sample("silu_backward mish_backward")
def derivatives_of_activations(image):
    return aten.silu_backward(image.flip(2), image), aten.mish_backward(image.flip(2), image)


@sample("nonzero_static")
def places_under_a_mask(mask):
    return torch.nonzero_static(mask, size=20), torch.nonzero_static(mask[0], size=2, fill_value=9)


@sample(_complex("zeros zeros_like new_zeros"))
def complex_zeros(z):
    return torch.zeros(2, dtype=torch.complex64), torch.zeros_like(z), z.new_zeros(3)


# From an entry to a draw of the same shape as its argument, and the mean and deviation of that.
_FLAT = 12**-0.5
DRAWS = {
    "randn": (lambda x: torch.randn(x.shape), 0, 1),
    "randn_like": (torch.randn_like, 0, 1),
    "rand": (lambda x: torch.rand(x.shape), 0.5, _FLAT),
    "rand_like": (torch.rand_like, 0.5, _FLAT),
    "normal": (lambda x: torch.normal(x + 2, 3.0), 2, 3),
    "normal_functional": (lambda x: aten.normal_functional(x, -1, 2), -1, 2),
    "uniform": (lambda x: aten.uniform(x, 1, 5), 3, 4 * _FLAT),
    "randint": (lambda x: torch.randint(3, 10, x.shape), 6, 2),
}
