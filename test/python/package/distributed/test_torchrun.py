"""Python under a real torchrun, and in a process group without a launcher."""

import json
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import ending
import numpy as np
import pytest
import torch
import xarray
from test_job import compile_cases

import suffuse
from harness.launcher import PATIENCE, find_environment, finish, torchrun, wait_for
from harness.sweeps import slow_case
from harness.targets import ON_HARDWARE, choose_cuda, has_toolkit
from harness.tools import BIN, ROOT

HERE = Path(__file__).parent
WITHOUT_GROUP = ["cases", "training", "pooled_checkpoint", "failures", "shard_gradients"]
WITH_GROUP = ["start_group", "data_parallel_on_the_same_processes", "end_group"]


def succeed(count, *command, environment=None):
    with torchrun(count, *command, environment=environment) as process:
        # One launch has many checks, and shares two cores with another test's.
        status, printed = finish(process, 3 * PATIENCE)
    assert status == 0, printed
    assert "terminate called" not in printed


@pytest.fixture
def stand_in():
    """The variables for four pretend GPUs. Without a stand-in, the other checks still run."""
    if ON_HARDWARE or not has_toolkit():
        return {}
    return choose_cuda(BIN, "").environment | {"SUFFUSE_STAND_IN_DEVICES": "4"}


def save_cases(folder, a, b):
    program, inputs = compile_cases(a, b)
    program.save(folder / "cases.sfb")
    torch.save((inputs, program(inputs)), folder / "cases.pt")


@pytest.mark.parametrize(("a", "b"), [slow_case(2, 1), (1, 3), slow_case(2, 2)])
def test_the_same_script_runs_under_torchrun(tmp_path, stand_in, a, b):
    save_cases(tmp_path, a, b)
    checks = [*WITHOUT_GROUP, *["gpus_of_the_tensors"] * bool(stand_in), *WITH_GROUP]
    succeed(a * b, HERE / "on_all_processes.py", tmp_path, *checks, environment=stand_in)


@pytest.mark.slow  # The tutorial's test runs one on two processes.
@pytest.mark.parametrize("count", [2, 3, 4])
def test_a_pipeline_gives_the_picture_of_one_process(tmp_path, count):
    succeed(count, HERE / "on_all_processes.py", tmp_path, "pipeline")


def test_dtensors_sub_meshes_and_fsdp(tmp_path, stand_in):
    checks = ["nested_cuts", "parallelized_dtensors", "sub_meshes"]
    checks += ["fsdp", "sharded_weights", "dtensor_weights"]
    checks += ["local_gpus"] * bool(stand_in)
    succeed(4, HERE / "on_a_grid.py", tmp_path, *checks, environment=stand_in)


@pytest.mark.slow
def test_more_ways_to_use_meshes_and_fsdp(tmp_path):
    checks = ["odd_results", "other_meshes", "ddp", "fsdp_frees_weights"]
    checks += ["fsdp_the_other_way", "fsdp_with_checkpoints_and_dtensors"]
    checks += ["fsdp_under_torch_compile", "fsdp_on_a_unet"]
    succeed(4, HERE / "on_a_grid.py", tmp_path, *checks)


@pytest.fixture
def folder(tmp_path):
    ending.make_sampler().program.save(tmp_path / "sampler.sfb")
    return tmp_path


def assert_told(folder, ranks, message, seconds):
    for rank in ranks:
        told, waited = json.loads((folder / f"{rank}.json").read_text())
        assert told.startswith(message)
        assert waited < seconds


@pytest.mark.parametrize("how", [slow_case("killed"), "stopped"])
def test_a_lost_process_ends_the_others_by_name(folder, how):
    with torchrun(3, HERE / "ending.py", folder, how) as process:
        if how == "stopped":
            # torchrun would give it half a minute.
            victim = int(wait_for((folder / "victim").read_text))
            try:
                wait_for(lambda: all((folder / f"{r}.json").read_text() for r in (0, 1)))
            finally:
                os.kill(victim, signal.SIGKILL)
        status, printed = finish(process)
    assert status != 0
    assert "terminate called" not in printed
    # A stopped one has two seconds to finish a message under way, and two for the roll call.
    seconds = ending.TIMEOUT + 2 + 2 + 2 if how == "stopped" else ending.TIMEOUT
    assert_told(folder, [0, 1], "rank 2 does not answer", seconds)


def test_a_process_group_needs_no_launcher(folder):
    command = [sys.executable, HERE / "ending.py", folder, "forked"]
    subprocess.run(command, env=find_environment(), check=True, timeout=PATIENCE)
    statuses = {x.parent.name: json.loads(x.read_text()) for x in folder.glob("*/statuses.json")}
    assert statuses == {
        "first_is_killed": [-signal.SIGKILL, 1, 1],
        "one_raises": [1, 1, 1],
        "one_never_comes": [1, 1, 0],
        "as_under_ray": [0, 0, 0],
    }
    assert_told(folder / "first_is_killed", [1, 2], "rank 0 does not answer", ending.TIMEOUT)
    assert_told(folder / "one_raises", [0, 2], "rank 1 has exited: ValueError: no more data", 3)
    assert_told(folder / "one_never_comes", [0, 1], "rank 2 did not come within 1 s", 3)


TORCH = {"RANK": "1", "WORLD_SIZE": "3", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}
TORCHRUN = TORCH | {"TORCHELASTIC_RUN_ID": "none"}
SRUN = {"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "4"}


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        (TORCH, (1, 3)),
        (TORCHRUN | SRUN, (1, 3)),
        (TORCHRUN | SRUN | {"RANK": "0", "WORLD_SIZE": "1"}, (0, 1)),
        (TORCH | SRUN, (3, 4)),
        (TORCHRUN | {"SUFFUSE_MPI": "0"}, (0, 1)),
        ({"RANK": "1", "WORLD_SIZE": "3"}, (0, 1)),
    ],
)
def test_the_innermost_launcher_counts(monkeypatch, variables, place):
    """Asking connects to nothing."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (suffuse.job.rank(), suffuse.job.size()) == place


@pytest.mark.slow
def test_each_process_writes_its_part_of_an_ensemble(tmp_path):
    examples, store = ROOT / "examples/sampling", tmp_path / "ensemble.zarr"
    options = ["--members", "5", "--grid", "13", "8", "--steps", "3"]
    succeed(4, examples / "ensemble_to_zarr.py", store, *options)
    field = xarray.open_zarr(store, chunks=None).field
    assert field.dims == ("member", "variable", "latitude", "longitude")
    assert field.sel(variable="wind_east", latitude=90).shape == (5, 8)
    # The ranks have rows 0 to 6 and 7 to 12.
    assert field.encoding["chunks"] == (1, 3, 7, 8)
    want = runpy.run_path(str(examples / "ensemble.py"))["main"]([*options, "--mesh", "1", "1"])
    np.testing.assert_allclose(field.values, want, rtol=0, atol=1e-5 * want.abs().max().item())
