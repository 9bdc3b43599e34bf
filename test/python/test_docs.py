"""Every fenced block of the manual, run by harness/manual.py, and what each page leaves behind."""

import itertools
import json
import math
import os
import re
import socket
import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from matplotlib.image import imread

import suffuse
from harness import edm, philox, pipelines
from harness.compare import assert_near
from harness.manual import FENCED, Block, Reader, read_blocks
from harness.targets import choose_cuda
from harness.tools import BIN, ROOT
from write_ir import write_ir

MANUAL = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "docs/**/*.md", "examples/**/*.md")
    for path in ROOT.glob(pattern)
)
OTHER_PAGES = {
    "docs/installing.md": "test_packages.py runs it",
    "docs/reference/passes.md": "its examples are lit tests",
    "CONTRIBUTING.md": "it is about working on Suffuse, and its commands build and run the tests",
}
# By how they begin.
COMMANDS_NOT_RUN = {
    "scripts/demo": "it builds; its other commands are those of examples/terrain/README.md",
    "scripts/test": "it is what runs this test",
    "scripts/check-gpu": "it builds, and then needs a GPU",
    "SUFFUSE_TEST_GPU=1 .venv/bin/pytest": "it needs a GPU",
}
TEXTS_NOT_CHECKED = {
    "PyTorch module ─": "a diagram",
    "key     = ": "a definition, which test_noise.py holds the compiler to",
    "error: rank 2 does not answer": "it takes a stopped process, as in test_processes.py",
}
# What would take minutes, and what is run in its place.
SHORTENED = {
    "SUFFUSE_MATH_SAMPLES=10000000 ": "SUFFUSE_MATH_SAMPLES=1000 GTEST_FILTER='*.F32/exp' ",
}

FOLLOWED = set()


def read(page):
    return read_blocks((ROOT / page).read_text())


def find_runnable(page):
    blocks = []
    for block in read(page):
        if block.is_shell:
            lines = block.text.splitlines(keepends=True)
            block.text = "".join(s for s in lines if not s.startswith(tuple(COMMANDS_NOT_RUN)))
            for long, short in SHORTENED.items():
                block.text = block.text.replace(long, short)
        if block.text and not block.text.startswith(tuple(TEXTS_NOT_CHECKED)):
            blocks.append(block)
    return blocks


def follows(page):
    """Gives a test the blocks of a page, all of which it must give to the reader."""
    FOLLOWED.add(page)
    return pytest.mark.parametrize("page", [page])


@pytest.fixture
def blocks(page):
    return find_runnable(page)


@pytest.fixture
def reader(tmp_path):
    torch.manual_seed(0)
    return Reader(tmp_path)


@pytest.fixture
def stand_in(reader):
    """Gives the reader three pretend GPUs of the generation that the manual compiles for."""
    cuda = choose_cuda(BIN, "")
    if not cuda.stand_in:
        pytest.skip("the manual names GPUs that this machine may not have")
    three = {"SUFFUSE_STAND_IN_DEVICES": "3", "SUFFUSE_STAND_IN_ARCH": "90"}
    reader.environment |= cuda.environment | three


def assert_is_terrain(file, shape=(12, 8)):
    field = np.load(file)
    assert field.shape == (1, 1, *shape)
    assert 0 < field.std() < 10


@follows("docs/exact.md")
def test_exact(reader, blocks):
    reader.follow(blocks)


@follows("docs/memory.md")
def test_memory(reader, blocks):
    reader.follow(blocks)
    ((program,),) = suffuse.programs(reader.names["model"]).values()
    assert len(program.report()["quantized"]) == 16
    assert max(program.report()["peak_bytes"]) <= 256 << 10


