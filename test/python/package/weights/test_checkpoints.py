"""Checkpoints as users have them: overwritten, in variants, quantised, or for another model."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from samples import assert_same, refused
from torch import nn

import suffuse

X = torch.linspace(-1, 2, 6).reshape(2, 3)


def make(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))


@pytest.fixture
def program():
    return suffuse.compile(make(0), (X,), mesh={"h": 2}, layouts=[("h", None)])


@pytest.fixture(params=["dict", "file"])
def give(request, tmp_path):
    def give(state):
        if request.param == "dict":
            return state
        save_file({k: v.clone() for k, v in state.items()}, tmp_path / "given.safetensors")
        return tmp_path / "given.safetensors"

    return give


@pytest.mark.parametrize("damage", ["overwrite", "truncate"])
def test_a_loaded_program_does_not_feel_its_file(program, tmp_path, damage):
    file = tmp_path / "p.safetensors"
    program.save(tmp_path / "p.sfb")
    loaded, waiting = suffuse.load(tmp_path / "p.sfb"), suffuse.compile(make(1), (X,))
    waiting.update_weights(file)
    if damage == "overwrite":
        suffuse.compile(make(1), (X,)).save(tmp_path / "other.sfb")
        shutil.copy(tmp_path / "other.safetensors", file)
    else:
        file.write_bytes(b"")
    assert_same(loaded(X), make(0)(X))
    # These two have yet to read it.
    with refused("p.safetensors", "has been written to"):
        waiting(X)
    with refused("p.safetensors", "has been written to"):
        loaded.save(tmp_path / "copy.sfb")


def test_a_file_may_be_replaced_or_removed(program, tmp_path):
    program.save(tmp_path / "p.sfb")
    loaded = suffuse.load(tmp_path / "p.sfb")
    loaded.save(tmp_path / "p.sfb")
    (tmp_path / "p.safetensors").unlink()
    loaded.save(tmp_path / "p.sfb")
    assert_same(suffuse.load(tmp_path / "p.sfb")(X), make(0)(X))


@pytest.mark.parametrize(
    ("wanted", "others"),
    [
        (
            "diffusion_pytorch_model",
            ["diffusion_pytorch_model.fp16", "diffusion_pytorch_model.ema"],
        ),
        ("model", ["model.fp16"]),
        ("diffusion_pytorch_model.fp16", []),
    ],
)
def test_a_folder_gives_its_plain_weights(program, tmp_path, wanted, others):
    save_file(make(1).state_dict(), tmp_path / f"{wanted}.safetensors")
    for name in others:
        save_file(make(2).state_dict(), tmp_path / f"{name}.safetensors")
    program.update_weights(tmp_path)
    assert_same(program(X), make(1)(X))


def test_a_variant_does_not_stand_in_for_other_weights(program, tmp_path):
    save_file(make(1).state_dict(), tmp_path / "diffusion_pytorch_model.non_ema.safetensors")
    torch.save(make(2).state_dict(), tmp_path / "diffusion_pytorch_model.bin")
    with refused("diffusion_pytorch_model.bin", "pickle"):
        program.update_weights(tmp_path)
    (tmp_path / "diffusion_pytorch_model.bin").unlink()
    save_file(make(2).state_dict(), tmp_path / "diffusion_pytorch_model.fp16.safetensors")
    with refused("expected a folder with one"):
        program.update_weights(tmp_path)


@pytest.mark.parametrize(
    ("dtype", "others", "cause"),
    [
        (torch.int8, {}, "integers mean nothing without their scales"),
        (torch.float8_e4m3fn, {"0.scale": ()}, "'0.scale' seems to scale it"),
        (torch.float8_e5m2, {"0.weight_scale": (2, 2)}, "scales of blocks are not read"),
        (torch.uint8, {"0.weight.absmax": (1,)}, "bitsandbytes' 4 bits"),
        (torch.int8, {"0.weight_scale": (), "0.weight_zero_point": ()}, "a zero point"),
    ],
)
def test_a_quantized_format_that_is_not_read_is_refused(program, give, dtype, others, cause):
    state = make(1).state_dict()
    state["0.weight"] = (100 * state["0.weight"]).to(dtype)
    with refused("'0.weight", cause):
        program.update_weights(give(state | {key: torch.ones(x) for key, x in others.items()}))


def test_a_weight_that_would_overflow_is_refused(give):
    program, state = suffuse.compile(make(0).half(), (X.half(),)), make(1).state_dict()
    state["1.bias"][1] = -torch.inf
    program.update_weights(give(state))
    state["1.bias"][2] = 1e5
    with refused("weight '1.bias': 100000 is too large for float16"):
        program.update_weights(give(state))


def test_tied_weights_need_one_value(give):
    model = make(0)
    model[1].weight = model[0].weight
    program = suffuse.compile(model, (X,))
    with refused("'0.weight'", "'1.weight'", "are tied"):
        program.update_weights(give(make(1).state_dict()))
    nn.init.normal_(model[0].weight)
    program.update_weights(give(model.state_dict()))
    assert_same(program(X), model(X))


def test_missing_weights_come_with_the_unused_keys(program, give):
    state = {key.replace("1.", "head."): value for key, value in make(1).state_dict().items()}
    with refused("missing weights '1.", "unused keys 'head."):
        program.update_weights(give(state))


def test_a_bundle_names_files_without_their_folders(tmp_path):
    class Blur(nn.Conv1d):
        def forward(self, x, rows):
            return super().forward(x)[:, :, rows]

    inputs = torch.ones(1, 1, 9), torch.tensor([1])
    options = {"mesh": {"h": 2}, "layouts": [(None, None, "h"), None]}
    suffuse.compile(Blur(1, 1, 3), inputs, **options).save(tmp_path / "p.sfb")
    data = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"test_checkpoints.py" in data
    for folder in Path(__file__).parent, Path(torch.__file__).parent, Path(suffuse.__file__).parent:
        assert bytes(folder) not in data


def test_a_name_for_another_format_is_refused(program, tmp_path):
    with refused("model.onnx"):
        program.save(tmp_path / "model.onnx")
    with refused("trace.csv"):
        program.using(trace=tmp_path / "trace.csv")
    assert not any(tmp_path.iterdir())
