"""What test_job.py runs in every process: `python under_mpirun.py FUNCTION FOLDER`."""

import copy
import json
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from sampling import stateful
from torch import nn

import suffuse
from suffuse import job

ROWS = (None, None, "h", None)


class Blur(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 2, 3, padding=1)

    def forward(self, x, gain):
        y = suffuse.constrain(self.conv(x) * gain + torch.randn_like(x), ROWS)
        return {"field": y, "mean": y.mean()}


def make(target="cpu"):
    torch.manual_seed(0)
    module, inputs = Blur(), (torch.randn(1, 2, 7, 5), torch.tensor(3.0))
    options = {"mesh": {"h": 2}, "layouts": [ROWS, None], "threads": 1, "target": target}
    return module, inputs, suffuse.compile(module, inputs, **options)


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0)


@torch.no_grad()
def parallelized(folder):
    torch.manual_seed(0)
    model = suffuse.parallelize(nn.Conv2d(2, 2, 3, padding=1), threads=1)
    for rows in 8, 5, 8:
        x = torch.randn(1, 2, rows, 5)
        torch.testing.assert_close(model(x + job.rank()), model.forward(x))
        if job.rank() == 0:
            save_file(model.state_dict(), folder / "saved.safetensors")
        torch.testing.assert_close(model(x), model.forward(x))
        model.weight.data.neg_()
    assert [len(each.report()["flops"]) for each in suffuse.programs(model)["Conv2d"]] == [2, 2]


class Velocity(nn.Conv2d):
    def forward(self, x, t):
        return super().forward(x)


def make_rollouts(target):
    torch.manual_seed(0)
    model = Velocity(2, 2, 3, padding=1)
    flow = {"_class_name": "FlowMatchEulerDiscreteScheduler"}
    options = {"mesh": {"h": 2}, "layout": ROWS, "threads": 1, "target": target}
    return suffuse.Sampler(model, flow, "flow_sde", shape=(2, 2, 5, 4), steps=3, **options)


def make_generators(shift):
    return [torch.Generator().manual_seed(seed + shift) for seed in (3, 4)]


def rollouts(folder, target):
    """Rank 0's generators count. What is chosen outright must be the same in all processes."""
    sampler, want = make_rollouts(target), torch.load(folder / "want.pt")
    for weights in False, True, False:
        rollout = sampler(generator=make_generators(job.rank()), window=(1, 3))
        assert_same(rollout.latents, want)
        sampler.release(weights=weights)
    with pytest.raises(suffuse.Error, match="'window'"):
        sampler(seed=0, window=(job.rank(), 3))
    with pytest.raises(suffuse.Error, match="what is released"):
        sampler.release(weights=job.rank() == 0)
    assert_same(sampler(generator=make_generators(0), window=(1, 3)).latents, want)


def drifting(_, target):
    torch.manual_seed(0)
    model, stack, x = stateful.Drifting(), stateful.Stack(), 3 * torch.randn(stateful.SHAPE)
    options = stateful.BY_TOKENS | {"latents": x, "time_steps": stateful.TIMES, "target": target}
    by_hand = stateful.CachedByHand(stateful.wide(stack), 0.05)
    cached = suffuse.Sampler(stack, "edm", "euler", step_cache=0.05, **options)
    for sampler, plain in [
        (suffuse.Sampler(model, "edm", "euler", **options), stateful.wide(model)),
        (cached, by_hand),
    ]:
        want = stateful.euler(plain, x).float()
        for _ in range(3):
            torch.testing.assert_close(sampler(), want, rtol=0, atol=1e-5 * want.abs().max())
    assert cached.skipped_steps == [step for step, skips in enumerate(by_hand.skips) if skips] != []


def training(folder):
    """Only rank 0's inputs count, and every process ends with the same weights."""
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Conv2d(4, 2, 3))
    split = suffuse.parallelize(copy.deepcopy(plain), threads=1)
    batches = torch.randn(3, 2, 2, 9, 5)
    for model, shift in (plain, 0), (split, job.rank()):
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        for x in batches:
            optimiser.zero_grad()
            (model(x + shift) - shift).square().mean().backward()
            optimiser.step()
    torch.testing.assert_close(split.state_dict(), plain.state_dict())

    x = batches[0].requires_grad_()
    program = suffuse.compile(plain.eval(), [x], mesh={"h": 2}, layouts=[ROWS], threads=1)
    got, want = (torch.autograd.grad(f(x).square().sum(), x) for f in (program, plain))
    torch.testing.assert_close(got, want)
    # The others follow rank 0 into the program that saves, though they have no gradients to take.
    torch.testing.assert_close(program(x) if job.rank() == 0 else program(), plain(x))
    own = program.using(outputs="shard")(x)
    torch.testing.assert_close(torch.autograd.grad(own.square().sum(), x), want)
    if (result := program.using(outputs="root")(x)) is not None:
        with pytest.raises(suffuse.Error, match="leave out outputs='root'"):
            result.sum().backward()


