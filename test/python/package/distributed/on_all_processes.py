"""Checks for any number of processes. Only those after `start_group` have a process group."""

import copy
import os
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from checking import Denoiser, assert_near, assert_same, count_programs, draw, run_checks, train
from safetensors.torch import save_file
from stand_in_tensors import Gpu
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import suffuse
from harness.quantizing import with_rounded_weights
from suffuse import job
from suffuse.distributed.launchers import find_world

ROWS = (None, None, "x", None)


def compile_conv(**options):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(3, 3, 3, padding=1).requires_grad_(False), draw(2, 3, 7, 5)
    options = {"mesh": {"x": job.size()}, "layouts": [ROWS], **options}
    return conv, x, suffuse.compile(conv, (x,), **options)


def cases(folder):
    """The test has saved a program, with what threads give."""
    inputs, want = torch.load(folder / "cases.pt")
    got = suffuse.load(folder / "cases.sfb", threads=1)(inputs)
    for a, b in zip(got, want, strict=True):
        assert a.flatten().view(torch.uint8).equal(b.flatten().view(torch.uint8))
    assert not dist.is_initialized()
    assert "libmpi" not in Path("/proc/self/maps").read_text()


def pipeline(folder):
    """Each process draws other latents, and all get rank 0's picture."""
    from harness import pipelines

    torch.manual_seed(0)
    pipe = pipelines.make_flux()
    settings = {"height": 16, "width": 24, "max_sequence_length": 8, "output_type": "pt"}

    def run(seed, prompt=pipelines.PROMPT):
        generator = torch.Generator().manual_seed(seed)
        return pipe(prompt, num_inference_steps=2, generator=generator, **settings).images

    want = run(0)
    suffuse.parallelize(pipe)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        assert_near(run(job.rank()), want, 1e-4)
    assert sum("only rank 0's counts" in str(x.message) for x in caught) == (job.rank() == 0)
    assert len(suffuse.programs(pipe)["transformer"][0].report()["flops"]) == job.size()
    with pytest.raises(suffuse.JobError, match="different values of 'input_ids'"):
        run(0, "calm" if job.rank() else "a storm")


def training(folder):
    plain, batches = Denoiser(), draw(3, 2, 3, 9, 5)
    split = suffuse.parallelize(copy.deepcopy(plain))
    assert_near(train(split, batches), train(plain, batches))
    assert_near(split.state_dict(), plain.state_dict())
    (program,) = suffuse.programs(split)["Denoiser"]
    assert len(program.report()["flops"]) == job.size()


def pooled_checkpoint(folder):
    """Each process has its own copy of the file, as on a cluster without a shared disk."""

    def make():
        return nn.Sequential(*(nn.Linear(96, 96) for _ in range(24))).requires_grad_(False)

    def load(**options):
        with torch.device("meta"):
            return suffuse.parallelize(make(), layouts=[("x", None)], checkpoint=path, **options)

    torch.manual_seed(0)
    plain, x, path = make(), draw(7, 96), folder / f"{job.rank()}.safetensors"
    save_file(plain.state_dict(), path)
    weights = sum(weight.nbytes for weight in plain.parameters())
    assert_near(load(memory_limit=int(0.8 * weights))(x), plain(x))
    rounded = with_rounded_weights(plain, "int8", [f"{i}.weight" for i in range(24)])
    assert_near(load(quantize="int8", memory_limit=int(0.3 * weights))(x), rounded(x))

    plain[3].weight[5, 5] += job.rank()
    path = folder / f"other {job.rank()}.safetensors"
    save_file(plain.state_dict(), path)
    with pytest.raises(suffuse.JobError, match=r"3\.weight"):
        load(memory_limit=int(0.8 * weights))(x)


