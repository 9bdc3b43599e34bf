"""PyTorch's own awkward arguments for each op."""

import functools
from unittest import mock

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

MOST_SAMPLES = 10


def _listed(text):
    """Each word is an OpInfo, then perhaps `=` and the entries it tests if not its namesake."""
    pairs = (word.partition("=") for word in text.replace("F.", "nn.functional.").split())
    return {
        name: set(filter(None, entries.split(",")))
        if equals
        else {name.split("/")[0].split(".")[-1]}
        for name, equals, entries in pairs
    }


FLOAT_OPS = _listed("""
    add sub rsub mul neg abs reciprocal maximum minimum clamp clamp_min clamp_max eq ne lt le gt ge
    logical_and logical_or logical_xor logical_not isnan isinf signbit copysign sign fmax fmin where
    masked_fill lerp floor ceil trunc round round/decimals_3 round/decimals_neg_3 fmod remainder
    floor_divide div/no_rounding_mode div/trunc_rounding div/floor_rounding pow
    sqrt rsqrt exp exp2 expm1 log log2 log10 log1p tanh erf sin cos tan hypot atan2 atan asin acos
    cosh sinh asinh acosh atanh erfc
    F.relu F.leaky_relu F.elu sigmoid F.silu F.softplus F.mish F.gelu F.hardtanh softmax log_softmax
    zeros_like ones_like full_like new_zeros new_ones new_full fill
    clone view view_as reshape reshape_as flatten unflatten squeeze squeeze/multiple unsqueeze
    expand expand_as permute transpose t select split split_with_sizes chunk unbind cat stack
    flip roll repeat unfold diagonal tril triu slice slice_scatter select_scatter
    constant_pad_nd F.pad/constant F.pad/reflect F.pad/replicate F.pad/replicate_negative
    F.pad/circular index_select take gather index_put scatter scatter_add index_add index_copy
    index_reduce/prod index_reduce/mean index_reduce/amin
    scatter_reduce/sum scatter_reduce/prod scatter_reduce/mean scatter_reduce/amax
    sum mean amax amin any all max/reduction_no_dim min/reduction_no_dim max/reduction_with_dim
    min/reduction_with_dim argmax argmin var std var_mean linalg.vector_norm=linalg_vector_norm
    logsumexp prod cumsum cumprod logcumsumexp cummax cummin
    sort topk kthvalue median searchsorted bucketize
    F.layer_norm F.rms_norm F.group_norm matmul mm bmm mv dot F.linear addmm addmv baddbmm
    F.conv1d F.conv2d F.conv3d F.conv_transpose1d F.conv_transpose2d F.conv_transpose3d
    F.scaled_dot_product_attention
    F.max_pool1d=max_pool1d_with_indices F.max_pool2d=max_pool2d_with_indices
    F.max_pool3d=max_pool3d_with_indices F.avg_pool1d F.avg_pool2d F.avg_pool3d
    F.adaptive_avg_pool1d F.adaptive_avg_pool2d F.adaptive_avg_pool3d
    F.adaptive_max_pool1d F.adaptive_max_pool2d F.adaptive_max_pool3d
    F.interpolate/nearest=upsample_nearest1d,upsample_nearest2d,upsample_nearest3d
    F.interpolate/nearest-exact=_upsample_nearest_exact1d,_upsample_nearest_exact2d,_upsample_nearest_exact3d
    F.interpolate/linear=upsample_linear1d F.interpolate/bilinear=upsample_bilinear2d
    F.interpolate/trilinear=upsample_trilinear3d F.interpolate/bicubic=upsample_bicubic2d
    _upsample_bilinear2d_aa
    angle erfinv masked_scatter diagonal_scatter cdist=_cdist_forward
    fft.rfftn=complex:_fft_r2c fft.ifft2=complex:_fft_c2c fft.irfft=complex:_fft_c2r
""")

INTEGER_OPS = _listed("""
    bitwise_and bitwise_or bitwise_xor bitwise_not fmod remainder floor_divide div/trunc_rounding
    abs sum cumsum argmax sort mm
""")

# These have no entry, and go through PyTorch's decompositions.
DECOMPOSED_OPS = _listed("""
    einsum= F.pixel_shuffle= F.pixel_unshuffle= F.normalize= F.glu= F.unfold=
    F.prelu= F.hardswish= F.logsigmoid= nan_to_num= addcmul= outer= tile= movedim=
    index_fill= take_along_dim= argsort= diag_embed= std_mean= rot90= tensordot=
    quantile= isclose= diff= F.cosine_similarity=
""")


@functools.cache
def _opinfos():
    from torch.testing._internal.common_methods_invocations import op_db

    return {"/".join(filter(None, (op.name, op.variant_test_name))): op for op in op_db}


def find_opinfo(name):
    return _opinfos()[name]


def _is_tensor(x):
    return isinstance(x, torch.Tensor)


def _is_usable(sample):
    """Leaves out what the importer refuses by design, which has tests of its own."""
    leaves, _ = tree_flatten((sample.input, sample.args, sample.kwargs))
    types = {
        x.dtype if _is_tensor(x) else x for x in leaves if isinstance(x, torch.Tensor | torch.dtype)
    }
    return (
        all(x.numel() for x in leaves if _is_tensor(x))
        and not types & {torch.uint8, torch.int8, torch.int16}
        and not sample.kwargs.get("dropout_p")
        and (sample.kwargs.get("eps") or 0) >= 0
    )


def gather_samples(name, dtype):
    """One function that runs all the chosen samples of an op, and its inputs."""
    info = find_opinfo(name)
    torch.manual_seed(0)
    # sample_inputs would inspect the stack, which takes as long as the test itself.
    samples = list(filter(_is_usable, info.sample_inputs_func(info, "cpu", dtype, False)))
    # An even spread reaches more kinds of argument than the first ten would.
    count = min(len(samples), MOST_SAMPLES)
    samples = [samples[i * (len(samples) - 1) // max(count - 1, 1)] for i in range(count)]
    leaves, tree = tree_flatten([(each.input, each.args, each.kwargs) for each in samples])

    def run(*tensors):
        remaining = iter(tensors)
        calls = tree_unflatten([next(remaining) if _is_tensor(x) else x for x in leaves], tree)
        # The table wraps an op that might draw noise in a function that seeds the generator.
        with mock.patch.object(torch, "manual_seed"):
            return [info.op(first, *args, **kwargs) for first, args, kwargs in calls]

    return run, [x.detach().clone() for x in leaves if _is_tensor(x)]
