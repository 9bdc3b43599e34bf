"""Writes a folder that checks and times the CUDA back end on another machine."""

import argparse
import hashlib
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TERRAIN = ROOT / "examples" / "terrain"
sys.path += [str(ROOT / "test" / "python"), str(TERRAIN), str(ROOT / "bench")]

from operations import OPERATIONS  # noqa: E402

from conftest import TOLERANCES  # noqa: E402
from harness.graph import Graph, layout, tensor_type  # noqa: E402
from harness.tools import BIN, Program, invoke  # noqa: E402
from workloads import NormChain  # noqa: E402
from write_ir import write_ir  # noqa: E402

RANKS = (1, 2, 3)
SEED = 2**40 + 7
MAX_BYTES = 50_000_000
GLIBC = re.compile(r"(ld-linux.*|lib(c|dl|m|mvec|pthread|rt))\.so")
# For each benchmark: the shape of its large tensors, and one that suits the stand-in.
SHAPES = {
    "norm_chain": ((1, 8190, 1536), (1, 7, 1536)),
    "flow_step": ((4, 16, 21, 60, 104), (4, 2, 3, 7, 12)),
    "denoiser": ((1, 1, 720, 1440), (1, 1, 14, 10)),
}


class Pack:
    def __init__(self, folder, scratch, is_small):
        self.folder, self.scratch, self.is_small = folder, scratch, is_small
        self.architectures = [80] if is_small else [80, 90, 100]

    def add_case(self, name, ir, **contents):
        """Compiles `ir` for each mesh and architecture, and stores `contents` beside it."""
        folder = self.folder / "cases" / name
        folder.mkdir(parents=True)
        source = self.scratch / f"{name}.mlir"
        source.write_text(ir)
        for ranks in RANKS:
            for architecture in self.architectures:
                options = ["--mesh", f"h={ranks}", "--target", f"cuda:sm_{architecture}"]
                bundle = folder / f"{ranks}-sm_{architecture}.sfb"
                invoke("suffuse-compile", source, "-o", bundle, *options)
        if weights := contents.get("weights"):
            save_file(weights, folder / "weights.safetensors")
        torch.save(contents, folder / "case.pt")

    def run_on_cpu(self, ir, **options):
        return Program(self.scratch, ir, {"h": 1}).run(seed=SEED, **options).output

    def add_operations(self):
        for build in OPERATIONS:
            for dtype in ("f32",) if self.is_small else ("f32", "bf16", "f16"):
                graph = Graph(h=1)
                results = build(graph, dtype)
                # A .npy file cannot hold bf16. The references stay unrounded.
                stored = [graph.cast(r, "f32") if dtype == "bf16" else r for r in results]
                self.add_case(
                    f"{build.__name__}_{dtype}",
                    graph.ir(*stored),
                    inputs={name: torch.from_numpy(x) for name, x in graph.inputs.items()},
                    weights=graph.weights,
                    expected=[result.data for result in results],
                    tolerance=TOLERANCES[dtype],
                )

    def add_sampler(self):
        ir = write_ir(*((14, 10) if self.is_small else (46, 38)), "sampler")
        weights, steps = load_file(TERRAIN / "terrain.safetensors"), 4 if self.is_small else 15
        expected = [torch.from_numpy(self.run_on_cpu(ir, weights=weights, steps=steps))]
        self.add_case(
            "terrain", ir, weights=weights, steps=steps, expected=expected, tolerance=1e-4
        )

    def add_noise(self):
        """The very draw that flow_step makes."""
        video = tensor_type(SHAPES["flow_step"][self.is_small])
        ir = f"""
            dist.mesh @mesh = <["h" = 1]>
            func.func @main() -> {video} {{
              %noise = sampler.noise normal : {video}
              %split = dist.constrain %noise : {video} to {layout(". . . h .")}
              return %split : {video}
            }}"""
        self.add_case("noise", ir, sha256=hashlib.sha256(self.run_on_cpu(ir).data).hexdigest())

    def add_benchmarks(self):
        torch.manual_seed(0)
        weights = {
            "norm_chain": NormChain(SHAPES["norm_chain"][0][-1]).state_dict(),
            "flow_step": {},
            "denoiser": load_file(TERRAIN / "terrain.safetensors"),
        }
        for name, shapes in SHAPES.items():
            shape = shapes[self.is_small]
            if name == "denoiser":
                ir = write_ir(*shape[2:], "denoiser")
            else:
                ir = (ROOT / "bench" / f"{name}.mlir").read_text()
                assert tensor_type(shapes[0]) in ir, f"bench/{name}.mlir has another shape"
                ir = ir.replace(tensor_type(shapes[0]), tensor_type(shape))
            self.add_case(name, ir, shape=shape, weights=weights[name], tolerance=1e-4)

    def add_runtime(self):
        """Compressed, since oneDNN alone takes 40 MB."""
        tool = BIN / "suffuse-run"
        listing = subprocess.check_output(["ldd", tool], text=True)
        with tarfile.open(self.folder / "runtime.tar.gz", "w:gz", compresslevel=1) as archive:
            archive.add(tool.resolve(), tool.name)
            for name, path in re.findall(r"(\S+) => (/.*) \(", listing):
                if not GLIBC.match(Path(name).name):
                    archive.add(Path(path).resolve(), name)

    def add_scripts(self):
        shutil.copy(HERE / "run.py", self.folder / "run")
        for file in (
            ROOT / "bench" / "workloads.py",
            TERRAIN / "model.py",
            TERRAIN / "settings.py",
        ):
            shutil.copy(file, self.folder)


def clear(folder):
    """Makes an empty folder, and deletes nothing but an earlier pack."""
    if (folder / "pack.json").exists():
        shutil.rmtree(folder)
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        sys.exit(f"error: {folder} exists, and is neither empty nor a pack")
    folder.mkdir(parents=True, exist_ok=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--small", action="store_true", help="sizes that suit the stand-in")
    arguments = parser.parse_args()
    folder = arguments.folder
    clear(folder)
    with tempfile.TemporaryDirectory() as scratch:
        pack = Pack(folder, Path(scratch), arguments.small)
        settings = {"ranks": RANKS, "architectures": pack.architectures, "seed": SEED}
        (folder / "pack.json").write_text(json.dumps(settings))
        (folder / ".gitignore").write_text("*\n")
        pack.add_operations()
        pack.add_sampler()
        pack.add_noise()
        pack.add_benchmarks()
        pack.add_runtime()
        # Last, so that an unfinished pack cannot be run.
        pack.add_scripts()
    size = sum(file.stat().st_size for file in folder.rglob("*"))
    if size >= MAX_BYTES:
        sys.exit(f"error: the pack takes {size} bytes, and should take fewer than {MAX_BYTES}")
    print(f"{folder}: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
