"""A LoRA: an update of its weights alone, and a pass with it off."""

import copy
import json

import diffusers
import peft
import pytest
import torch
from samples import ROWS, Denoiser, assert_right, assert_same, in_float64, refused, run_python
from torch import nn

import suffuse
from harness.targets import choose_cuda
from harness.tools import BIN
from suffuse import toolchain

FLOW = {"_class_name": "FlowMatchEulerDiscreteScheduler"}


def make_policy(**options):
    config = peft.LoraConfig(
        r=2, target_modules=["stem", "embed"], init_lora_weights=False, **options
    )
    return peft.get_peft_model(Denoiser(), config).eval()


def train(policy):
    adapter = {name: x for name, x in policy.named_parameters() if x.requires_grad}
    for weight in adapter.values():
        weight.data.add_(torch.randn_like(weight) / 4)
    return adapter


@pytest.mark.parametrize("use_dora", [False, True])
def test_an_update_of_the_adapter_alone(target, use_dora):
    policy, inputs = make_policy(use_dora=use_dora), Denoiser.inputs()
    program = suffuse.compile(policy, inputs, target=target, **ROWS)
    assert_right(program, policy, *inputs)
    before = dict(program._weights.values)
    adapter = train(policy)
    program.update_weights(adapter, partial=True)
    assert_right(program, policy, *inputs)
    assert {x for x, value in program._weights.values.items() if value is not before[x]} == {
        *adapter
    }
    train(policy)
    program.update_weights(peft.get_peft_model_state_dict(policy), partial=True)
    assert_right(program, policy, *inputs)


class Entangled(nn.Module):
    """What it prepares from some weights needs temporaries that come from others."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.c, self.d = (nn.Parameter(torch.randn(8, 8) / 3) for _ in range(4))
        self.grouped = nn.Conv1d(8, 8, 3, groups=2, padding=1)

    def forward(self, x):
        ab, cd = self.a @ self.b, self.c @ self.d
        first, second = (ab @ self.c).softmax(0), torch.cat([cd @ self.d, ab.sin()])
        return self.grouped((x @ first)[:, :, None] * (x @ second.T)[:, None])


def test_each_weight_may_change_alone(target):
    module, x = Entangled(), torch.randn(3, 8)
    program = suffuse.compile(module, [x], target=target)
    for name, weight in [*module.named_parameters()] * 2:
        assert_right(program, module, x)
        program.update_weights({name: weight.data.normal_(std=0.3)}, partial=True)
    assert_right(program, module, x)


UPDATES = """
import suffuse, torch
model = torch.nn.Sequential(torch.nn.Conv2d(32, 32, 3), torch.nn.Conv2d(32, 2, 2))
program = suffuse.compile(model, [x := torch.randn(1, 32, 4, 4)], target="cuda:sm_90")
program(x)
for _ in range(5):
    program.update_weights({"1.weight": torch.randn(2, 32, 2, 2)}, partial=True)
