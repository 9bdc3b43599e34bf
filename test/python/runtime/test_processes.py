"""suffuse-run under a real mpirun: the same bytes as threads, and failures that end every rank."""

import functools
import itertools
import json
import os
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from harness.graph import Graph
from harness.launcher import finish, launch, started, succeed, wait_for
from harness.sweeps import slow_case
from harness.targets import CPU
from harness.tools import BIN, ROOT, Program, attempt, invoke
from write_ir import write_ir

RUN = BIN / "suffuse-run"
WEIGHTS = ROOT / "examples" / "terrain" / "terrain.safetensors"
OVER_TCP = ["--mca", "btl", "tcp,self", "--mca", "btl_tcp_if_include", "lo"]


@pytest.fixture(scope="module")
def terrain(tmp_path_factory):
    @functools.cache
    def terrain(ranks, target=CPU, size=(46, 38), entry="sampler"):
        ir = write_ir(*size, entry)
        return Program(tmp_path_factory.getbasetemp(), ir, {"h": ranks}, target)

    return terrain


def compare_with_threads(program, folder, arguments, results=1, environment=None, options=()):
    """Runs a program both ways, and returns the files that the processes wrote."""
    environment = program.target.environment | (environment or {})
    ranks = len(program.report["bytes_sent"])

    def get_arguments(way):
        files = [folder / f"{way}{i}.npy" for i in range(results)]
        outputs = [word for file in files for word in ("-o", file)]
        report = ["--report", folder / f"{way}.json"]
        return files, [program.bundle, "--threads", 1, *arguments, *outputs, *report]

    wanted, words = get_arguments("threads")
    invoke("suffuse-run", *words, environment=environment)
    written, words = get_arguments("processes")
    succeed([[RUN, *words]] * ranks, environment, options)
    for want, got in zip(wanted, written, strict=True):
        assert got.read_bytes() == want.read_bytes(), got
    report = json.loads((folder / "processes.json").read_text())
    assert report["measured"]["bytes_sent"] == report["bytes_sent"]
    assert not list(folder.glob(".suffuse-*"))
    return written


def save_inputs(inputs, folder):
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
    return [word for name in inputs for word in ("--input", f"{name}={folder / name}.npy")]


@pytest.mark.parametrize(("ranks", "options"), [(2, ()), (3, OVER_TCP), slow_case(8, ())])
def test_terrain_has_the_bytes_of_threads(terrain, tmp_path, ranks, options):
    arguments = ["--weights", WEIGHTS, "--seed", 7, "--steps", 4, "--repeat", 2]
    (file,) = compare_with_threads(terrain(ranks), tmp_path, arguments, options=options)
    assert np.load(file).std() > 0.05


@pytest.mark.parametrize("target", ["cuda"], indirect=True)
@pytest.mark.parametrize("gpus", [3, 2])
def test_processes_take_their_local_gpus(terrain, target, tmp_path, gpus):
    if not target.stand_in:
        pytest.skip("this counts the stand-in's calls")
    counters = tmp_path / "counters.json"
    environment = {
        "SUFFUSE_STAND_IN_DEVICES": str(gpus),
        "SUFFUSE_STAND_IN_COUNTERS": str(counters),
    }
    arguments = ["--weights", WEIGHTS, "--steps", 4]
    program = terrain(3, target, (12, 8))
    (file,) = compare_with_threads(program, tmp_path, arguments, environment=environment)
    assert np.load(file).std() > 0.01
    # NCCL refuses ranks that share a GPU, so those go through MPI.
    assert ("ncclSend" in counters.read_text()) == (gpus == 3)


@pytest.mark.parametrize("flags", [[], ["--root-files"]], ids=["own_parts", "root_files"])
def test_every_layout_of_an_input_and_a_result(compile_ir, tmp_path, flags):
    g = Graph(x=2, y=2, ranks=[3, 0, 2, 1])
    layouts = [("x y", ""), ("yx .", ""), (". x", "y"), (". .", "xy"), (". .", "")]
    layouts.append(("x=[0:1,3:5],[1:3] .", ""))
    pairs = itertools.product(layouts, repeat=2)
    results = [g.input((5, 3), dims, root=root).pinned(*wanted) for (dims, root), wanted in pairs]
    results.append(g.input((), "", "i64", root="x").pinned("", "y"))
    # Parts of these files are not where they are in a plain one.
    inputs = g.inputs | {"in0": np.asfortranarray(g.inputs["in0"]).astype(">f8")}
    arguments = [*save_inputs(inputs, tmp_path), *flags]
    files = compare_with_threads(compile_ir(g.ir(*results)), tmp_path, arguments, len(results))
    for result, file in zip(results, files, strict=True):
        np.testing.assert_array_equal(np.load(file), result.data)


