"""Models that come from their checkpoints, in 8 bits, or that do not all fit at once."""

import copy
import pickle
from types import SimpleNamespace

import accelerate
import diffusers
import peft
import pytest
import torch
from safetensors.torch import save_file
from samples import Mlp, assert_same, refused
from torch import nn
from twins import count_eager_products, falling_back, list_programs

import suffuse
from harness import pipelines
from harness.compare import assert_same_bits
from harness.quantizing import quantize, with_rounded_weights
from suffuse.calling.loading import Loaded, Release
from suffuse.parallel import budget

WIDTH = 72
LARGE = ["up.weight", "down.weight"]


@pytest.fixture
def x():
    return torch.randn(7, WIDTH)


@pytest.fixture
def saved(tmp_path):
    """A model, its checkpoint, and its twin on the meta device."""
    model = Mlp(WIDTH)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    with torch.device("meta"):
        return model, tmp_path, Mlp(WIDTH)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_module_on_the_meta_device_runs_from_its_checkpoint(target, saved, x, dtype):
    model, folder, empty = saved
    suffuse.parallelize(empty.to(dtype), {"x": 3}, checkpoint=folder, target=target)
    suffuse.parallelize(model.to(dtype), {"x": 3}, target=target)
    assert_same_bits(empty(x.to(dtype)), model(x.to(dtype)))
    assert count_eager_products(empty, x.to(dtype)) == 0
    assert len(list_programs(empty)) == 1


def test_pytorch_can_read_what_stays_in_the_checkpoint(saved, x):
    model, folder, empty = saved
    suffuse.parallelize(empty, {"x": 2}, checkpoint=folder)
    for twin in copy.deepcopy(empty), pickle.loads(pickle.dumps(empty)):
        assert_same(twin(x), model(x))
    assert_same(empty.up.weight.T[1:3] + 0, model.up.weight.T[1:3] + 0)
    assert empty.up.weight[0].tolist() == model.up.weight[0].tolist()
    assert (empty.up.weight.numpy() == model.up.weight.detach().numpy()).all()
    assert "Deferred(size=" in repr(empty.state_dict())
    for dtype in torch.bfloat16, torch.float32:
        empty.to(dtype), model.to(dtype)
        assert_same(empty(x.to(dtype)), model(x.to(dtype)), 4 * torch.finfo(dtype).eps)
    empty.up.weight = model.up.weight = nn.Parameter(torch.randn_like(model.up.weight))
    assert_same(empty(x), model(x))
    assert_same(suffuse.compile(empty, (x,))(x), model(x))


@pytest.mark.parametrize(
    "change",
    [
        lambda weight: weight.mul_(2),
        lambda weight: weight.data.zero_(),
        lambda weight: weight[0].zero_(),
        lambda weight: torch.add(weight, 1, out=weight),
        lambda weight: setattr(weight, "data", weight + 1),
    ],
)
def test_no_change_to_such_a_weight_is_lost_in_silence(saved, change):
    _, folder, empty = saved
    suffuse.parallelize(empty, checkpoint=folder)
    with refused("stays in its checkpoint", "leave a LoRA unfused"):
        change(empty.up.weight)


def test_a_lora_trains_on_a_quantized_checkpoint(saved, x):
    model, folder, empty = saved
    suffuse.parallelize(empty, {"x": 2}, checkpoint=folder, quantize="int8")
    config = peft.LoraConfig(r=4, target_modules=["up", "down"], init_lora_weights=False)
    gradients = []
    for each in empty, with_rounded_weights(model, "int8", LARGE):
        torch.manual_seed(1)
        peft.inject_adapter_in_model(config, each)
        with torch.enable_grad():
            trained = [weight for weight in each.parameters() if weight.requires_grad]
            gradients.append(torch.autograd.grad(each(x).square().sum(), trained))
    assert len(gradients[0]) == 4
    assert_same(*gradients)
    assert len(list_programs(empty)[0].report()["quantized"]) == 2


def test_what_a_checkpoint_has_in_fp8_stays_so(saved, x):
    model, folder, empty = saved
    values, scales = quantize(model.up.weight, "fp8")
    state = model.state_dict() | {"up.weight": values, "up.scale_weight": scales}
    save_file(state, folder / "model.safetensors")
    suffuse.parallelize(empty, {"x": 2}, checkpoint=folder)
    assert_same(empty(x), with_rounded_weights(model, "fp8", ["up.weight"])(x))
    assert list(list_programs(empty)[0].report()["quantized"]) == ["up.weight"]


def test_quantized_weights_follow_the_module(target, x):
    model = suffuse.parallelize(Mlp(WIDTH), {"x": 2}, quantize="fp8", target=target)
    for _ in range(2):
        assert_same(model(x), with_rounded_weights(model, "fp8", LARGE)(x))
        model.up.weight.data.normal_(std=0.1)
    assert len(list_programs(model)) == 1


