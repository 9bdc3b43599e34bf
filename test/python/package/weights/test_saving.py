"""Programs on disk."""

import json
import resource
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from diffusers.models.modeling_outputs import Transformer2DModelOutput
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from samples import ROWS, Denoiser, assert_same, refused, run_python, wrap
from torch import nn

import suffuse
from harness.tools import invoke

INPUTS = Denoiser.inputs()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.sfb"


@pytest.fixture
def weights(path):
    return path.with_suffix(".safetensors")


def test_load_and_suffuse_run_repeat_the_result(tmp_path, path, target):
    program = suffuse.compile(Denoiser(), INPUTS, target=target, threads=1, **ROWS)
    program.save(str(path))
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.safetensors", "m.sfb"]
    want, loaded = program(*INPUTS), suffuse.load(str(path), threads=1)
    assert torch.equal(loaded(*INPUTS), want)
    assert loaded.report() == program.report()

    arguments = ["--threads", 1, "-o", tmp_path / "y.npy"]
    for name, tensor in zip("xt", INPUTS, strict=True):
        np.save(tmp_path / f"{name}.npy", tensor.numpy())
        arguments += ["--input", f"{name}={tmp_path / name}.npy"]
    invoke("suffuse-run", path, *arguments)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), want.numpy())


def test_the_latest_weights_are_saved_even_over_the_file_in_use(path, weights):
    suffuse.compile(Denoiser(), INPUTS).save(path)
    program, bystander, module = suffuse.load(path), suffuse.load(path), Denoiser()
    before = bystander(*INPUTS)
    program.update_weights(module.state_dict())
    program.save(path)
    torch.testing.assert_close(load_file(weights), dict(module.state_dict()), rtol=0, atol=0)
    assert_same(suffuse.load(path)(*INPUTS), module(*INPUTS))
    assert torch.equal(bystander(*INPUTS), before)


def test_the_calling_convention_survives(path):
    pair = namedtuple("Pair", ["low", "high"])

    def forward(x, cond, flag=True, *, scale=1.5):
        return {"out": Transformer2DModelOutput(x * scale), 7: [pair(x + cond["c"], None), flag]}

    x, c = torch.randn(2, 4)
    suffuse.compile(wrap(forward), (x, {"c": c}, False)).save(path)
    loaded = suffuse.load(path)
    result = loaded(x, flag=False, cond={"c": c})
    assert_same(result["out"], Transformer2DModelOutput(x * 1.5))
    assert_same(result[7][0]._asdict(), {"low": x + c, "high": None})
    assert result[7][1] is False
    with refused("'scale'", "expected 1.5"):
        loaded(x, {"c": c}, False, scale=2.0)


def test_the_convention_is_the_bundles_own(path, weights):
    module, x = nn.Linear(4, 3), torch.randn(2, 4)
    module.register_forward_hook(lambda _, inputs, y: {"y": y, "both": (inputs[0] + 1, None)})
    suffuse.compile(module, (x,)).save(path)
    weights.unlink()
    assert_same(suffuse.load(path, module.state_dict())(input=x), module(x))


def test_the_constants_of_another_program_are_not_taken(tmp_path, path, weights):
    x, up, down = torch.randn(3), torch.arange(3.0), -torch.arange(3.0)
    suffuse.compile(wrap(lambda x: x + up), (x,)).save(path)
    suffuse.compile(wrap(lambda x: x * down), (x,)).save(tmp_path / "other.sfb")
    (tmp_path / "other.safetensors").replace(weights)
    for given in None, {}:
        with refused("m.safetensors", "another program"):
            suffuse.load(path, given)


def test_weights_that_were_saved_for_another_mesh_serve(tmp_path, path, weights):
    module = Denoiser()
    suffuse.compile(Denoiser(), INPUTS).save(path)
    suffuse.compile(module, INPUTS, **ROWS).save(tmp_path / "other.sfb")
    (tmp_path / "other.safetensors").replace(weights)
    assert_same(suffuse.load(path)(*INPUTS), module(*INPUTS))
    weights.write_text("damaged")
    assert_same(suffuse.load(path, module.state_dict())(*INPUTS), module(*INPUTS))


@dataclass
class Private:
    field: torch.Tensor


torch.export.register_dataclass(Private)


