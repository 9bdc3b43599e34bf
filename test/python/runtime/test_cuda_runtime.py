"""What the CUDA runtime does with devices, graphs and failures, as the stand-in sees it."""

import dataclasses
import functools
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from harness.compare import assert_near
from harness.graph import Graph
from harness.targets import CPU, choose_cuda
from harness.tools import BIN, ROOT, Program, attempt
from write_ir import write_ir

WEIGHTS = ROOT / "examples" / "terrain" / "terrain.safetensors"
STEPS = 5


@pytest.fixture(scope="module")
def stand_in():
    target = choose_cuda(BIN, "")
    if not target.stand_in:
        pytest.skip("these tests need the stand-in's counters and planted failures")
    return dataclasses.replace(target, devices=3)


@pytest.fixture(scope="module")
def sampler(tmp_path_factory, stand_in):
    """The terrain sampler on a tiny field: kernels, both libraries, exchanges and a branch."""

    @functools.cache
    def sampler(ranks, target=stand_in):
        return Program(tmp_path_factory.getbasetemp(), write_ir(12, 6), {"h": ranks}, target)

    return sampler


@pytest.fixture
def refuse(stand_in, tmp_path):
    """Runs a sampler that must fail, without a fault of the stand-in, and returns the message."""

    def refuse(program, *options, libraries=stand_in.stand_in, **settings):
        environment = stand_in.environment | {"SUFFUSE_CUDA_LIBRARY_DIR": str(libraries)}
        environment |= {f"SUFFUSE_STAND_IN_{k.upper()}": str(v) for k, v in settings.items()}
        arguments = [program.bundle, "--weights", WEIGHTS, "--steps", STEPS, *options]
        result = tmp_path / "result.npy"
        process = attempt("suffuse-run", *arguments, "-o", result, environment=environment)
        assert process.returncode == 1, process.stderr
        assert not result.exists()
        (line,) = process.stderr.splitlines()
        return line

    return refuse


def sample(program, **options):
    return program.run(weights=WEIGHTS, steps=STEPS, **options)


@pytest.mark.parametrize("ranks", [1, 3])
def test_each_kind_of_step_runs_directly_once_and_is_a_graph_from_then_on(sampler, ranks):
    once, thrice = sample(sampler(ranks)), sample(sampler(ranks), repeat=3)
    # Heun's last step takes another branch than the others.
    assert once.counters["graph_launches"] == ranks * (STEPS - 2)
    assert thrice.counters["graph_launches"] == ranks * (3 * STEPS - 2)
    assert thrice.output.tobytes() == once.output.tobytes()
    assert_near(once.output, sample(sampler(1, CPU)).output, 1e-4)


def test_ranks_use_nccl_only_if_each_has_its_own_gpu(sampler):
    apart = sample(sampler(3), devices="2,0,1")
    assert apart.counters["library_calls"]["ncclSend"] > 0
    for devices in ("1", "0,2", "1,1,0"):
        shared = sample(sampler(3), devices=devices)
        assert "ncclSend" not in shared.counters["library_calls"]
        assert shared.counters["graph_launches"] == 0
        assert shared.output.tobytes() == apart.output.tobytes()


@pytest.mark.parametrize("devices", ["0,1,2", "0"])
def test_strided_pieces_take_a_launch_each_and_not_one_for_each_row(tmp_path, stand_in, devices):
    graph = Graph(h=3)
    moved = graph.constrain(graph.input((40, 30, 21), ". h ."), ". . h")
    run = Program(tmp_path, graph.ir(moved), None, stand_in).run(graph.inputs, devices=devices)
    np.testing.assert_array_equal(run.output, moved.data.numpy())
    kernels = run.counters["kernels"]
    launches = sum(kernels[name]["launches"] for name in kernels if name.startswith("suffuse_copy"))
    # There are nine pieces, and each may be packed and unpacked.
    assert 0 < launches <= 2 * 9


def test_the_stand_in_gives_no_device_time(sampler):
    assert sample(sampler(1), repeat=2).report["measured"]["device_seconds"] == [None, None]
    measured = sample(sampler(1, CPU)).report["measured"]
    assert measured["device_seconds"] <= measured["seconds"]


@pytest.mark.parametrize(
    ("failure", "subject"),
    [
        ("cuMemAlloc:3", r" for \d+ bytes"),
        ("cuMemAllocHost", r" for \d+ bytes"),
        ("cuModuleLoadDataEx", ""),
        ("cuMemcpyHtoDAsync:9", r" for \d+ bytes"),
        ("cuLaunchKernel:40", r" for (kernel '.*' on \d+ blocks of \d+ threads|\d+ bytes)"),
        ("cuEventQuery:2", " for earlier work"),
        ("cuStreamBeginCapture", ""),
        ("cuStreamEndCapture", ""),
        ("cuGraphInstantiateWithFlags", ""),
        ("cuGraphLaunch:2", ""),
        ("cublasLtMatmul:2", r" for f32 \[[\d, ]+\] x \[[\d, ]+\]"),
        ("cudnnCreate", ""),
        ("cudnnConvolutionForward:3", r" for f32 \[[\d, ]+\] with a filter of \[[\d, ]+\]"),
        # A step has fewer than 30 convolutions, so this one is being captured.
        ("cudnnConvolutionForward:33", r" for f32 \[[\d, ]+\] with a filter of \[[\d, ]+\]"),
        ("ncclSend:5", r" for \d+ bytes with rank [02]"),
        ("ncclRecv:120", r" for \d+ bytes with rank [02]"),
        ("ncclGroupEnd:4", r" for \w+ #\d+, which sends \d+ bytes,"),
    ],
)
def test_a_failed_call_on_one_rank_ends_all_three(sampler, refuse, failure, subject):
    message = refuse(sampler(3), fail=f"{failure}@1")
    function = failure.partition(":")[0]
    assert re.match(rf"error: {function}{subject} failed on rank 1 \(GPU 1\): \w", message)


