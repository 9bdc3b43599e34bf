"""Weights are run-time values."""

import json

import pytest
import torch
from diffusers import DiTTransformer2DModel
from safetensors.torch import save_file
from samples import ROWS, Denoiser, assert_same, refused, wrap
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import suffuse
from suffuse import _runtime, toolchain

INPUTS = Denoiser.inputs()
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\n"


def forbid_compiling(monkeypatch):
    monkeypatch.delattr(toolchain, "compile")
    monkeypatch.delattr(torch.export, "export")


def test_an_update_compiles_nothing(target, monkeypatch):
    program = suffuse.compile(Denoiser(), INPUTS, target=target, **ROWS)
    forbid_compiling(monkeypatch)
    for module in (Denoiser(), Denoiser()):
        program.update_weights(module.state_dict())
        assert_same(program(*INPUTS), module(*INPUTS))


def test_the_program_keeps_its_own_copy():
    module = Denoiser().requires_grad_(False)
    want = module(*INPUTS)
    program = suffuse.compile(module, INPUTS)
    for _ in range(2):
        for tensor in module.state_dict().values():
            tensor.add_(0.5)
        assert_same(program(*INPUTS), want)
        program.update_weights(module.state_dict())
        want = module(*INPUTS)


@pytest.mark.parametrize("through_file", [False, True])
def test_floats_are_converted_and_extras_ignored(tmp_path, through_file):
    module = Denoiser().bfloat16()
    state = module.state_dict() | {"unused": torch.zeros(3, dtype=torch.uint8)}
    save_file(state, tmp_path / "w.safetensors")
    program = suffuse.compile(Denoiser(), INPUTS)
    program.update_weights(tmp_path / "w.safetensors" if through_file else state)
    assert_same(program(*INPUTS), module.float()(*INPUTS))


def test_a_refused_update_names_every_fault_and_changes_nothing():
    module = Denoiser()
    program = suffuse.compile(module, INPUTS)
    state = Denoiser().state_dict() | {"stem.bias": torch.zeros(9), "gain": 1.0}
    state["head.bias"] = torch.zeros(2, dtype=torch.int64)
    del state["norm.weight"], state["norm.bias"]
    with refused(
        "'stem.bias': expected a float32 tensor of shape (8,), "
        "given a float32 tensor of shape (9,)",
        "'gain': expected",
        "given an int64",
        "missing weights",
        "'norm.weight'",
        "'norm.bias'",
    ):
        program.update_weights(state)
    with refused("meta device"):
        program.update_weights(Denoiser().to("meta").state_dict())
    with refused("state_dict", "Denoiser"):
        program.update_weights(module)
    assert_same(program(*INPUTS), module(*INPUTS))


@pytest.mark.parametrize("kept", ["0.weight", "1.weight"])
def test_a_tied_weight_goes_by_either_name(kept):
    module = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
    module[1].weight = module[0].weight
    x, weight = torch.randn(3, 4), torch.randn(4, 4)
    program = suffuse.compile(module, (x,))
    program.update_weights({kept: weight})
    assert_same(program(x), x @ weight.T @ weight.T)


