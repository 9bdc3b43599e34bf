"""The programs in the README and the manual."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from harness import edm, philox
from harness.compare import assert_near
from harness.tools import ROOT


def read_examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme_shows_the_example_that_the_package_is_tested_on():
    assert read_examples("README.md", "python")[0] == read_examples("docs/python.md", "python")[0]


def test_the_sampler_in_the_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(compile("".join(read_examples("README.md", "python")), "example.py", "exec"), names)
    assert names["images"].shape == names["x"].shape
    assert names["images"].isfinite().all()


def test_the_sampler_in_the_manual(compile_ir):
    (ir,) = read_examples("docs/ir.md", "mlir")
    blur = torch.full((1, 1, 3, 3), 0.1)
    got = compile_ir(ir).run(weights={"blur": blur}).output

    def denoise(x, _):
        return F.conv2d(torch.from_numpy(x), blur.double(), padding=1).numpy()

    latents = 20 * philox.normal(got.shape, seed=0).astype(np.float64)
    assert_near(got, edm.heun(denoise, latents, edm.timesteps(18, 0.002, 20, 7)), 1e-4)


def test_the_stages_in_the_manual(compile_ir):
    (ir,) = read_examples("docs/stages.md", "mlir")
    x = np.random.default_rng(0).normal(size=(6, 6)).astype(np.float32)
    down = x.astype(np.float64) @ x
    assert_near(compile_ir(ir).run({"x": x}).output, np.tanh(down) + down, 1e-5)


@pytest.mark.parametrize("page", ["docs/layouts.md", "docs/stages.md"])
def test_a_page_that_is_one_script(page, capsys):
    script = "".join(read_examples(page, "python"))
    exec(compile(script, "example.py", "exec"), {})
    printed = capsys.readouterr().out
    shown = "".join(read_examples(page, "text")).splitlines()
    assert shown
    assert [line for line in shown if line not in printed] == [], printed
