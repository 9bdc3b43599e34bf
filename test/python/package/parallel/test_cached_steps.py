"""Step caches under `parallelize`, against diffusers' own."""

import copy

import diffusers
import pytest
import torch
from diffusers.hooks.first_block_cache import FBCHeadBlockHook
from samples import Mlp, assert_same, refused
from torch import nn
from twins import count_eager_products, list_programs

import suffuse
from harness import pipelines
from harness.sweeps import slow_case

THRESHOLD = 0.3
CALL = {"height": 16, "width": 16, "num_inference_steps": 8, "max_sequence_length": 8}


def make_pipeline(threshold=None):
    torch.manual_seed(0)
    pipeline = pipelines.make_flux(layers=2)
    if threshold:
        pipeline.transformer.enable_cache(diffusers.FirstBlockCacheConfig(threshold=threshold))
    return pipeline


def paint(pipeline, prompt=pipelines.PROMPT):
    guided = {"negative_prompt": "calm", "true_cfg_scale": 2.0}
    return pipeline(prompt, generator=torch.manual_seed(0), output_type="latent", **guided, **CALL)[
        0
    ]


@pytest.fixture
def decisions(monkeypatch):
    """Whether each call of diffusers' cache has skipped, by its context."""
    noted, decide = {}, FBCHeadBlockHook._should_compute_remaining_blocks

    def note(hook, residual):
        computes = decide(hook, residual)
        noted.setdefault(hook.state_manager.context.name, []).append(not computes)
        return computes

    monkeypatch.setattr(FBCHeadBlockHook, "_should_compute_remaining_blocks", note)
    return noted


@pytest.mark.filterwarnings("error::suffuse.FallbackWarning")
@pytest.mark.parametrize("is_option", [False, slow_case(True)], ids=["enable_cache", "step_cache"])
def test_a_pipeline_skips_the_steps_that_diffusers_skips(decisions, is_option):
    plain, split = make_pipeline(THRESHOLD), make_pipeline(None if is_option else THRESHOLD)
    suffuse.parallelize(split, {"x": 3}, threads=1, step_cache=THRESHOLD if is_option else None)
    for prompt in pipelines.PROMPT, "a storm":
        decisions.clear()
        assert_same(paint(split, prompt), paint(plain, prompt), 1e-4)
        skipped = {k: [i for i, x in enumerate(each) if x] for k, each in decisions.items()}
        assert all(0 < len(each) < 7 for each in skipped.values())
        assert suffuse.step_caches(split)["transformer"].skipped == skipped
    assert count_eager_products(paint, split) == 0

    # One program has all blocks, and moves no more than without a cache but for its decision.
    (cached,) = suffuse.programs(split)["transformer"]
    if is_option:
        suffuse.unparallelize(split)
        assert not split.transformer._diffusers_hook.hooks
    else:
        split.transformer.disable_cache()
        assert_same(paint(split), paint(make_pipeline()), 1e-4)
        uncached = suffuse.programs(split)["transformer"][-1]
        assert max(cached.report()["bytes_sent"]) <= max(uncached.report()["bytes_sent"]) + 64


def test_diffusers_hooks_run_where_the_model_computes_between_its_blocks():
    plain, split = (make_pipeline(10.0).transformer for _ in range(2))
    config, width = plain.config, plain.inner_dim
    inputs = {
        "hidden_states": torch.randn(1, 6, config.in_channels),
        "encoder_hidden_states": torch.randn(1, 3, config.joint_attention_dim),
        "pooled_projections": torch.randn(1, config.pooled_projection_dim),
        "timestep": torch.ones(1),
        "img_ids": torch.rand(6, 3),
        "txt_ids": torch.zeros(3, 3),
        "controlnet_block_samples": [torch.randn(1, 6, width)],
    } | ({"guidance": torch.ones(1)} if config.guidance_embeds else {})
    suffuse.parallelize(split, {"x": 2})
    with pytest.warns(suffuse.FallbackWarning), plain.cache_context("c"), split.cache_context("c"):
        assert_same(*([each(**inputs).sample for _ in range(2)] for each in (split, plain)))


def test_a_plain_module_has_contexts_and_is_reset_by_hand(target):
    model, x = nn.Sequential(*(Mlp(8) for _ in range(3))), torch.randn(7, 8)
    plain = copy.deepcopy(model)
    suffuse.parallelize(model, {"x": 2}, step_cache=0.1, target=target)
    (cache,) = suffuse.step_caches(model).values()
    for cache.context, given in ("up", x), ("down", -x):
        assert_same(model(given), plain(given))
    for cache.context, given in ("up", x), ("down", -x):
        assert_same(model(1.01 * given), plain[0](1.01 * given) + plain(given) - plain[0](given))
    assert cache.skipped == {"up": [1], "down": [1]}
    cache.reset()
    assert_same(model(-1.01 * x), plain(-1.01 * x))
    assert cache.skipped["down"] == []
    assert len(list_programs(model)) == 1


def test_new_weights_or_gradients_meet_no_stale_cache():
    model, x = nn.Sequential(*(Mlp(8) for _ in range(3))), torch.randn(7, 8)
    suffuse.parallelize(model, step_cache=10.0)(x)
    model[2].down.bias.data += 1
    assert_same(model(x), model.forward(x))
    with torch.enable_grad():
        assert_same(model(-x).detach(), copy.deepcopy(model)(-x).detach())


def test_a_cache_that_has_no_place_is_refused():
    with refused("a stack of two blocks or more"):
        suffuse.parallelize(Mlp(8), step_cache=0.1)
    with refused("expected a dict by component", "'unet'"):
        suffuse.parallelize(pipelines.make_ddpm(), step_cache=0.1)
    pipeline = suffuse.parallelize(make_pipeline(0.1), step_cache=0.1)
    with refused("disable_cache()"):
        paint(pipeline)
