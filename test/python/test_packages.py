"""Each way of docs/installing.md, from a clone of HEAD into a clean home: pytest -m slow."""

import os
import re
import shutil
import subprocess
import venv

import numpy as np
import pytest

from harness.compare import assert_near
from harness.tools import BIN, ROOT

PAGE = (ROOT / "docs/installing.md").read_text()
COMMANDS = dict(re.findall(r"^## (.*?)\n(?:(?!^## ).)*?```sh\n(.*?)```", PAGE, re.M | re.S))
# For each section, the folder in the home that has its programs.
PROGRAMS = {
    "With pip": "venv/bin",
    "A wheel": "venv/bin",
    "From conda-forge": "mamba/envs/suffuse/bin",
    "The libraries": "suffuse/bin",
    "The runtime alone": "suffuse/bin",
}
COMPILE = "suffuse-compile terrain.mlir --mesh h=2 -o terrain.sfb"
RUN = "suffuse-run terrain.sfb --steps 2 -o {}.npy"
LOAD = """python -c '
import numpy, suffuse, torch
numpy.save("loaded.npy", suffuse.load("terrain.sfb")(steps=2, seed=0))
model, x = torch.nn.Linear(3, 2), torch.randn(4, 3)
torch.testing.assert_close(suffuse.compile(model, (x,))(x), model(x))'"""


def test_every_block_of_the_page_is_run():
    assert list(COMMANDS) == list(PROGRAMS)
    assert PAGE.count("```") == 2 * len(COMMANDS)


@pytest.mark.slow
@pytest.mark.parametrize("section", PROGRAMS)
def test_the_terrain_example_runs(section, tmp_path):
    def shell(script, folder, programs):
        path = f"{programs}:{os.environ['PATH']}"
        own = {"HOME": str(tmp_path), "MAMBA_ROOT_PREFIX": f"{tmp_path}/mamba", "PATH": path}
        subprocess.run(["bash", "-ec", script], cwd=folder, env=os.environ | own, check=True)

    if "conda" in section and not shutil.which("micromamba"):
        pytest.skip("there is no micromamba")
    programs, clone = tmp_path / PROGRAMS[section], tmp_path / "clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    if programs.parent.name == "venv":
        venv.create(programs.parent, with_pip=True)
    shell(COMMANDS[section], clone, programs)
    work = shutil.copytree(clone / "examples/terrain", tmp_path / "work")
    shutil.rmtree(clone)

    shell(f"{COMPILE}; {RUN.format('wanted')}", work, BIN)
    if section != "The runtime alone":
        (work / "terrain.sfb").unlink()
        shell(f"{programs}/suffuse-opt terrain.mlir -o parsed.mlir", work, programs)
        shell(f"{programs}/{COMPILE}", work, programs)
    shell(f"{programs}/{RUN.format('got')}", work, programs)
    assert_near(np.load(work / "got.npy"), np.load(work / "wanted.npy"), 1e-4)
    if (programs / "python").exists():
        shell(LOAD, work, programs)
        np.testing.assert_array_equal(np.load(work / "loaded.npy"), np.load(work / "got.npy"))