class Listed(nn.Module):
    """It reads one weight through a plain list, and a hook renames the keys of the other layer."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), checkpoint_wrapper(nn.Linear(4, 4))
        self.listed = [self.first.weight]

    def forward(self, x):
        return self.second(self.first(x) @ self.listed[0])


def test_an_update_reaches_weights_that_are_read_under_other_names():
    x, module = torch.randn(3, 4), Listed()
    program = suffuse.compile(Listed(), (x,))
    program.update_weights(module.state_dict())
    assert_same(program(x), module(x))


def test_an_update_that_would_change_nothing_is_refused():
    x, module = torch.randn(3, 4), nn.Linear(4, 4)
    program = suffuse.compile(wrap(lambda x: module(x)), (x,))
    with refused("none of these keys", "submodule"):
        program.update_weights(module.state_dict())
    assert_same(program(x), module(x))


@pytest.mark.parametrize("input_device", ["meta", "cpu"])
def test_a_meta_module_gets_its_weights_later(input_device):
    with torch.device("meta"):
        empty = Denoiser()
    program = suffuse.compile(empty, [t.to(input_device) for t in INPUTS], **ROWS)
    module = Denoiser()
    assert program.report() == suffuse.compile(module, INPUTS, **ROWS).report()
    with refused("'stem.weight'", "update_weights"):
        program(*INPUTS)
    program.update_weights(module.state_dict())
    assert_same(program(*INPUTS), module(*INPUTS))


class WithConstants(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        y += torch.tensor([1.0, 2.0, 4.0], device=x.device)
        return y * torch.arange(3)


def test_the_constants_of_a_meta_module_keep_their_values():
    empty, module, x = WithConstants(2, 3, device="meta"), WithConstants(2, 3), torch.randn(4, 2)
    weight = empty.weight
    program = suffuse.compile(empty, (x.to("meta"),))
    assert empty.weight is weight
    program.update_weights(module.state_dict())
    assert_same(program(x), module(x))


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_90"])
def test_a_report_needs_neither_memory_nor_a_gpu(target, monkeypatch):
    monkeypatch.delattr(_runtime, "Session")
    width = 2**19
    with torch.device("meta"):
        module, x = nn.Linear(width, width), torch.empty(8, width)
    program = suffuse.compile(module, (x,), mesh={"n": 4}, layouts=[("n", None)], target=target)
    assert sum(program.report()["flops"]) == 2 * 8 * width**2
    assert sum(program.report()["peak_bytes"]) >= 4 * width**2


def make_dit():
    shape = {"in_channels": 4, "sample_size": 4, "num_embeds_ada_norm": 10}
    return DiTTransformer2DModel(2, 8, num_layers=1, **shape).eval()


@pytest.mark.parametrize(("shard_size", "entry"), [("8KB", ""), ("8KB", "*.json"), ("1GB", "")])
def test_checkpoints_as_diffusers_saves_them(tmp_path, shard_size, entry):
    inputs = torch.randn(1, 4, 4, 4), torch.tensor([5]), torch.tensor([1])
    program, module = suffuse.compile(make_dit(), inputs), make_dit()
    module.save_pretrained(tmp_path, max_shard_size=shard_size)
    assert (len(list(tmp_path.glob("*.safetensors"))) > 1) == (shard_size == "8KB")
    program.update_weights(next(tmp_path.glob(f"*.index{entry}")) if entry else tmp_path)
    assert_same(program(*inputs), module(*inputs))


def test_non_persistent_buffers_of_a_meta_module():
    inputs = torch.randn(1, 4, 4, 4), torch.tensor([5]), torch.tensor([1])
    module = make_dit()
    program = suffuse.compile(make_dit().to("meta"), inputs)
    with refused("'pos_embed.pos_embed'", "buffers="):
        program.update_weights(module.state_dict())
    program.update_weights(module.state_dict(), buffers=dict(module.named_buffers()))
    assert_same(program(*inputs), module(*inputs))


def test_faulty_checkpoints(tmp_path):
    program = suffuse.compile(Denoiser(), INPUTS)
    with refused("given one with none"):
        program.update_weights(tmp_path)
    with refused("absent.safetensors", "No such file"):
        program.update_weights(tmp_path / "absent.safetensors")
    torch.save({}, tmp_path / "w.pt")
    for path in tmp_path / "w.pt", tmp_path:
        with refused("w.pt", "pickle"):
            program.update_weights(path)
    (tmp_path / "pointer.safetensors").write_text(LFS_POINTER)

    save_file({"a": torch.zeros(64)}, tmp_path / "shard.safetensors")
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "shard.safetensors").read_bytes()[:-1])
    for weight_map, fragment in [
        (3, "weight_map"),
        ({"a": "../shard.safetensors"}, "beside it"),
        ({"a": "shard\0"}, "beside it"),
        ({"a": "absent.safetensors"}, "No such file"),
        ({"a": "cut.safetensors"}, "truncated"),
        ({"a": "shard.safetensors", "b": "w.pt"}, "w.pt: this is a pickle"),
        ({"a": "pointer.safetensors"}, "pointer.safetensors: this is a Git LFS pointer"),
        ({"b": "shard.safetensors"}, "'b' is not in shard.safetensors"),
    ]:
        (tmp_path / "index.json").write_text(json.dumps({"weight_map": weight_map}))
        with refused(fragment):
            program.update_weights(tmp_path / "index.json")
    for text, fragment in [('{"weight_map": {', "line 1 column 17"), (LFS_POINTER, "Git LFS")]:
        (tmp_path / "index.json").write_text(text)
        with refused("index.json", fragment):
            program.update_weights(tmp_path / "index.json")


def test_an_index_as_windows_writes_it(tmp_path):
    x, folder = torch.randn(2, 3), tmp_path / "a [modèl]"
    program = suffuse.compile(nn.Linear(3, 3), (x,))
    folder.mkdir()
    for encoding in "utf-8", "utf-8-sig", "utf-16":
        module = nn.Linear(3, 3)
        shards = {name: f"é {name}-1-of-2.safetensors" for name in module.state_dict()}
        for name, tensor in module.state_dict().items():
            save_file({name: tensor}, folder / shards[name])
        text = json.dumps({"weight_map": shards}, indent=2, ensure_ascii=False)
        (folder / "é.safetensors.index.json").write_text(text, encoding, newline="\r\n")
        program.update_weights(folder)
        assert_same(program(x), module(x))


def test_folders_and_keys_as_people_have_them(tmp_path):
    program, module = suffuse.compile(Denoiser(), INPUTS), Denoiser()
    shard = tmp_path / "model-00001-of-00001.safetensors"
    save_file(module.state_dict(), shard)
    with refused(shard.name, "index is missing"):
        program.update_weights(tmp_path)
    shard.rename(tmp_path / "model.safetensors")
    (tmp_path / "._model.safetensors").write_bytes(b"\0\5\x16\7")
    program.update_weights(tmp_path)
    assert_same(program(*INPUTS), module(*INPUTS))
    with refused("missing weights", "unused keys 'module."):
        program.update_weights({f"module.{k}": v for k, v in module.state_dict().items()})
