"""`torch.compile(backend="suffuse")`."""

import gc
import weakref

import pytest
import torch
from samples import Denoiser, Mlp, assert_right, assert_same, run_python
from twins import Layer, list_programs

from harness import pipelines

X = torch.linspace(-1, 2, 24).reshape(6, 4)


@pytest.fixture(autouse=True)
def _reset():
    yield
    torch.compiler.reset()


def compile_for(model, **options):
    return torch.compile(model, backend="suffuse", options={"mesh": {"h": 2}} | options)


def test_it_follows_weights_and_shapes(target):
    model, (x, t) = Denoiser(), Denoiser.inputs()
    compiled = compile_for(model, target=target, layouts={"x": (None, None, "h", None)})
    assert_right(compiled, model, x, t)
    model.stem.weight.data.mul_(2)
    model.head.bias.data = torch.randn(2)
    model.gain.add_(1)
    assert_right(compiled, model, x, t)
    (program,) = list_programs(compiled)
    assert "input x f32[2, 2, 10, 6]: dimension 2 over h" in program.explain()
    assert "samples.py" in program.explain()
    assert '"stem.weight"' in program.ir()
    for rows in 7, 5:
        assert_right(compiled, model, x[:, :, :rows], t)


def test_each_side_of_a_graph_break_is_compiled():
    def forward(self, x, scale):
        y = self.layer(x) * scale
        return self.layer(y) if y.sum() > 0 else -y

    model = Layer(forward)
    compiled = compile_for(model)
    for x, scale in (X, 1.0), (-X, 1.0), (X, 0.5), (X, 0.25):
        assert_same(compiled(x, scale), model(x, scale))
    assert len(list_programs(model)) >= 2


def test_modules_that_share_a_graph_keep_their_own_weights():
    models = [Mlp(4), Mlp(4)]
    for model in models * 2:
        assert_right(compile_for(model), model, X)
    program = weakref.ref(list_programs(model)[0])
    del model, models
    for _ in range(2):
        gc.collect()
    assert program() is None


def test_a_model_of_diffusers():
    unet, x = pipelines.make_ddpm().unet, torch.randn(1, 3, 8, 8)
    assert_same(compile_for(unet)(x, 7).sample, unet(x, 7).sample, 1e-4)
    (program,) = list_programs(unet)
    assert "conv_out" in {each.get("module") for each in program.report()["collectives"]}


def test_layouts_that_name_nothing_are_reported():
    with pytest.warns(UserWarning, match=r"names no input of a graph \(x\)"):
        compile_for(Mlp(4), layouts={"y": ("h", None)})(X)


def test_a_wrong_option_is_named():
    with pytest.raises(Exception, match="meshes: there is no such option"):
        compile_for(Mlp(4), meshes={})(X)


def test_pytorch_finds_it_without_an_import():
    script = """
import sys, torch
layer = torch.nn.Linear(4, 4).requires_grad_(False)
compiled = torch.compile(layer, backend="suffuse", options={"mesh": {"x": 2}})
assert torch.allclose(compiled(x := torch.ones(6, 4)), layer(x), atol=1e-6)
print(len(sys.modules["suffuse"].programs(layer)["Linear"]))
"""
    assert run_python(script) == "1\n"