def test_every_block_is_run_or_excused():
    pages = [page for page in MANUAL if page not in OTHER_PAGES]
    assert {page for page in pages if find_runnable(page)} == FOLLOWED
    lines = [line for page in pages for block in read(page) for line in block.text.splitlines()]
    for start in COMMANDS_NOT_RUN | TEXTS_NOT_CHECKED | SHORTENED:
        assert any(line.startswith(start) for line in lines), f"no page has {start} any more"
    for command in COMMANDS_NOT_RUN:
        assert not command.startswith("scripts/") or os.access(ROOT / command, os.X_OK)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([Block("py", "pass\n")], "nothing runs"),
        ([Block("mlir", "// a.mlir\n")], "no command uses a.mlir"),
        ([Block("sh", "false\ntrue\n")], "false"),
        ([Block("sh", "echo error: a\n"), Block("text", "error: a\n")], "echo"),
        ([Block("python", "print('a\\nb')\n"), Block("text", "b\na\n")], "not printed: a"),
    ],
)
def test_a_wrong_page_fails(reader, blocks, message):
    with pytest.raises(AssertionError, match=message):
        reader.follow(blocks)


def test_every_link_leads_somewhere():
    broken = []
    for page in MANUAL:
        prose = FENCED.sub("", (ROOT / page).read_text())
        links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)
        for file, anchor in links:
            target = (ROOT / page).parent / file if file else ROOT / page
            if not target.exists() or (anchor and anchor not in find_anchors(target)):
                broken.append(f"{page}: {file}#{anchor}")
    assert broken == []


def find_anchors(file):
    headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_reference_is_what_tablegen_gives(tmp_path, monkeypatch):
    # No code of ours runs here, and a preloaded address sanitizer finds fault with mawk.
    monkeypatch.delenv("LD_PRELOAD", raising=False)
    subprocess.run([ROOT / "scripts/reference", tmp_path], check=True)
    fresh, kept = (
        {file.name: file.read_text() for file in folder.iterdir()}
        for folder in (tmp_path, ROOT / "docs/reference")
    )
    assert kept == fresh, "run scripts/reference"


@pytest.fixture
def published(reader):
    """A folder is found before the Hub is asked, so a tiny model stands for the published one."""
    pipelines.make_ddpm().save_pretrained(reader.folder / "google/ddpm-cifar10-32")


@follows("docs/parallelize.md")
def test_parallelize(reader, blocks, published):
    reader.follow(blocks)
    assert [image.size for image in reader.names["images"]] == [(32, 32)] * 2


@follows("README.md")
def test_readme(reader, blocks, published):
    reader.follow(blocks)
    assert imread(reader.folder / "sample.png").shape == (32, 32, 3)
    unet, x, t, result, images = map(reader.names.get, ["unet", "x", "t", "result", "images"])
    assert torch.allclose(result.sample, unet(x, t).sample, atol=1e-4)
    assert torch.equal(suffuse.load(reader.folder / "unet.sfb")(x, t).sample, result.sample)
    assert images.shape == x.shape
    assert images.isfinite().all()


@follows("docs/tutorial.md")
def test_tutorial(reader, blocks, published):
    reader.follow(blocks)
    assert imread(reader.folder / "cifar.png").shape == (32, 32, 3)
    # The page checks given latents. These are the ones that the seed draws.
    model, fields = reader.names["model"].double(), reader.names["fields"]
    x, times = 10 * philox.normal(fields.shape, seed=7), edm.timesteps(12, 0.002, 10, 7)
    x = torch.from_numpy(x).double()
    for now, then in itertools.pairwise(map(float, times)):
        x += (then - now) * (x - model(x, torch.full((2,), now).double())) / now
    assert_near(np.load(reader.folder / "processes.npy"), x, 1e-4)


@follows("docs/migrating.md")
def test_migrating(reader, blocks):
    reader.follow(blocks)
    # The other sections check themselves. Splitting must not change the first one's sample.
    net, scheduler = reader.names["net"], suffuse.Scheduler("edm", sigma_max=20)
    solver = suffuse.Solver("edm_stochastic_heun", S_churn=2)
    whole = suffuse.Sampler(net, scheduler, solver, shape=(2, 3, 16, 16), steps=6)(seed=1)
    assert torch.allclose(reader.names["sample"], whole, atol=1e-4)


@follows("docs/python.md")
def test_python(reader, blocks):
    reader.follow(blocks)
    assert (reader.folder / "m.safetensors").exists()


