"""Python under a real mpirun, and the sharding cases with a process for each rank."""

import json
import sys

import numpy as np
import pytest
import torch
import under_mpirun
from cases import CASES
from torch import nn

import suffuse
from harness.launcher import launch, succeed
from harness.sweeps import quick_on_cpu_only, slow_case
from harness.tools import BIN


def script(*arguments, count=2):
    return [[sys.executable, under_mpirun.__file__, *arguments]] * count


def test_the_same_script_runs_under_the_launcher(tmp_path, target):
    _, inputs, program = under_mpirun.make(target)
    torch.save(program(*inputs, seed=5), tmp_path / "want.pt")
    succeed(script("one_script", tmp_path, target))


def test_a_parallelized_module_takes_all_processes(tmp_path):
    succeed(script("parallelized", tmp_path))


def test_processes_train_together(tmp_path):
    succeed(script("training", tmp_path))


def test_all_ranks_have_one_seed_and_each_thread_its_own_result(tmp_path):
    succeed(script("seeds_and_threads", tmp_path))


@quick_on_cpu_only
def test_processes_roll_out_and_release_together(tmp_path, target):
    want = under_mpirun.make_rollouts(target)(
        generator=under_mpirun.make_generators(0), window=(1, 3)
    )
    torch.save(want.latents, tmp_path / "want.pt")
    succeed(script("rollouts", tmp_path, target))


@quick_on_cpu_only
def test_three_processes_carry_state_and_take_the_same_branches(tmp_path, target):
    succeed(script("drifting", tmp_path, target, count=3))


def test_a_refused_update_reads_no_file_again(tmp_path):
    succeed(script("refused_update", tmp_path))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("one_raises", "JobError: rank 1: ValueError: no more data"),
        slow_case("one_stops_before_exit", "rank 0 gives up: rank 1 does not answer"),
    ],
)
def test_one_process_ends_all_beside_mpi4py(tmp_path, function, message):
    under_mpirun.make()[2].save(tmp_path / "blur.sfb")
    status, printed = launch(script(function, tmp_path))
    assert status != 0
    assert message in printed


def test_without_a_launcher_one_process_holds_everything(tmp_path):
    _, (x, gain), program = under_mpirun.make()
    assert (suffuse.job.rank(), suffuse.job.size()) == (0, 1)
    shard = program.shards().inputs["x"].take(x)
    call = program.using(inputs="shard", outputs="shard", timeout=60, trace=tmp_path / "t.json")
    under_mpirun.assert_same(call(shard, gain, seed=1), program(x, gain, seed=1))
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [e["args"]["name"] for e in events if e["ph"] == "M"] == ["rank 0", "rank 1"]
    for bad in ({"inputs": "all"}, {"inputs": {"y": "root"}}, {"outputs": 1}, {"timeout": 0}):
        with pytest.raises(suffuse.Error, match=f"{next(iter(bad))}: expected"):
            program.using(**bad)


class SideBySide(nn.Module):
    def __init__(self, modules):
        super().__init__()
        self.parts = nn.ModuleList(modules)

    def forward(self, inputs):
        results = [part(*given) for part, given in zip(self.parts, inputs, strict=True)]
        return torch.utils._pytree.tree_leaves(results)


def rename_axes(case):
    """The case's layouts on the axes a and b. A single axis becomes both together."""
    names = dict(zip(case.mesh, ["ab"] if len(case.mesh) == 1 else "ab", strict=True))

    def rename(axes):
        axes = (axes,) if isinstance(axes, str) else axes or ()
        return tuple("".join(names[axis] for axis in axes)) or None

    return [layout and tuple(map(rename, layout)) for layout in case.layouts]


def compile_cases(a, b):
    """Starting the processes is what takes time, so the cases share one program."""
    modules, inputs = zip(*(case.build() for case in CASES), strict=True)
    layouts = [[rename_axes(case) for case in CASES]]
    options = {"mesh": {"a": a, "b": b}, "layouts": layouts, "threads": 1}
    return suffuse.compile(SideBySide(modules), (inputs,), **options), inputs


@pytest.mark.slow  # The quick tests run them under torchrun.
@pytest.mark.parametrize(("a", "b"), [(2, 1), (1, 3), (2, 4)])
def test_the_sharding_cases_have_the_bytes_of_threads(tmp_path, a, b):
    program, inputs = compile_cases(a, b)
    wanted = program(inputs)
    program.save(tmp_path / "cases.sfb")

    command = [BIN / "suffuse-run", tmp_path / "cases.sfb", "--threads", 1]
    for i, tensors in enumerate(inputs):
        for j, tensor in enumerate(tensors):
            if (name := f"inputs_{i}_{j}") in program.shards().inputs:
                np.save(tmp_path / f"{name}.npy", as_array(tensor))
                command += ["--input", f"{name}={tmp_path / name}.npy"]
    files = [tmp_path / f"{i}.npy" for i in range(len(wanted))]
    succeed([command + [word for file in files for word in ("-o", file)]] * (a * b))
    for file, want in zip(files, wanted, strict=True):
        assert np.load(file).tobytes() == as_array(want).tobytes(), file


def as_array(tensor):
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
