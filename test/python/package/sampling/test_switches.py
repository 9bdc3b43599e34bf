"""What a sampler does about peft's switches, and the keys that peft gives."""

import peft
import pytest
import torch
from torch import nn
from toys import FLOW

import suffuse


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x, t):
        return self.head(self.stem(x).tanh())


class Outer(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x, t):
        return self.inner(x, t)


def configure(**options):
    return peft.LoraConfig(r=2, target_modules=["stem"], init_lora_weights=False, **options)


def make_sampler(model):
    return suffuse.Sampler(model, FLOW, shape=(2, 4), steps=2)


def train(policy):
    for weight in policy.parameters():
        if weight.requires_grad:
            weight.data.add_(torch.randn_like(weight))
    return peft.get_peft_model_state_dict(policy)


def test_another_adapter_or_scaling_is_refused():
    policy = peft.get_peft_model(Model(), configure())
    policy.add_adapter("old", configure())
    sampler = make_sampler(policy)
    want = sampler(seed=1)
    policy.set_adapter("old")
    with pytest.raises(suffuse.Error, match=r"were \['default'\] .* are \['old'\].* set_adapter"):
        sampler(seed=1)
    policy.set_adapter("default")
    policy.stem.set_scale("default", 0.5)
    with pytest.raises(suffuse.Error, match=r"'default' had a scaling of 4 .* and has 2"):
        sampler(seed=1)
    policy.stem.set_scale("default", 1)
    policy.stem.set_scale("old", 0.5)
    assert torch.equal(sampler(seed=1), want)


def test_a_model_behind_a_function_is_to_be_a_submodule():
    policy, unused = (peft.get_peft_model(Model(), configure()) for _ in range(2))
    sampler = make_sampler(lambda x, t: (policy, unused)[0](x, t))
    want = sampler(seed=1)
    with policy.disable_adapter(), pytest.raises(suffuse.Error, match="make it a submodule"):
        sampler(seed=1)
    with pytest.raises(suffuse.Error, match="make it a submodule"):
        sampler.program.update_weights(train(policy), partial=True)
    with unused.disable_adapter():
        assert torch.equal(sampler(seed=1), want)


def test_pefts_keys_update_a_submodule_while_its_adapter_is_off():
    policy = peft.get_peft_model(Model(), configure(modules_to_save=["head"]))
    sampler = make_sampler(Outer(policy))
    before, adapter = sampler(seed=1), train(policy)
    with policy.disable_adapter():
        sampler.program.update_weights(adapter, partial=True)
        assert policy.stem.disable_adapters
    assert not torch.equal(sampler(seed=1), before)
    assert torch.equal(sampler(seed=1), make_sampler(policy)(seed=1))


def test_keys_that_fit_two_submodules_are_refused():
    model = Outer(peft.get_peft_model(Model(), configure()))
    model.twin = peft.get_peft_model(Model(), configure())
    with pytest.raises(suffuse.Error, match=r"prefix, which could be any of 'inner\.', 'twin\.'"):
        make_sampler(model).program.update_weights(train(model.inner), partial=True)
