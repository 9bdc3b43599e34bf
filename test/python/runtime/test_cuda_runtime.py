"""What the CUDA runtime does with devices, graphs and failures, as the stand-in sees it."""

import dataclasses
import re

import numpy as np
import pytest

from harness.graph import Graph
from harness.targets import CPU, read_ptx
from harness.tools import ROOT, Program, attempt, invoke

WEIGHTS = ROOT / "examples" / "terrain" / "terrain.safetensors"
STEPS = 5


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


def test_ranks_use_nccl_only_if_each_has_its_own_gpu(sampler):
    apart = sample(sampler(3), devices="2,0,1")
    assert apart.counters["library_calls"]["ncclSend"] > 0
    for devices in ("1", "0,2", "1,1,0"):
        shared = sample(sampler(3), devices=devices)
        assert "ncclSend" not in shared.counters["library_calls"]
        assert shared.counters["graph_launches"] == 0
        assert shared.output.tobytes() == apart.output.tobytes()


@pytest.mark.parametrize(("devices", "most"), [("0,1,2", 2 * 3), ("0", 9)])
def test_strided_pieces_take_few_launches(tmp_path, stand_in, devices, most):
    graph = Graph(h=3)
    moved = graph.constrain(graph.input((40, 30, 21), ". h ."), ". . h")
    run = Program(tmp_path, graph.ir(moved), None, stand_in).run(graph.inputs, devices=devices)
    np.testing.assert_array_equal(run.output, moved.data.numpy())
    kernels = run.counters["kernels"]
    launches = sum(kernels[name]["launches"] for name in kernels if name.startswith("suffuse_copy"))
    # For NCCL each rank packs once and unpacks once. On one GPU, each of nine pieces is a copy.
    assert 0 < launches <= most


@pytest.mark.parametrize(
    ("shape", "dims", "is_even"),
    [((6, 5), "h .", True), ((5, 6), ". h", True), ((7, 5), "h .", False)],
)
def test_an_even_gather_is_nccls_own(tmp_path, stand_in, shape, dims, is_even):
    graph = Graph(h=3)
    whole = graph.constrain(graph.tanh(graph.input(shape, dims)), ". .")
    result = graph.constrain(graph.matmul(graph.input((3, shape[0]), "h ."), whole), "h .")
    run = Program(tmp_path, graph.ir(result), None, stand_in).run(graph.inputs)
    np.testing.assert_allclose(run.output, result.data.numpy(), atol=1e-5)
    assert run.counters["library_calls"].get("ncclAllGather", 0) == 3 * is_even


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
        ("cublasLtMatmul:2", r" for a matmul of f32 \[[\d, ]+\] x \[[\d, ]+\]"),
        ("cudnnCreate", ""),
        ("ncclCommInitRankConfig", ""),
        (
            "cudnnBackendExecute:3",
            r" for a convolution of f32 \[[\d, ]+\] with a filter of \[[\d, ]+\]",
        ),
        # A step has fewer than 30 convolutions, so this one is being captured.
        (
            "cudnnBackendExecute:33",
            r" for a convolution of f32 \[[\d, ]+\] with a filter of \[[\d, ]+\]",
        ),
        ("ncclSend:5", r" for \d+ bytes with rank [02]"),
        ("ncclRecv:30", r" for \d+ bytes with rank [02]"),
        ("ncclGroupEnd:4", r" for \w+ #\d+, which sends \d+ bytes,"),
    ],
)
def test_a_failed_call_on_one_rank_ends_all_three(sampler, refuse, failure, subject):
    message = refuse(sampler(3), fail=f"{failure}@1")
    function = failure.partition(":")[0]
    assert re.match(rf"error: {function}{subject} failed on rank 1 \(GPU 1\): \w", message)


@pytest.mark.parametrize("failure", ["ncclGetUniqueId", "ncclGroupEnd"])
def test_a_failure_to_connect_names_the_gpus(sampler, refuse, failure):
    assert f"{failure} for GPUs 0, 1, 2 failed" in refuse(sampler(3), fail=failure)


def test_a_failed_call_ends_ranks_that_share_gpus(sampler, refuse):
    message = refuse(sampler(3), devices=2, fail="cuMemcpyPeerAsync:7@1")
    assert re.match(r"error: cuMemcpyPeerAsync for \d+ bytes failed on rank 1 \(GPU 1\)", message)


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


def test_the_libraries_of_wheels_are_found_by_the_path(sampler, stand_in, tmp_path):
    """The loader's own cuBLASLt comes first, so the test hides it behind a file that is none."""
    wheel, hiding = tmp_path / "lib/python3.12/site-packages/nvidia/cu13/lib", tmp_path / "hiding"
    for folder in (wheel, hiding):
        folder.mkdir(parents=True)
    for file in stand_in.stand_in.glob("lib*"):
        (wheel / file.name).symlink_to(file)
        if not file.name.startswith("libSuffuse"):
            (hiding / file.name).touch()
    (hiding / "libcublasLt.so.12").touch()
    environment = {"SUFFUSE_CUDA_LIBRARY_DIR": "", "LD_LIBRARY_PATH": str(hiding)}
    run = sample(sampler(3), environment=environment | {"PATH": str(tmp_path / "bin")})
    assert run.output.tobytes() == sample(sampler(3)).output.tobytes()


@pytest.mark.parametrize(
    ("devices", "installed", "chosen"), [(1, 90, 90), (2, 89, 89), (1, 103, 100), (0, 90, 80)]
)
def test_a_plain_target_is_the_gpu_that_is_there(tmp_path, stand_in, devices, installed, chosen):
    graph, source, bundle = Graph(h=1), tmp_path / "a.mlir", tmp_path / "a.sfb"
    source.write_text(graph.ir(graph.tanh(graph.input((3,)))))
    settings = {"SUFFUSE_STAND_IN_DEVICES": str(devices), "SUFFUSE_STAND_IN_ARCH": str(installed)}
    arguments = [source, "--target", "cuda", "-o", bundle]
    invoke("suffuse-compile", *arguments, environment=stand_in.environment | settings)
    assert f".target sm_{chosen}\n" in read_ptx(bundle)


def test_a_refused_cubin_is_reported(tmp_path, stand_in):
    graph = Graph(h=1)
    program = Program(tmp_path, graph.ir(graph.iota((3,), [1])), None, stand_in)
    invoke("suffuse-compile", *program.arguments, "--target", stand_in.name, "-o", program.bundle)
    (kernels,) = program.run().report["measured"]["choices"]
    assert "the driver refused the cubin" in kernels["problem"]
