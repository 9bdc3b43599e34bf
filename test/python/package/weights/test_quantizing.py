"""Modules whose weights are kept in 8 bits, or come in them."""

import copy

import diffusers
import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from samples import Mlp, assert_same, in_float64, refused
from torch import nn

import suffuse
from harness.compare import assert_same_bits
from harness.quantizing import quantize, with_rounded_weights

WIDTH = 72
LARGE = ["up.weight", "down.weight"]
ROWS = {"mesh": {"x": 3}, "layouts": [("x", None)]}
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 2.0**-6}


@pytest.fixture
def x():
    return torch.randn(7, WIDTH)


def assert_rounded(got, module, x, form, names=LARGE):
    want = in_float64(with_rounded_weights(module, form, names), [x])
    assert_same(got.detach().double(), want, TOLERANCES[x.dtype])


@pytest.mark.parametrize(("form", "dtype"), [("int8", torch.float32), ("fp8", torch.bfloat16)])
@pytest.mark.parametrize(
    "pins", [{}, {"up.weight": ("x", None), "down.weight": (None, "x")}], ids=len
)
def test_a_quantized_module_equals_pytorch_on_the_rounded_weights(target, x, form, dtype, pins):
    model, x = Mlp(WIDTH).to(dtype), x.to(dtype)
    program = suffuse.compile(
        model, (x,), **ROWS, weight_layouts=pins, quantize=form, target=target
    )
    assert set(program.report()["quantized"]) == set(LARGE)
    assert_rounded(program(x), model, x, form)


@pytest.mark.parametrize(
    ("dtype", "form", "size"), [(torch.bfloat16, None, 2), (torch.float32, "int8", 1)]
)
def test_no_weight_has_a_wider_twin_on_the_cpu(dtype, form, size):
    model = nn.Sequential(
        *(nn.Conv2d(96, 96, 3) for _ in range(6)), nn.Flatten(), nn.Linear(96, 999)
    )
    model, image = model.to(dtype), torch.randn(1, 96, 13, 13, dtype=dtype)
    (peak,) = suffuse.compile(model, (image,), quantize=form).report()["peak_bytes"]
    assert peak < 1.3 * size * sum(weight.numel() for weight in model.parameters())


def test_a_loop_widens_each_weight_only_while_it_is_used(target):
    class Stack(nn.Sequential):
        def forward(self, x, t):
            return super().forward(x) + super().forward(x * t[:, None])

    model = Stack(*(nn.Linear(128, 128) for _ in range(16)))
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    sampler = suffuse.Sampler(
        model, scheduler, shape=(2, 128), steps=3, quantize="int8", target=target
    )
    assert max(sampler.program.report()["arena_bytes"]) < 3 * 4 * 128 * 128


