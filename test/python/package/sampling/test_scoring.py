"""A trainer's model calls: guidance with gradients, and the bits that the rollout had."""

import warnings

import diffusers
import pytest
import torch
from torch import nn
from toys import FLOW, Denoiser, assert_close, in_float64

import suffuse
from harness.sweeps import quick_on_cpu_only, slow_case

BY_ROWS = (None, None, "x", None)


class Guided(nn.Module):
    def __init__(self, model, rescale):
        super().__init__()
        self.model, self.rescale = model, rescale

    def forward(self, x, t, prompt):
        scales = torch.tensor([4.5, 1.0, 2.0])
        return suffuse.guide(
            lambda own: self.model(x, t, own), prompt, 0 * prompt, scales, rescale=self.rescale
        )


@pytest.mark.parametrize("rescale", [None, 0.7])
@pytest.mark.parametrize("is_parallel", [False, True])
def test_guidance_has_gradients(rescale, is_parallel):
    model, inputs = Denoiser(), (torch.randn(3, 2, 6, 5), torch.rand(3), torch.randn(3, 2, 4))
    exact, (x, t, prompt) = in_float64(model).requires_grad_(), (x.double() for x in inputs)
    u, c = exact(x, t, 0 * prompt), exact(x, t, prompt)
    want = u + torch.tensor([4.5, 1.0, 2.0]).view(3, 1, 1, 1) * (c - u)
    if rescale:
        ours, theirs = (each.std((1, 2, 3), keepdim=True) for each in (want, c))
        want = want * (1 - rescale + rescale * theirs / ours)
    guided = Guided(model, rescale)
    with warnings.catch_warnings(action="error", category=suffuse.FallbackWarning):
        got = (suffuse.parallelize(guided, mesh={"x": 2}) if is_parallel else guided)(*inputs)
    assert_close(got, want)
    cotangent = torch.randn_like(got)
    got.backward(cotangent)
    want.backward(cotangent.double())
    assert_close(model.enter.weight.grad, exact.enter.weight.grad)
    assert_close(model.project.weight.grad, exact.project.weight.grad)


def make_unet():
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=2,
        cross_attention_dim=8,
        attention_head_dim=2,
        down_block_types=("DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
    )
    return unet, {"encoder_hidden_states": torch.randn(4, 5, 8)}, 0.7


def make_transformer():
    transformer = diffusers.SD3Transformer2DModel(
        sample_size=10,
        in_channels=4,
        out_channels=4,
        num_layers=2,
        attention_head_dim=8,
        num_attention_heads=2,
        joint_attention_dim=8,
        caption_projection_dim=16,
        pooled_projection_dim=8,
        pos_embed_max_size=8,
    )
    cond = {"encoder_hidden_states": torch.randn(4, 5, 8), "pooled_projections": torch.randn(4, 8)}
    return transformer, cond, None


class Policy(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, t, **cond):
        return self.model(x, timestep=t, **cond).sample


@pytest.mark.parametrize("make", [slow_case(make_unet), make_transformer])
@quick_on_cpu_only
def test_a_guided_rollout_has_a_log_ratio_of_exactly_zero(make, target):
    """Four samples on three ranks, and then one at a time on two, with gradients on."""
    model, cond, rescale = make()
    policy = Policy(model).eval().bfloat16()
    cond = {name: each.bfloat16() for name, each in cond.items()}
    uncond = {name: torch.randn_like(each) for name, each in cond.items()}
    rollout = suffuse.Sampler(
        policy,
        FLOW,
        "flow_sde",
        shape=(4, 4, 10, 8),
        steps=3,
        cond=cond,
        uncond=uncond,
        guidance_scale=4.5,
        guidance_rescale=rescale,
        mesh={"x": 3},
        layout=BY_ROWS,
        target=target,
        exact=True,
    )(seed=0)

    def score(k, step):
        x, y = rollout.latents[k, step : step + 2].split(1)
        t = rollout.timesteps[step : step + 1]
        branches = ({name: each[k : k + 1] for name, each in one.items()} for one in (cond, uncond))
        velocity = suffuse.guide(lambda own: policy(x, t, **own), *branches, 4.5, rescale=rescale)
        return suffuse.sde_step_with_logprob(rollout, velocity, t, x, prev_sample=y)[1]

    columns = {"x": (None, None, None, "x")}
    suffuse.parallelize(policy, mesh={"x": 2}, layouts=columns, target=target, exact=True)
    with warnings.catch_warnings(action="error", category=suffuse.FallbackWarning):
        scores = torch.cat([score(k, step) for k in range(4) for step in range(3)]).view(4, 3)
    assert rollout.log_probs.isfinite().all()
    assert len(rollout.log_probs.unique()) == 12
    assert (scores - rollout.log_probs).tolist() == [[0] * 3] * 4
    scores.sum().backward()
    assert next(model.parameters()).grad.any()