@pytest.mark.parametrize("order", "CF")
def test_large_parts_are_read_in_slabs_and_travel_packed(tmp_path, order):
    g = Graph(h=3)
    result = g.input((3, 700, 500), ". h .").pinned(". . h")
    program = Program(tmp_path, g.ir(result))
    inputs = {name: np.asarray(array, order=order) for name, array in g.inputs.items()}
    (file,) = compare_with_threads(program, tmp_path, save_inputs(inputs, tmp_path))
    np.testing.assert_array_equal(np.load(file), result.data)


def test_sends_between_stages_outlast_their_step(compile_ir, tmp_path):
    program = compile_ir("""!field = tensor<2x3000xf32>
      dist.mesh @mesh = <["pp" = 3]>
      dist.pipeline along "pp" placement "round_robin"
      func.func @main(%x: !field) -> !field {
        %times = sampler.timesteps #sampler.edm<> steps 4
        %y = sampler.loop #sampler.edm<>, #sampler.heun<alpha = 1.0> over %times from %x
            predicts x0 : !field {
        ^bb0(%now: !field, %t: tensor<2xf32>):
          %first = dist.stage 0 (%now) : (!field) -> !field
          %a = math.sin %first : !field
          %b = dist.stage 1 (%a) : (!field) -> !field
          %c = math.exp %b : !field
          %d = dist.stage 2 (%c) : (!field) -> !field
          %e = math.tanh %d : !field
          sampler.yield %e : !field
        }
        return %y : !field
      }""")
    assert "send" in {each["kind"] for each in program.report["collectives"]}
    x = np.random.default_rng(0).standard_normal((2, 3000), np.float32)
    compare_with_threads(program, tmp_path, [*save_inputs({"x": x}, tmp_path), "--repeat", 2])


def test_a_picture_and_a_trace_come_from_all_ranks(terrain, tmp_path):
    def get_arguments(way):
        files = ["--png", tmp_path / f"{way}.png", "--trace", tmp_path / f"{way}.json"]
        return [terrain(3).bundle, "--weights", WEIGHTS, "--steps", 2, "--threads", 1, *files]

    invoke("suffuse-run", *get_arguments("threads"))
    succeed([[RUN, *get_arguments("processes")]] * 3)
    assert (tmp_path / "threads.png").read_bytes() == (tmp_path / "processes.png").read_bytes()
    for way in ("threads", "processes"):
        check_trace(tmp_path / f"{way}.json", ranks=3, steps=2)


@pytest.mark.parametrize("target", ["cuda"], indirect=True)
def test_tracing_on_gpus_shows_every_step(terrain, target, tmp_path):
    program = terrain(3, target, (12, 8))
    traced = program.run(weights=WEIGHTS, steps=4, trace=tmp_path / "t.json")
    np.testing.assert_array_equal(traced.output, program.run(weights=WEIGHTS, steps=4).output)
    check_trace(tmp_path / "t.json", ranks=3, steps=4)


def check_trace(path, ranks, steps):
    events = json.loads(path.read_text())["traceEvents"]
    tracks = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    assert list(tracks) == [f"rank {rank}" for rank in range(ranks)]
    for track in tracks.values():
        own = [e for e in events if e["tid"] == track and e["ph"] == "X"]
        spans = [e for e in own if e["cat"] == "step"]
        assert [e["name"] for e in spans] == [f"step {i + 1}" for i in range(steps)]
        for span in spans:
            inside = [e for e in own if span["ts"] <= e["ts"] < span["ts"] + span["dur"]]
            assert {"compute", "start", "wait"} <= {e["cat"] for e in inside}
        assert any("program.mlir:" in e["args"]["location"] for e in own if e["cat"] == "wait")