def failures(folder):
    """Each leaves the job usable."""
    conv, x, program = compile_conv()
    rank, last, want = job.rank(), job.size() - 1, conv(x)
    with pytest.raises(suffuse.JobError, match=f"the seed is 1 on rank {last}, but 0 on rank"):
        program(x, seed=int(rank == last))
    with pytest.raises(suffuse.JobError, match="rank 1: argument 'input': expected a float32"):
        program(x.double() if rank == 1 else x)
    with pytest.raises(suffuse.JobError, match="the hash of input 'input'"):
        program.using(inputs="whole")(x + rank)
    with pytest.raises(suffuse.JobError, match="the hash of weight"):
        program.update_weights({name: w + rank for name, w in conv.state_dict().items()})
    assert_near(program.using(inputs="root")(x + rank), want)

    # This one leaves exchanges under way.
    options = {"shape": x.shape, "steps": 3, "mesh": {"x": job.size()}, "layout": ROWS}
    sampler = suffuse.Sampler(Denoiser(), "edm", **options)
    before = sampler(seed=1)
    with pytest.raises(suffuse.JobError, match="rank 1: the call was cancelled"):
        sampler(seed=1, steps=1_000_000, progress=lambda done, _: rank != 1 or done < 3)
    assert_same(sampler(seed=1), before)

    wrong = {"x": job.size() + 1}
    with pytest.raises(suffuse.JobError, match=r"ranks, but \d processes .* pass a DeviceMesh"):
        compile_conv(mesh=wrong)[2](x)
    with pytest.raises(suffuse.Error, match=r"mesh: it has \d ranks, but .* leave it out"):
        suffuse.parallelize(conv, wrong)

    world, long = find_world(), "é" * 5000
    assert world.all_gather("talk", f"{rank}{long}") == [f"{r}{long}" for r in range(last + 1)]
    assert world.count_on_host() == job.size()


def shard_gradients(folder):
    """The compiler chooses how the second input and both results lie."""

    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = Denoiser()

        def forward(self, x, gain):
            y = self.model(x) * gain
            return nn.functional.avg_pool2d(y, (2, 1)), y.mean((2, 3))

    module, inputs = Pair(), [draw(2, 3, 10, 5), draw(1, 1, 10, 1)]
    program = suffuse.compile(module, inputs, mesh={"x": job.size()}, layouts=[ROWS, None])
    shards, cotangents = program.shards(), [draw(2, 3, 5, 5, seed=1), draw(2, 3, seed=2)]
    own = [s.take(x).clone() for s, x in zip(shards.inputs.values(), inputs, strict=True)]
    results = program.using(inputs="shard", outputs="shard")(*(x.requires_grad_() for x in own))
    given = [s.take(x) for s, x in zip(shards.outputs, cotangents, strict=True)]
    got = torch.autograd.grad(results, own, given)
    want = torch.autograd.grad(module(*(x.requires_grad_() for x in inputs)), inputs, cotangents)
    assert_near(got, [s.take(x) for s, x in zip(shards.inputs.values(), want, strict=True)])


def gpus_of_the_tensors(folder):
    """On the stand-in, where allocating fails on every other GPU, that of the local rank too."""
    own = (job.rank() + 1) % job.size()
    failing = (f"cuMemAlloc@{gpu}" for gpu in range(job.size()) if gpu != own)
    os.environ["SUFFUSE_STAND_IN_FAIL"] = ",".join(failing)
    conv, x, _ = compile_conv()
    gpu = Gpu(os.environ["SUFFUSE_CUDA_LIBRARY_DIR"], own)
    there = gpu.upload(x)
    program = suffuse.compile(conv, (there,), mesh={"x": job.size()}, layouts=[ROWS], target="cuda")
    assert_near(program(x), conv(x))


def start_group(folder):
    """After the first use. The programs of before go on."""
    conv, x, program = compile_conv()
    before = program(x)
    dist.init_process_group("gloo")
    assert_same(program(x), before)
    assert_near(compile_conv()[2](x), conv(x))


def data_parallel_on_the_same_processes(folder):
    plain, batches, rank = Denoiser(), draw(2, job.size(), 3, 9, 5), job.rank()
    wanted = copy.deepcopy(plain)
    train(wanted, batches)

    together = DistributedDataParallel(suffuse.parallelize(copy.deepcopy(plain)))
    train(together, batches)
    assert_near(together.module.state_dict(), wanted.state_dict())
    with pytest.raises(suffuse.JobError, match=r"different values of 'x'.*a sub-mesh"):
        together(batches[0] + rank)
    with torch.no_grad(), pytest.raises(suffuse.JobError, match="different values of 'x'"):
        together.module(batches[0] + rank)
    with pytest.raises(suffuse.JobError, match="different gradients of a result"):
        (together.module(batches[0]) - rank).square().mean().backward()

    apart = suffuse.parallelize(DistributedDataParallel(plain), mesh={})
    train(apart, batches[:, rank : rank + 1])
    assert_near(plain.state_dict(), wanted.state_dict())
    assert count_programs(apart) == 1


def end_group(folder):
    conv, x, program = compile_conv()
    program(x)
    dist.destroy_process_group()
    with pytest.raises(suffuse.JobError, match="the seed is"):
        program(x, seed=job.rank())
    assert_near(program(x), conv(x))


if __name__ == "__main__":
    run_checks(globals())