@pytest.mark.parametrize("form", ["int8", "fp8", "fp8_e5m2"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_a_file_and_a_state_dict_give_the_same_bits(tmp_path, x, form, dtype):
    model, x = Mlp(WIDTH).to(dtype), x.to(dtype)
    model.up.weight.data[3] = 0
    model.up.weight.data[4] *= torch.logspace(-9, 0, WIDTH).to(dtype)
    program = suffuse.compile(Mlp(WIDTH).to(dtype), (x,), quantize=form)
    program.update_weights(model.state_dict())
    want = program(x)
    save_file(model.state_dict(), tmp_path / "floats.safetensors")
    program.update_weights(tmp_path / "floats.safetensors")
    assert_same_bits(program(x), want)

    program.save(tmp_path / "p.sfb")
    assert load_file(tmp_path / "p.safetensors")["up.weight"].itemsize == 1
    loaded = suffuse.load(tmp_path / "p.sfb")
    assert_same_bits(loaded(x), want)
    loaded.update_weights(model.state_dict())
    assert_same_bits(loaded(x), want)


@pytest.mark.parametrize("form", ["int8", "fp8"])
def test_a_weight_that_is_not_finite_shows(tmp_path, x, form):
    model = nn.Linear(WIDTH, 80)
    model.weight.data[3, 5], model.weight.data[6, 0] = torch.nan, torch.inf
    program = suffuse.compile(model, (x,), quantize=form)
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    for _ in range(2):
        assert (~program(x).isfinite()).all(0).nonzero().flatten().tolist() == [3, 6]
        program.update_weights(tmp_path / "w.safetensors")


def test_a_buffer_is_not_quantized(x):
    class Transform(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("basis", torch.randn(WIDTH, WIDTH))

        def forward(self, x):
            return x @ self.basis

    model = Transform()
    assert_rounded(suffuse.compile(model, (x,), quantize="int8")(x), model, x, "int8", [])


def test_a_lora_stays_wide_and_can_be_swapped(x):
    config = peft.LoraConfig(r=4, target_modules=["up", "down"], init_lora_weights=False)
    model = peft.inject_adapter_in_model(config, Mlp(WIDTH))
    program = suffuse.compile(model, (x,), **ROWS, quantize="int8")
    bases = ["up.base_layer.weight", "down.base_layer.weight"]
    assert set(program.report()["quantized"]) == set(bases)
    assert_rounded(program(x), model, x, "int8", bases)
    nn.init.normal_(model.up.lora_B["default"].weight)
    program.update_weights(peft.get_peft_model_state_dict(model), partial=True)
    assert_rounded(program(x), model, x, "int8", bases)


def test_gradients_are_those_at_the_rounded_weights(target, x):
    model = Mlp(WIDTH)
    program = suffuse.compile(model, (x,), **ROWS, quantize="int8", target=target)
    twin = with_rounded_weights(model, "int8", LARGE)
    got, want = (
        torch.autograd.grad(f(x.requires_grad_()).square().sum(), x) for f in (program, twin)
    )
    assert_same(got, want)


def test_exact_holds_for_quantized_weights(target, x):
    model, x = Mlp(WIDTH).bfloat16(), x.bfloat16()
    options = {"quantize": "int8", "exact": True, "target": target}
    pins = {"down.weight": (None, "x")}
    split = suffuse.compile(model, (x,), **ROWS, weight_layouts=pins, **options)
    assert_same_bits(split(x), suffuse.compile(model, (x,), **options)(x))


@pytest.mark.parametrize("form", [None, "fp8"])
@pytest.mark.parametrize("has_scales", [False, True])
@pytest.mark.parametrize("is_file", [False, True])
def test_a_checkpoint_in_fp8_loads_as_it_is_meant(tmp_path, x, form, has_scales, is_file):
    model, program = Mlp(WIDTH), suffuse.compile(Mlp(WIDTH), (x,), **ROWS, quantize=form)
    state = copy.deepcopy(model.state_dict())
    for name in LARGE:
        values, scales = quantize(state[name], "fp8")
        if has_scales:
            state |= {name: values, f"{name}_scale": scales.flatten()}
        else:
            state[name], scales = state[name].to(values.dtype), 1
        model.get_parameter(name).data = state[name].float() * scales
    save_file(state, tmp_path / "fp8.safetensors")
    for is_partial in False, True:
        program.update_weights(
            tmp_path / "fp8.safetensors" if is_file else state, partial=is_partial
        )
        assert_rounded(program(x), model, x, None, [])
    program.save(tmp_path / "p.sfb")
    assert_same_bits(suffuse.load(tmp_path / "p.sfb")(x), program(x))


@pytest.mark.parametrize("storage", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_layerwise_casting_keeps_its_8_bits(target, x, storage):
    model, x = nn.Sequential(Mlp(WIDTH), nn.LayerNorm(WIDTH)).bfloat16(), x.bfloat16()
    diffusers.hooks.apply_layerwise_casting(model, storage, torch.bfloat16)
    program = suffuse.compile(model, (x,), target=target)
    assert model[0].up.weight.dtype == storage
    with torch.no_grad():
        assert_same(program(x), model(x), TOLERANCES[x.dtype])
    report = program.report()
    held = report["peak_bytes"][0] - report["arena_bytes"][0] - report["workspace_bytes"][0]
    assert held == sum(weight.nbytes for weight in model.parameters())


def test_computing_in_fp8_is_refused_by_name(x):
    model = nn.Linear(WIDTH, 4)
    model.forward = lambda x: x.to(torch.float8_e4m3fn).float()
    with refused("float8_e4m3fn"):
        suffuse.compile(model, (x,))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"quantize": "nf4"}, "quantize: expected None, 'int8'"),
        ({"precision": "fp8"}, "add quantize='fp8'"),
        ({"precision": "int8", "quantize": "fp8"}, "add quantize='int8'"),
    ],
)
def test_wrong_options_are_refused(x, options, cause):
    with refused(cause):
        suffuse.compile(Mlp(WIDTH), (x,), **options)
