"""The step cache of a sampler, against one that is written out."""

import pytest
import torch
from samples import refused
from stateful import BY_TOKENS, SHAPE, TIMES, CachedByHand, Stack, euler, guided, wide
from torch import nn
from toys import assert_close

import suffuse

THRESHOLD = 0.05


@pytest.fixture
def x():
    return 3 * torch.randn(SHAPE)


def sample(model, x, step_cache=THRESHOLD, **options):
    options = {"latents": x, "time_steps": TIMES, "step_cache": step_cache} | options
    return suffuse.Sampler(model, "edm", "euler", **options)


def list_skipped(*caches):
    steps = zip(*(cache.skips for cache in caches), strict=True)
    return [index for index, skips in enumerate(steps) if all(skips)]


def test_it_skips_what_the_plain_cache_skips(target, x):
    model = Stack()
    sampler = sample(model, x, target=target, **BY_TOKENS)
    counts = set()
    for threshold in THRESHOLD, 0, 0.15, THRESHOLD:
        want = euler(cache := CachedByHand(wide(model), threshold), x)
        assert_close(sampler(step_cache=threshold), want, 1e-5)
        assert sampler.skipped_steps == list_skipped(cache)
        counts.add(len(sampler.skipped_steps))
    assert len(counts) == 3


def test_the_decision_is_one_small_collective():
    x = torch.randn(2, 1000, 8)
    plain, cached = (sample(Stack(), x, each, **BY_TOKENS).program.report() for each in (None, 0.1))
    assert len(cached["collectives"]) == len(plain["collectives"]) + 1
    # Each rank sends one f32 to the two others.
    assert max(cached["bytes_sent"]) == max(plain["bytes_sent"]) + 2 * 4 * (len(TIMES) - 1)


def test_in_bf16(x):
    model = Stack().bfloat16()
    sampler = sample(model, x.bfloat16(), 10.0, **BY_TOKENS)
    assert_close(sampler(), euler(CachedByHand(wide(model), 10), x.bfloat16()), 0.03)
    assert sampler.skipped_steps == list(range(1, len(TIMES) - 1))


@pytest.mark.parametrize("how", ["batch", "axis", "two calls"])
def test_each_branch_of_guidance_decides_for_itself(x, how):
    model, cond = Stack(), torch.randn(2, 1, 8)
    uncond = 4 * torch.ones(2, 7 if how == "two calls" else 1, 8)
    caches = [CachedByHand(wide(model), THRESHOLD) for _ in range(2)]
    want = euler(guided(*caches, cond, uncond, 3), x)
    assert caches[0].skips != caches[1].skips
    options = {"cond": {"prompt": cond}, "uncond": {"prompt": uncond}, "guidance_scale": 3}
    options |= BY_TOKENS | {"mesh": {"cfg": 2, "x": 2}}
    sampler = sample(model, x, guidance_axis="cfg" if how == "axis" else None, **options)
    assert_close(sampler(), want, 1e-5)
    assert sampler.skipped_steps == list_skipped(*caches)


def test_each_example_of_an_ensemble_decides_for_itself():
    model, x = Stack(), torch.randn(3, *SHAPE[1:]) * torch.tensor([0.1, 1, 9])[:, None, None]
    want = [euler(CachedByHand(wide(model), THRESHOLD), one[None]) for one in x]
    assert_close(sample(model, x, batch_size=2)(), torch.cat(want), 1e-5)


def test_the_blocks_may_lie_in_several_stages(x):
    model = Stack()
    sampler = sample(model, x, mesh={"pp": 2}, stages=suffuse.Stages(["blocks.2"]), threads=1)
    assert_close(sampler(), euler(cache := CachedByHand(wide(model), THRESHOLD), x), 1e-5)
    assert sampler.skipped_steps == list_skipped(cache)


class Skipping(Stack):
    def forward(self, x, t):
        skips = [x := block(x) for block in self.blocks]
        return x + skips[1]


def test_a_stack_that_cannot_be_cached_is_refused(x):
    with refused("from inside", "step cache"):
        sample(Skipping(), x)
    with refused("a stack of two blocks or more", "blocks="):
        sample(Stack(depth=1), x)
    with refused("has no submodule 'layers'"):
        sample(Stack(), x, suffuse.StepCache(0.1, "layers"))
    with refused("a threshold from 0 up"):
        sample(Stack(), x, -1)
    model = Stack()
    model.unused = nn.Linear(8, 8)
    with refused("to call its first block and then its last"):
        sample(model, x, suffuse.StepCache(0.1, ["blocks", "unused"]))
