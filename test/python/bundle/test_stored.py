"""What earlier versions stored still opens, and gives the right numbers."""

import platform

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import suffuse
from harness import edm, philox
from harness.compare import assert_near
from harness.tools import ROOT, invoke

STORED = ROOT / "test/bundles/format-1"

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="they hold x86 code")


@pytest.mark.parametrize("steps", [4, 6])
def test_a_sampler(target, steps, tmp_path):
    weights = load_file(STORED / "sampler.safetensors")
    offset = np.linspace(-1, 1, 112, dtype=np.float32).reshape(2, 2, 7, 4)
    np.save(tmp_path / "offset.npy", offset)
    results = [tmp_path / f"{index}.npy" for index in range(3)]
    invoke(
        "suffuse-run",
        STORED / f"{target.name.partition(':')[0]}.sfb",
        *["--weights", STORED / "sampler.safetensors", "--seed", 3, "--steps", steps],
        f"--input=offset={tmp_path}/offset.npy",
        *(f"--output={file}" for file in results),
        environment=target.environment,
    )

    def denoise(x, _):
        blurred = F.conv2d(torch.from_numpy(x), weights["blur"].double(), padding=1, groups=2)
        return (blurred @ weights["mix"].double()).tanh().numpy() + offset

    start = 20 * philox.normal(offset.shape, seed=3).astype(np.float64)
    times = edm.timesteps(steps, sigma_max=20)
    end, kept, same = map(np.load, results)
    assert_near(end, edm.heun(denoise, start, times), 1e-4)
    assert_near(kept, np.stack([edm.heun(denoise, start, times[:n]) for n in (2, 4)], 1), 1e-4)
    np.testing.assert_array_equal(same, offset)


def test_what_a_sampler_has_prepared_in_its_arena_outlasts_a_release():
    program = suffuse.load(STORED / "cpu.sfb", STORED / "sampler.safetensors")
    offset = torch.linspace(-1, 1, 112).reshape(2, 2, 7, 4)
    want, _, _ = program(offset, seed=3)
    program.release()
    assert torch.equal(program(offset, seed=3)[0], want)
    weights = load_file(STORED / "sampler.safetensors")
    weights["mix"] = -weights["mix"]
    program.update_weights({"mix": weights["mix"]}, partial=True)
    fresh = suffuse.load(STORED / "cpu.sfb", weights)
    assert torch.equal(program(offset, seed=3)[0], fresh(offset, seed=3)[0])


class Module(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 3)

    def forward(self, x, shifts):
        y = self.linear(x) + shifts["row"]
        return {"y": y, "totals": (y.sum(0), None)}


def test_a_saved_module():
    module = Module()
    module.load_state_dict(load_file(STORED / "module.safetensors"))
    x, row = torch.linspace(-1, 1, 20).reshape(5, 4), torch.arange(3.0)
    got = suffuse.load(STORED / "module.sfb")(x, shifts={"row": row})
    want = module.double()(x.double(), {"row": row.double()})
    torch.testing.assert_close(got, want, check_dtype=False, rtol=1e-5, atol=1e-5)