class Failing:
    """Three processes, in a folder where an earlier result must outlast their failure."""

    def __init__(self, folder):
        self.folder = folder
        self.result = folder / "results" / "y.npy"
        self.result.parent.mkdir()
        self.result.write_text("earlier")

    def command(self, program, *arguments, weights=WEIGHTS):
        return [RUN, program.bundle, "--weights", weights, "-o", self.result, *arguments]

    def check(self, outcome, pattern):
        status, printed = outcome
        assert status != 0
        assert re.search(pattern, printed), printed
        assert list(self.result.parent.iterdir()) == [self.result]
        assert self.result.read_text() == "earlier"

    def signal(self, program, rank, number, options=()):
        """Sends a signal to one rank of a run that would take hours."""
        note = f'echo $$ > {self.folder}/pid$OMPI_COMM_WORLD_RANK; exec "$@"'
        command = ["sh", "-c", note, "sh", *self.command(program, "--steps", 10**6, "--timeout", 5)]
        with started([command] * 3, options=options) as process:
            pids = [int(wait_for((self.folder / f"pid{i}").read_text)) for i in range(3)]
            wait_for(lambda: "memfd:suffuse" in Path(f"/proc/{pids[rank]}/maps").read_text())
            time.sleep(0.5)
            os.kill(pids[rank], number)
            outcome = finish(process)
        wait_for(lambda: not any(map(is_running, pids)))
        return outcome


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.fixture
def failing(tmp_path):
    return Failing(tmp_path)


@pytest.mark.parametrize("rank", [0, slow_case(2)])
def test_a_stopped_rank_is_named(terrain, failing, rank):
    outcome = failing.signal(terrain(3), rank, signal.SIGSTOP)
    failing.check(outcome, rf"error: rank {rank} does not answer: it has been stopped")


def test_a_killed_rank_is_named_by_mpirun(terrain, failing):
    failing.check(failing.signal(terrain(3), 1, signal.SIGKILL), r"rank 1 .*signal 9")


def test_a_killed_rank_is_named_where_the_launcher_lets_the_others_live(terrain, failing):
    _, printed = failing.signal(terrain(3), 1, signal.SIGKILL, ["--enable-recovery"])
    assert printed.count("error: rank 1 does not answer") == 2, printed
    assert failing.result.read_text() == "earlier"


def test_interrupting_one_rank_cancels_all(terrain, failing):
    outcome = failing.signal(terrain(3), 1, signal.SIGINT)
    failing.check(outcome, "error: rank 1: the call was cancelled")


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (["--seed", 8], "the seed is 8 on rank 1, but 0 on ranks 0 and 2"),
        (["--steps", 3], "the number of steps is 3 on rank 1, but 15 on ranks 0 and 2"),
        (["--repeat", 2], "rank 1 came to start a call, but ranks 0 and 2 to write the results"),
        (["--input", "x=x.npy"], "rank 1: unknown input 'x'"),
    ],
)
def test_a_rank_with_other_arguments_is_named(terrain, failing, odd, message):
    commands = [failing.command(terrain(3), *words) for words in ([], odd, [])]
    failing.check(launch(commands), f"error: {message}")


def test_a_rank_with_another_bundle_is_named(terrain, failing):
    programs = [terrain(3, size=(46, 36)), terrain(3), terrain(3)]
    outcome = launch([failing.command(program) for program in programs])
    failing.check(outcome, r"error: the bundle's hash is \w+ on rank 0, but \w+ on ranks 1 and 2")


def test_a_rank_with_other_weights_is_named(terrain, failing, tmp_path):
    weights = load_file(WEIGHTS)
    max(weights.values(), key=torch.numel).view(-1)[-1] += 1
    save_file(weights, tmp_path / "other")
    files = [WEIGHTS, WEIGHTS, tmp_path / "other"]
    outcome = launch([failing.command(terrain(3), weights=file) for file in files])
    failing.check(outcome, r"error: the hash of weight '.+' is \w+ on rank 2, but")


@pytest.mark.parametrize("dims", [". .", "x ."])
def test_a_rank_with_another_replicated_input_is_named(failing, tmp_path, dims):
    g = Graph(x=2, y=2)
    program = Program(tmp_path, g.ir(g.input((2, 5000), dims).pinned("x y")))
    (tmp_path / "odd").mkdir()
    usual = save_inputs(g.inputs, tmp_path)
    g.inputs["in0"][-1, -1] += 1
    inputs = [usual] * 3 + [save_inputs(g.inputs, tmp_path / "odd")]
    outcome = launch([failing.command(program, *each) for each in inputs])
    failing.check(outcome, r"error: the hash of .*input 'in0'.* on rank 3")