@follows("docs/gradients.md")
def test_gradients(reader, blocks):
    reader.follow(blocks)
    losses, model, x, slope, field = map(
        reader.names.get, ["losses", "model", "x", "slope", "field"]
    )
    assert losses[-1] < losses[0] / 2
    assert_near(slope.numpy(), torch.autograd.grad(model(x).square().sum(), x)[0].numpy(), 1e-5)
    assert field.isfinite().all()
    assert json.loads((reader.folder / "square.json").read_text())["saved_bytes"] == [16]


@follows("docs/layouts.md")
def test_layouts(reader, blocks):
    reader.follow(blocks)
    program, mlp, x = map(reader.names.get, ["program", "mlp", "x"])
    assert torch.allclose(program(x), mlp(x), atol=1e-5)


@follows("docs/stages.md")
def test_stages(reader, blocks):
    reader.follow(blocks)
    x = torch.randn(6, 6)
    down = x.double() @ x.double()
    assert_near(suffuse.load(reader.folder / "stages.sfb")(x).numpy(), down.tanh() + down, 1e-5)


@follows("docs/sampling.md")
def test_sampling(reader, blocks):
    reader.follow(blocks)
    names = reader.names
    assert names["images"].isfinite().all()
    assert torch.equal(names["painted"][..., :16], names["images"][..., :16])
    assert names["norms"].tolist() == [2.0] * 7

    sample, states = np.load(reader.folder / "sample.npy"), np.load(reader.folder / "states.npy")
    np.testing.assert_array_equal(states[:, 1], sample)
    # The data is the one point 3, so a state is that plus the noise of its level.
    level = edm.timesteps(18, sigma_max=20)[9]
    assert_near(sample, np.full(sample.shape, 3), 1e-6)
    assert abs(np.std(states[:, 0]) / level - 1) < 5 / math.sqrt(2 * sample.size)


@follows("docs/state.md")
def test_state(reader, blocks):
    reader.follow(blocks)
    assert 0 < len(reader.names["sampler"].skipped_steps) < 19
    assert np.load(reader.folder / "total.npy").tolist() == [0, 3, 6, 9]


@follows("docs/schedulers.md")
def test_schedulers(reader, blocks):
    reader.follow(blocks)
    scheduler, x, model = map(reader.names.get, ["scheduler", "latents", "model"])
    scheduler.set_timesteps(75)
    for t in scheduler.timesteps[30:]:
        x = scheduler.step(model(x, t), t, x).prev_sample
    assert_near(reader.names["images"].numpy(), x, 1e-5)
    assert np.load(reader.folder / "quarter.npy").tolist() == [2]


@follows("docs/rl.md")
def test_rl(reader, blocks):
    reader.follow(blocks)
    rollout, sampler, plain = map(reader.names.get, ["rollout", "sampler", "plain"])
    assert rollout.log_probs.any(0).tolist() == [step in range(2, 5) for step in range(10)]
    assert torch.equal(rollout.latents[0, 2], rollout.latents[1, 2])
    assert not torch.equal(rollout.latents[0, 3], rollout.latents[1, 3])
    assert not torch.equal(sampler(seed=0).latents, plain.latents)


@follows("docs/ir.md")
def test_ir(reader, blocks):
    reader.follow(blocks)
    got, blur = np.load(reader.folder / "sample.npy"), torch.full((1, 1, 3, 3), 0.1).double()

    def denoise(x, _):
        return F.conv2d(torch.from_numpy(x), blur, padding=1).numpy()

    latents = 20 * philox.normal(got.shape, seed=0).astype(np.float64)
    assert_near(got, edm.heun(denoise, latents, edm.timesteps(18, 0.002, 20, 7)), 1e-4)


@follows("docs/running.md")
def test_running(reader, blocks):
    reader.follow(blocks)
    assert_is_terrain(reader.folder / "field.npy")
    np.testing.assert_array_equal(np.load(reader.folder / "y.npy"), [1, 2, 3, np.nan])