@pytest.mark.parametrize("failure", ["ncclCommInitAll", "ncclGroupEnd"])
def test_a_failure_to_connect_names_the_gpus(sampler, refuse, failure):
    assert f"{failure} for GPUs 0, 1, 2 failed" in refuse(sampler(3), fail=failure)


def test_a_failed_call_ends_ranks_that_share_gpus(sampler, refuse):
    message = refuse(sampler(3), devices=2, fail="cuMemcpy2DAsync:7@1")
    assert re.match(r"error: cuMemcpy2DAsync for \d+ bytes failed on rank 1 \(GPU 1\)", message)


def test_a_failure_to_fetch_a_result_names_its_rank(tmp_path, stand_in):
    graph = Graph(h=3)
    rows = graph.constrain(graph.iota((3, 100), [1, 1], "i32"), "h .")
    program = Program(tmp_path, graph.ir(rows), None, stand_in)
    environment = stand_in.environment | {"SUFFUSE_STAND_IN_FAIL": "cuMemcpyDtoHAsync@1"}
    result = tmp_path / "result.npy"
    process = attempt("suffuse-run", program.bundle, "-o", result, environment=environment)
    assert process.returncode == 1
    assert "cuMemcpyDtoHAsync for 400 bytes failed on rank 1 (GPU 1)" in process.stderr
    assert not result.exists()


def test_too_little_memory_on_one_rank_names_the_sizes(tmp_path, stand_in):
    graph = Graph(h=3)
    whole = graph.constrain(graph.iota((3, 1_000_000), [1, 1], "i32"), "h .")
    program = Program(tmp_path, graph.ir(graph.constrain(whole, ". .", root="h")), None, stand_in)
    environment = stand_in.environment | {"SUFFUSE_STAND_IN_MEMORY": "11000000"}
    process = attempt("suffuse-run", program.bundle, "--devices", "2,1,0", environment=environment)
    assert process.returncode == 1
    assert re.fullmatch(
        r"error: cuMemAlloc for 12000000 bytes failed on rank 0 \(GPU 2\): out of memory .*; "
        r"\d+ of the GPU's 11000000 bytes are free\n",
        process.stderr,
    )


def test_a_missing_driver_or_gpu_is_named(sampler, refuse, tmp_path):
    program = sampler(1)
    assert "needs the NVIDIA driver, which cannot be loaded" in refuse(program, libraries=tmp_path)
    assert "needs a GPU, and the NVIDIA driver finds none" in refuse(program, devices=0)
    assert "driver does not start" in refuse(program, fail="cuInit")
    assert re.search(r"for sm_90, but GPU 0 \(.+\) is the older sm_86", refuse(program, arch=86))


def test_a_library_is_loaded_only_by_a_bundle_that_needs_it(sampler, refuse, stand_in, tmp_path):
    def link(*names):
        for name in names:
            (tmp_path / name).symlink_to(stand_in.stand_in / name)

    link("libSuffuseStandInCore.so", "libcuda.so.1", "libcublasLt.so.13")
    assert "needs cuDNN, which cannot be loaded" in refuse(sampler(1), libraries=tmp_path)
    link("libcudnn.so.9")
    assert "needs NCCL, which cannot be loaded" in refuse(sampler(3), libraries=tmp_path)
    sample(sampler(1, dataclasses.replace(stand_in, stand_in=tmp_path)))


def test_bad_choices_of_devices_are_refused(sampler, refuse):
    assert "there is no GPU 3: the driver finds 3" in refuse(sampler(1), "--devices", "0,3")
    assert "--devices takes a whole number" in refuse(sampler(1), "--devices", "0,,1")
    assert "the bundle is for the CPU" in refuse(sampler(1, CPU), "--devices", "0")


def test_the_pack_checks_every_result_and_times_nothing_on_the_stand_in(stand_in, tmp_path):
    written, pack = tmp_path / "written", tmp_path / "moved"
    script = ROOT / "test" / "gpu-check-pack" / "write.py"
    subprocess.run([sys.executable, script, "--small", written], check=True)
    written.rename(pack)

    def run():
        command, environment = [sys.executable, pack / "run"], os.environ | stand_in.environment
        return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)

    process = run()
    assert process.returncode == 0, process.stdout + process.stderr
    for name in ("noise", "terrain", "norm_chain", "flow_step", "denoiser"):
        assert f"ok      {name}, 3 rank(s)" in process.stdout
    assert "Timed nothing" in process.stdout
    assert " ms" not in process.stdout

    for name in ("terrain", "convolutions_f32"):  # which only take time
        shutil.rmtree(pack / "cases" / name)
    file = pack / "cases" / "matmuls_f32" / "case.pt"
    case = torch.load(file)
    case["expected"][1][0, 0] += 0.01
    torch.save(case, file)
    process = run()
    assert "FAILED  matmuls_f32, 1 rank(s): result 1 is off" in process.stdout
    assert process.stderr.endswith("error: these cases failed: matmuls_f32\n")
    assert process.returncode == 1