def test_a_pipeline_loads_its_empty_components(tmp_path):
    plain = pipelines.make_flux()
    plain.save_pretrained(tmp_path)
    with accelerate.init_empty_weights():
        empty = {
            "transformer": type(plain.transformer).from_config(plain.transformer.config).eval(),
            "text_encoder_2": type(plain.text_encoder_2)(plain.text_encoder_2.config).eval(),
        }
    pipeline = pipelines.ready(diffusers.FluxPipeline.from_pretrained(tmp_path, **empty))
    suffuse.parallelize(pipeline, {"x": 2}, checkpoint=tmp_path, offload=True, threads=1)
    options = {"height": 16, "width": 16, "num_inference_steps": 2, "max_sequence_length": 8}
    got, want = (
        each(pipelines.PROMPT, generator=torch.manual_seed(0), output_type="pt", **options).images
        for each in (pipeline, plain)
    )
    assert_same(got, want, 1e-4)
    with refused("stays in its checkpoint", "clone()"):
        pipeline.save_pretrained(tmp_path / "again")


def test_layerwise_casting_is_one_program():
    model = pipelines.make_flux().transformer
    model.enable_layerwise_casting(torch.float8_e4m3fn, torch.float32)
    config = model.config
    inputs = {
        "hidden_states": torch.randn(1, 6, config.in_channels),
        "encoder_hidden_states": torch.randn(1, 3, config.joint_attention_dim),
        "pooled_projections": torch.randn(1, config.pooled_projection_dim),
        "timestep": torch.ones(1),
        "img_ids": torch.rand(6, 3),
        "txt_ids": torch.zeros(3, 3),
    } | ({"guidance": torch.ones(1)} if config.guidance_embeds else {})
    want = model(**inputs).sample
    assert_same(suffuse.parallelize(model, {"x": 2})(**inputs).sample, want)
    assert len(list_programs(model)) == 1
    assert count_eager_products(model, **inputs) == 0


def test_a_checkpoint_that_does_not_serve_is_refused(saved):
    model, folder, empty = saved
    with refused("no weight is on the meta device"):
        suffuse.parallelize(model, checkpoint=folder)
    with refused("there is no", "snapshot_download"):
        suffuse.parallelize(empty, checkpoint="someone/model")
    empty.more = nn.Linear(2, 2, device="meta")
    with refused("checkpoint of Mlp", "missing weights 'more.weight'"):
        suffuse.parallelize(empty, checkpoint=folder)
    del empty.more
    empty.more = torch.empty(3, device="meta")
    with refused("no checkpoint holds 'more'", "init_empty_weights"):
        suffuse.parallelize(empty, checkpoint=folder)
    assert empty.up.weight.is_meta


def make_stack():
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(24)))


def pretend_free(monkeypatch, count):
    monkeypatch.setattr(budget, "list_places", lambda *_: [(count, False)])


def test_the_limit_comes_from_the_free_memory(monkeypatch, x):
    model = make_stack()
    weights, want = sum(weight.nbytes for weight in model.parameters()), model(x)
    options = {"mesh": {"x": 4}, "layouts": [("x", None)]}
    pretend_free(monkeypatch, weights // 2)
    assert_same(suffuse.parallelize(model, **options)(x), want)
    assert max(list_programs(model)[0].report()["peak_bytes"]) <= weights // 2
    pretend_free(monkeypatch, weights // 8)
    with refused("use more ranks", "the memory that is free", "memory_limit="):
        suffuse.parallelize(model, **options)(x)


def test_the_programs_of_one_call_share_the_limit(x):
    class Cut(nn.Sequential):
        def forward(self, x):
            return self[1](torch.special.airy_ai(self[0](x)))

    model = Cut(make_stack(), make_stack())
    limit, want = sum(weight.nbytes for weight in model.parameters()) // 2, model(x)
    suffuse.parallelize(model, {"x": 4}, layouts=[("x", None)], memory_limit=limit)
    with falling_back("airy_ai"):
        assert_same(model(x), want)
    first, second = (max(each.report()["peak_bytes"]) for each in list_programs(model))
    assert first + second <= limit


@pytest.mark.parametrize("is_asked", [True, False])
def test_idle_components_leave_the_gpu(monkeypatch, target, x, is_asked):
    pipeline = SimpleNamespace(first=make_stack(), second=make_stack())
    want = pipeline.second(pipeline.first(x))
    weights = sum(weight.nbytes for weight in pipeline.first.parameters())
    options = {"offload": True} if is_asked else {"memory_limit": int(1.8 * weights)}
    suffuse.parallelize(pipeline, target=target, **options)
    released, release = [], Loaded.release
    monkeypatch.setattr(Loaded, "release", lambda *args: (released.append(args[1]), release(*args)))
    for _ in range(2):
        assert_same(pipeline.second(pipeline.first(x)), want)
    is_borrowed = target == "cpu" and not is_asked
    assert released.count(Release.DEVICE) == (0 if is_borrowed else 3)