@follows("docs/bundle.md")
def test_bundle(reader, blocks):
    reader.follow(blocks)
    page, schema = ((ROOT / f).read_text() for f in ("docs/bundle.md", "lib/Bundle/Bundle.fbs"))
    fields = re.findall(r"^  (\w+):", schema.partition("table Bundle {")[2], re.MULTILINE)
    assert fields
    assert [field for field in fields if f"`{field}`" not in page] == []


def is_for_slurm(block):
    return "#SBATCH" in block.text


@follows("docs/distributed.md")
def test_distributed(reader, blocks):
    reader.follow([block for block in blocks if not is_for_slurm(block)])
    assert_is_terrain(reader.folder / "field.npy")


@follows("docs/distributed.md")
@pytest.mark.usefixtures("stand_in")
def test_slurm(reader, blocks):
    """mpirun plays srun, so this shows nothing of Slurm's own options. Both hosts are this one."""
    reader.add_command(
        "srun", 'while [[ $1 == --* ]]; do shift; done\nexec mpirun -n "$SLURM_NTASKS" "$@"'
    )
    reader.add_command("scontrol", "echo 127.0.0.1; echo 127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as free:
        reader.environment["MASTER_PORT"] = str(free.getsockname()[1])
    slurm = {"NTASKS": "2", "NNODES": "2", "GPUS_ON_NODE": "1", "JOB_ID": "7", "JOB_NODELIST": "n"}
    reader.environment |= {f"SLURM_{name}": value for name, value in slurm.items()}
    (reader.folder / "video.mlir").write_text("""
        dist.mesh @mesh = <["seq" = 1]>
        func.func @main(%text: tensor<5xf32> {dist.layout = #dist.layout<@mesh, [{"seq"}]>})
            -> tensor<f32> {
          %sum = graph.reduce sum %text dims [0] : tensor<5xf32> -> tensor<f32>
          return %sum : tensor<f32>
        }""")
    np.save(reader.folder / "text.npy", np.arange(5, dtype=np.float32))
    with_torchrun, with_mpi = filter(is_for_slurm, blocks)
    reader.follow([blocks[0], with_torchrun, Block("text", "2 ranks\n"), with_mpi])
    assert np.load(reader.folder / "video.npy") == 10


@follows("docs/gpu.md")
@pytest.mark.usefixtures("stand_in")
def test_gpu(reader, blocks):
    # The stand-in would take minutes over the whole loop.
    (reader.folder / "examples/terrain/terrain.mlir").write_text(write_ir(12, 8, "latents"))
    reader.follow(blocks)
    assert imread(reader.folder / "terrain.png").shape[:2] == (12, 8)
    assert_is_terrain(reader.folder / "y.npy", (4, 4))


@follows("docs/embedding.md")
def test_embedding(reader, blocks):
    if not (BIN / "libsuffuse-plugin.so").exists():
        pytest.skip("the tools come without the plugin")
    (reader.folder / "suffuse").mkdir()
    (reader.folder / "suffuse/lib").symlink_to(BIN)
    reader.environment["HOME"] = str(reader.folder)
    find_tools = '"$(command -v llvm-config-22 || command -v llvm-config)" --bindir'
    reader.add_command("mlir-opt-22", f'exec "$({find_tools})/mlir-opt" "$@"')
    reader.follow(blocks)
    assert "dist.halo_exchange" in (reader.folder / "collected.mlir").read_text()


@follows("docs/numerics.md")
def test_numerics(reader, blocks):
    if not (BIN.parent / "test/unit/Emit/EmitMathTest").exists():
        pytest.skip("the tools come without the unit tests")
    reader.follow(blocks)
    assert "[  PASSED  ] 1 test." in reader.printed


@follows("docs/architecture.md")
def test_architecture(reader, blocks):
    reader.follow(blocks)
    assert "dist.halo_exchange" in reader.printed
    assert "dist.reshard" in reader.printed


@follows("examples/terrain/README.md")
def test_terrain(reader, blocks):
    reader.follow(blocks)
    assert_is_terrain(reader.folder / "build/terrain.npy")
    assert (reader.folder / "small.mlir").read_text() == write_ir(256, 512)