@pytest.mark.parametrize("fault", ["shape", "pipe"])
def test_a_rank_with_a_bad_input_is_named(terrain, failing, tmp_path, fault):
    good, bad = tmp_path / "good.npy", tmp_path / "bad.npy"
    np.save(good, np.zeros((1, 1, 46, 38), np.float32))
    if fault == "shape":
        np.save(bad, np.zeros((46, 38), np.float32))
        message = r"rank 2: .*bad.npy: input 'x': expected f32\[1, 1, 46, 38\]"
    else:
        os.mkfifo(bad)
        message = "rank 2 did not come within 5 s to load weights"
    arguments = [*save_inputs({"t": np.ones(1, np.float32)}, tmp_path), "--timeout", 5, "--input"]
    program = terrain(3, entry="denoiser")
    commands = [failing.command(program, *arguments, f"x={file}") for file in (good, good, bad)]
    failing.check(launch(commands), f"error: {message}")


def test_a_rank_that_fails_in_the_middle_of_a_call_ends_the_others(failing, tmp_path):
    g = Graph(h=3)
    x = g.input(torch.tensor([1.0, 2.0, -3.0]), "h")
    logarithm = g.emit(f"math.log {x} : RESULT", "f32", x.data.log())
    program = Program(tmp_path, g.ir(logarithm.pinned(".")))
    command = failing.command(program, *save_inputs(g.inputs, tmp_path), "--check-finite")
    failing.check(launch([command] * 3), "error: rank 2 made a NaN in kernel")


@pytest.mark.parametrize("target", ["cuda"], indirect=True)
@pytest.mark.parametrize("call", ["ncclCommInitRankConfig:1", "cuLaunchKernel:60"])
def test_a_rank_whose_gpu_fails_is_named(terrain, target, failing, call):
    if not target.stand_in:
        pytest.skip("this plants a failure in the stand-in")
    planted = {"SUFFUSE_STAND_IN_DEVICES": "3", "SUFFUSE_STAND_IN_FAIL": f"{call}@1"}
    command = failing.command(terrain(3, target, (12, 8)))
    outcome = launch([command] * 3, target.environment | planted)
    failing.check(outcome, rf"error: rank 1: {call.partition(':')[0]} .*failed on rank 1 \(GPU 1\)")


def test_a_rank_that_cannot_write_its_part_is_named(failing, tmp_path):
    g = Graph(h=3)
    program = Program(tmp_path, g.ir(g.input((3, 10**6), "h .").pinned("h .")))
    command = failing.command(program, *save_inputs(g.inputs, tmp_path))
    # A limit on the size of files stands for a disk that is full.
    limited = ["sh", "-c", 'ulimit -f 4096; exec "$@"', "sh", *command]
    outcome = launch([command, command, limited], {"PMIX_MCA_gds": "hash"}, OVER_TCP)
    failing.check(outcome, "error: rank 2: cannot write '.*y.npy': File too large")


def test_the_processes_must_be_as_many_as_the_ranks(terrain, failing):
    status, printed = outcome = launch([failing.command(terrain(3))] * 2)
    failing.check(outcome, "error: the bundle has 3 ranks, but 2 processes were started")
    assert (status, printed.count("error:")) == (1, 1)


def test_starting_mpi_has_a_deadline(terrain, failing):
    outcome = launch([failing.command(terrain(2), "--timeout", 1), ["sleep", 1000]])
    failing.check(outcome, "error: rank 0 waited 1 s for MPI to start on all 2 processes")


def test_mpi_is_needed_only_under_a_launcher(terrain, tmp_path):
    arguments = [terrain(2).bundle, "--weights", WEIGHTS, "--steps", 1]
    without_mpi = {"SUFFUSE_MPI_LIBRARY_DIR": str(tmp_path)}
    under_slurm = without_mpi | {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}
    invoke("suffuse-run", *arguments, environment=without_mpi)
    invoke("suffuse-run", *arguments, environment=under_slurm | {"SUFFUSE_MPI": "0"})
    process = attempt("suffuse-run", *arguments, environment=under_slurm)
    assert process.returncode == 1
    assert "needs Open MPI, which cannot be loaded" in process.stderr