def one_script(folder, target):
    """Compiles in every process. The test has saved what threads give."""
    module, (x, gain), program = make(target)
    want, rank = torch.load(folder / "want.pt"), job.rank()
    assert job.size() == 2
    assert_same(program(x + rank, gain + rank, seed=5), want)
    # Here MPI has been started for mpi4py.
    from mpi4py import MPI

    assert MPI.COMM_WORLD.allgather(rank) == [0, 1]
    assert_same(program.using(inputs="whole")(x, gain, seed=5), want)
    at_root = program.using(outputs="root", trace=folder / "trace.json")
    assert_same(at_root(*([] if rank else [x, gain]), seed=5), None if rank else want)
    if rank == 0:
        assert (
            len({e["tid"] for e in json.loads((folder / "trace.json").read_text())["traceEvents"]})
            == 2
        )

    shards = program.shards()
    assert shards.inputs["x"].ranges[2] == ([range(4), range(4, 7)][rank],)
    in_shards = program.using(inputs={"x": "shard"}, outputs="shard")
    got = in_shards(shards.inputs["x"].take(x), gain + rank, seed=5)
    assert_same(got["field"], shards.outputs[0].take(want["field"]))

    with pytest.raises(suffuse.JobError, match="the seed is 1 on rank 1, but 0 on rank 0"):
        program(x, gain, seed=rank)
    with pytest.raises(suffuse.JobError, match="rank 1: argument 'x': expected a float32"):
        program(x.double() if rank else x, gain)
    with pytest.raises(suffuse.JobError, match="rank 1: the call was cancelled"):
        program(x, gain, progress=lambda *_: rank == 0)
    with pytest.raises(ZeroDivisionError if rank == 0 else suffuse.JobError):
        program(x, gain, progress=lambda *_: 1 / rank)
    with pytest.raises(suffuse.JobError, match="the hash of weight 'conv"):
        program.update_weights({name: w + rank for name, w in module.state_dict().items()})
    with pytest.raises(suffuse.JobError, match="rank 1: missing weights"):
        program.update_weights({} if rank else module.state_dict())
    assert_same(program(x, gain, seed=5), want)

    if rank == 1:
        alone = suffuse.compile(nn.ReLU(), (x,), target=target)
        assert_same(alone(x), x.relu())


def seeds_and_threads(folder):
    _, (x, gain), program = make()
    rank = job.rank()
    torch.manual_seed(0)
    seed = int(torch.randint(2**63 - 1, ()))
    torch.manual_seed(rank)
    assert_same(program(x, gain), program(x, gain, seed=seed))
    with pytest.raises(suffuse.JobError, match="the hash of input 'gain'"):
        program.using(inputs="whole")(x, gain + rank)

    # The threads of the two processes begin in opposite orders.
    wanted = [program(x + i, gain, seed=i % 2) for i in range(6)]
    order = [*range(6)][:: 1 - 2 * rank]
    with ThreadPoolExecutor(6) as pool:
        everyone = threading.Barrier(6)

        def work(i):
            everyone.wait()
            for _ in range(10):
                assert_same(program(x + i, gain, seed=i % 2), wanted[i])

        list(pool.map(work, order))
        with pytest.raises(suffuse.JobError, match="no thread has made the call"):
            pool.submit(program.using(timeout=4), x + rank, gain).result()
        with pytest.raises(suffuse.JobError, match="told apart by their inputs"):
            pool.submit(program, *([] if rank else [x, gain])).result()
    assert_same(program(x, gain, seed=0), wanted[0])


def load_after_mpi4py(folder):
    from mpi4py import MPI

    program = suffuse.load(folder / "blur.sfb")
    inputs = torch.zeros(1, 2, 7, 5), torch.tensor(1.0)
    first, second = MPI.COMM_WORLD.allgather(program(*inputs))
    assert_same(first, second)
    job.set_timeout(1)
    return program, inputs


def refused_update(folder):
    module, x = torch.nn.Linear(4, 4), torch.ones(2, 4)
    program = suffuse.compile(module, (x,), mesh={"h": 2}, layouts=[("h", None)])
    file = Path(folder) / f"{suffuse.job.rank()}.safetensors"
    save_file({"weight": torch.eye(4), "bias": torch.ones(4)}, file)
    program.update_weights(file)
    assert torch.equal(program(x), x + 1)
    file.write_text("overwritten")
    with pytest.raises(suffuse.Error, match="missing weights"):
        program.update_weights({})
    assert torch.equal(program(x), x + 1)


def one_raises(folder):
    program, inputs = load_after_mpi4py(folder)
    job.set_timeout(1000)
    if job.rank() == 1:
        raise ValueError("no more data")
    program(*inputs)


def one_stops_before_exit(folder):
    load_after_mpi4py(folder)
    if job.rank() == 1:
        os.kill(os.getpid(), signal.SIGSTOP)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
