"""A model's names and a user's paths are plain text wherever they go."""

import json

import torch
from safetensors.torch import load_file
from samples import assert_same
from torch import nn

import suffuse

NAME = "a \"b' \\n\\ {0} %s %n é名\n"


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.add_module(NAME, nn.Linear(4, 4))
        self.register_parameter(f"{NAME}gain", nn.Parameter(torch.randn(4)))
        self.last = nn.Linear(4, 4)

    def forward(self, x):
        return {NAME: self.last(getattr(self, NAME)(x[NAME])) * getattr(self, f"{NAME}gain")}


def test_from_the_ir_to_the_saved_files(tmp_path):
    module, x, folder = Odd(), {NAME: torch.randn(3, 4)}, tmp_path / "a modèl"
    folder.mkdir()
    program = suffuse.compile(module, (x,), mesh={"pp": 2}, stages=suffuse.Stages(["last"]))
    assert r"a \22b' \5Cn\5C \7B0\7D %s %n \C3\A9\E5\90\8D\0Again" in program.ir()
    (send,) = program.report()["collectives"]
    assert send["reason"] == f"stage 0 passes {NAME}:linear to stage 1"
    assert json.dumps(NAME, ensure_ascii=False)[1:-1] in program.explain()

    assert_same(program.using(trace=folder / "é t.json")(x), module(x))
    events = json.loads((folder / "é t.json").read_bytes())["traceEvents"]
    assert "call" in {event["name"] for event in events}

    program.save(folder / "é m.sfb")
    assert_same(
        load_file(folder / "é m.safetensors")[f"{NAME}.weight"], getattr(module, NAME).weight
    )
    loaded = suffuse.load(folder / "é m.sfb")
    assert_same(loaded(x), module(x))
    module = Odd()
    loaded.update_weights(module.state_dict())
    assert_same(loaded(x), module(x))