def test_a_new_process_finds_the_classes_that_it_can(path):
    module = wrap(lambda x: (Transformer2DModelOutput(x + 1), Private(x + 2)))
    suffuse.compile(module, (torch.zeros(()),)).save(path)
    script = """
import sys, suffuse, torch
public, private = suffuse.load(sys.argv[1])(torch.tensor(1.0))
print(type(public).__name__, public.sample.item(), type(private).__name__, private.field.item())
"""
    assert run_python(script, path) == "Transformer2DModelOutput 2.0 Record 3.0\n"


def test_weights_from_elsewhere(path, weights):
    suffuse.compile(Denoiser().to("meta"), INPUTS).save(path)
    with refused("update_weights"):
        suffuse.load(path)(*INPUTS)
    module = Denoiser()
    assert_same(suffuse.load(path, module.state_dict())(*INPUTS), module(*INPUTS))
    save_file(module.state_dict(), weights)
    assert_same(suffuse.load(path)(INPUTS[0], t=INPUTS[1]), module(*INPUTS))


def test_a_failed_save_leaves_the_old_files(tmp_path, path, weights):
    program = suffuse.compile(Denoiser(), INPUTS)
    suffuse.compile(Denoiser(), INPUTS).save(path)
    old = weights.read_bytes()
    path.unlink()
    path.mkdir()
    with refused("m.sfb", "directory"):
        program.save(path)
    assert weights.read_bytes() == old
    assert sorted(tmp_path.iterdir()) == [weights, path]
    with refused("absent", "No such file"):
        program.save(tmp_path / "absent" / "m.sfb")
    with refused("model.sfb"):
        program.save(weights)
    with refused("path", "given 3"):
        program.save(3)


def test_a_checkpoint_of_the_same_name_is_not_replaced(path, weights):
    program, state = suffuse.compile(Denoiser().to("meta"), INPUTS), Denoiser().state_dict()
    for write in save_file, torch.save:
        write(state, weights)
        old = weights.read_bytes()
        with refused("m.safetensors", "did not write"):
            program.save(path)
        assert weights.read_bytes() == old
    assert not path.exists()


def test_names_that_differ_after_a_dot_keep_their_own_weights(tmp_path):
    x, modules = torch.randn(3), {name: nn.Linear(3, 2) for name in ("sd_v1.4", "sd_v1.5")}
    np.save(tmp_path / "x.npy", x)
    for name, module in modules.items():
        suffuse.compile(module, (x,)).save(tmp_path / name)
    for name, module in modules.items():
        assert_same(suffuse.load(tmp_path / name)(x), module(x))
        files = ["--input", f"input={tmp_path}/x.npy", "-o", tmp_path / "y.npy"]
        invoke("suffuse-run", tmp_path / name, *files)
        assert_same(torch.from_numpy(np.load(tmp_path / "y.npy")), module(x))


def test_faulty_files(tmp_path, path, weights):
    with refused("m.sfb", "No such file"):
        suffuse.load(path)
    suffuse.compile(Denoiser(), INPUTS).save(path)
    with refused("no IR"):
        suffuse.load(path).ir("fuse")

    with safe_open(weights, "pt") as file:
        note = json.loads(file.metadata()["suffuse"])
    for text, fragment in [("[", "damaged"), (json.dumps(note | {"version": 2}), "format 2")]:
        save_file(Denoiser().state_dict(), weights, {"suffuse": text})
        with refused("m.safetensors", fragment):
            suffuse.load(path)

    suffuse.compile(Denoiser(), [t[:1] for t in INPUTS]).save(tmp_path / "other.sfb")
    (tmp_path / "other.safetensors").replace(weights)
    with refused("m.safetensors", "another program"):
        suffuse.load(path)
    weights.unlink()
    with refused("m.safetensors", "No such file"):
        suffuse.load(path)
    path.write_bytes(path.read_bytes()[:-1])
    with refused("m.sfb", "truncated"):
        suffuse.load(path)


def test_a_save_that_runs_out_of_room_leaves_the_old_files(tmp_path, path):
    x, old = torch.randn(1, 512), nn.Linear(512, 512)
    program = suffuse.compile(old, (x,))
    program.save(path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    program.update_weights(nn.Linear(512, 512).state_dict())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # The bundle fits, and the weights do not.
    resource.setrlimit(resource.RLIMIT_FSIZE, (old.weight.nbytes // 2, limits[1]))
    try:
        with refused("m.safetensors", "too large"):
            program.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_weight_cannot_take_the_place_of_the_metadata(path):
    module = wrap(lambda x: x * module.get_buffer("__metadata__"))
    module.register_buffer("__metadata__", torch.ones(2))
    with refused("'__metadata__'", "rename"):
        suffuse.compile(module, (torch.ones(2),)).save(path)