"""


def test_an_update_prepares_only_what_depends_on_it(tmp_path, monkeypatch):
    """Each filter is put in another order, by a kernel that the stand-in counts."""
    cuda = choose_cuda(BIN, "")
    if not cuda.stand_in:
        pytest.skip("only the stand-in counts")
    counters = {
        "SUFFUSE_STAND_IN_COUNTERS": str(tmp_path / "c.json"),
        "SUFFUSE_STAND_IN_ARCH": "90",
    }
    for name, value in (cuda.environment | counters).items():
        monkeypatch.setenv(name, value)
    run_python(UPDATES)
    kernels = json.loads((tmp_path / "c.json").read_text())["kernels"].values()
    launches = {each["bytes_stored"] // each["launches"]: each["launches"] for each in kernels}
    assert (launches[32 * 32 * 9 * 4], launches[2 * 32 * 4 * 4]) == (1, 6)


def test_a_key_that_names_no_weight_is_refused(tmp_path):
    policy, inputs = make_policy(), Denoiser.inputs()
    policy.add_adapter("spare", peft.LoraConfig(r=2, target_modules=["head"]))
    program, want = suffuse.compile(policy, inputs), in_float64(policy, inputs).float()
    program.update_weights(
        {n: x for n, x in policy.state_dict().items() if "spare" in n}, partial=True
    )
    adapter = train(copy.deepcopy(policy))
    with refused("the program has no weight 'stem.lora_A.weight'"):
        program.update_weights(adapter | {"stem.lora_A.weight": torch.ones(1)}, partial=True)
    with refused("missing weights"):
        program.update_weights(adapter)
    assert_same(program(*inputs), want)


def test_parallelize_follows_the_switch_and_compiles_once(target, monkeypatch):
    policy, inputs = make_policy(), Denoiser.inputs()
    twin = copy.deepcopy(policy)
    suffuse.parallelize(policy, mesh={"x": 2}, target=target)
    for _ in range(3):
        twin.load_state_dict(policy.state_dict())
        assert_same(policy(*inputs).detach(), in_float64(twin, inputs).float())
        with torch.no_grad(), policy.disable_adapter(), twin.disable_adapter():
            assert_same(policy(*inputs), in_float64(twin, inputs).float())
        train(policy)
        monkeypatch.setattr(toolchain, "compile", None)
    (programs,) = suffuse.programs(policy).values()
    on, off = (each._weights.values for each in programs)
    assert all(on[name] is value for name, value in off.items())
    assert all(each.is_loaded for each in programs)


def make_diffusers_policy():
    unet = diffusers.UNet2DConditionModel(
        in_channels=2,
        out_channels=2,
        block_out_channels=(8,),
        layers_per_block=1,
        norm_num_groups=2,
        cross_attention_dim=4,
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        mid_block_type=None,
    )
    unet.add_adapter(peft.LoraConfig(r=2, target_modules=["conv1"], init_lora_weights=False))
    return unet.eval()


def run_euler(model, x, **cond):
    scheduler, exact, x = (
        diffusers.FlowMatchEulerDiscreteScheduler(),
        copy.deepcopy(model),
        x.double(),
    )
    scheduler.set_timesteps(2)
    for t, dt in zip(scheduler.timesteps, scheduler.sigmas.double().diff(), strict=True):
        velocity = exact.double()(
            x, t.double().expand(2), **{n: y.double() for n, y in cond.items()}
        )
        x = x + dt * getattr(velocity, "sample", velocity)
    return x.detach().float()


def test_a_sampler_follows_pefts_switch(target, monkeypatch):
    policy, x = make_policy(), Denoiser.inputs()[0]
    sampler = suffuse.Sampler(
        policy,
        FLOW,
        latents=x,
        steps=2,
        mesh={"h": 2},
        layout=(None, None, "h", None),
        target=target,
    )
    for _ in range(2):
        assert_same(sampler(), run_euler(policy, x), 1e-4)
        with policy.disable_adapter():
            assert_same(sampler(), run_euler(policy, x), 1e-4)
        monkeypatch.setattr(toolchain, "compile", None)
        train(policy)
        policy.base_model.model.head.weight.data.neg_()
        sampler.program.update_weights(policy.state_dict())
        sampler.release()
    with policy.disable_adapter():
        sampler()
    (off,) = sampler._without.values()
    assert all(sampler.program._weights.values[n] is x for n, x in off._weights.values.items())


def test_a_sampler_follows_diffusers_switch():
    unet, x = make_diffusers_policy(), Denoiser.inputs()[0]
    cond = {"encoder_hidden_states": torch.randn(2, 3, 4)}
    sampler = suffuse.Sampler(unet, FLOW, latents=x, steps=2, cond=cond)
    for switch in unet.disable_adapters, unet.enable_adapters:
        switch()
        assert_same(sampler(), run_euler(unet, x, **cond), 1e-4)


def test_a_sampler_that_was_made_without_the_adapter_stays_so():
    policy, x = make_policy(), Denoiser.inputs()[0]
    with policy.disable_adapter():
        reference, want = suffuse.Sampler(policy, FLOW, latents=x, steps=2), run_euler(policy, x)
    assert_same(reference(), want, 1e-4)


def test_the_switch_does_not_bring_in_other_changes():
    policy, x = make_policy(), Denoiser.inputs()[0]
    sampler = suffuse.Sampler(policy, FLOW, latents=x, steps=2)
    policy.base_model.model.norm.eps = 0.5
    with policy.disable_adapter(), refused("changed in more than its weights"):
        sampler()
