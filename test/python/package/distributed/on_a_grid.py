"""Checks for four processes, on a 2 x 2 `DeviceMesh`."""

import copy
import functools
import gc
import os
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from checking import Denoiser, assert_near, assert_same, count_programs, draw, run_checks, train
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard
from torch.nn.parallel import DistributedDataParallel

import suffuse
from suffuse import job

ROWS = (None, None, "domain", None)
# Two of bf16's steps, for sums of a few rounded terms.
BF16 = 2.0**-6


@functools.cache
def grid():
    return init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "domain"))


def take_batch(batches):
    """This process's half of each."""
    return batches.chunk(2, dim=1)[grid()["data"].get_local_rank()]


def place(x, *placements, mesh=None):
    return distribute_tensor(
        x.detach(), grid() if mesh is None else mesh, placements, src_data_rank=None
    )


def assert_placed(got, want, *placements):
    assert got.placements == placements
    local = place(want, *placements, mesh=got.device_mesh).to_local()
    torch.testing.assert_close(got.to_local(), local, rtol=0, atol=1e-5 * want.abs().max().item())


def check_gradients(model, plain, x, placed, tolerance=1e-5):
    """Of the input and of all weights, for a loss that is computed on DTensors."""
    x, placed = x.clone().requires_grad_(), placed.requires_grad_()
    got, want = model(placed), plain(x)
    assert_near(got, want, tolerance)
    weights = [
        list(each.parameters()) if isinstance(model, nn.Module) else [] for each in (model, plain)
    ]
    gradients = torch.autograd.grad(got.square().sum().full_tensor(), [placed, *weights[0]])
    assert_near(gradients, torch.autograd.grad(want.square().sum(), [x, *weights[1]]), tolerance)
    return got, gradients[0]


def nested_cuts(folder):
    """Ten rows over both axes are 3, 2, 3 and 2."""
    plain, x, both = Denoiser(), draw(2, 3, 10, 5), (Shard(2), Shard(2))
    program = suffuse.compile(plain, (place(x, *both),))
    assert program.shards().inputs["x"].shape[2] == [3, 2, 3, 2][job.rank()]
    with torch.no_grad():
        assert_placed(program(place(x, *both)), plain(x), *both)
        assert_near(program(x), plain(x))
        half = DTensor.from_local(x / 2, grid(), [Partial(), Replicate()])
        strided = place(x, _StridedShard(2, split_factor=2), Shard(2))
        for other in half, place(x, Shard(0), Shard(3)), place(x, Replicate(), Replicate()):
            assert_placed(program(other), plain(x), *both)
        assert_placed(program(strided), plain(strided.full_tensor()), *both)
    _, gradient = check_gradients(program, plain, x, place(x, *both))
    assert gradient.placements == both

    # These cuts are 3, 3, 3 and 1, which no DTensor has.
    options = {"mesh": grid(), "layouts": [(None, None, ("data", "domain"), None)]}
    got, _ = check_gradients(suffuse.compile(plain, (x,), **options), plain, x, place(x, *both))
    assert got.placements == both

    uneven = DTensor.from_local(x[:, :, :3], grid(), both, shape=x.shape, stride=x.stride())
    with pytest.raises(suffuse.JobError, match="argument 'x': expected a local tensor of shape"):
        program(uneven)


def parallelized_dtensors(folder):
    plain, both = Denoiser(), (Shard(2), Shard(2))
    model = suffuse.parallelize(copy.deepcopy(plain))
    # Three rows leave the last process none.
    for x, placements in (draw(2, 3, 3, 5), both), (draw(3, 3, 7, 5), (Shard(0), Shard(3))):
        got, gradient = check_gradients(model, plain, x, place(x, *placements))
        assert got.placements == gradient.placements == placements
    assert count_programs(model) == 2
    with torch.inference_mode():
        assert_placed(model(place(x, *placements)), plain(x), *placements)

    plain, x = nn.Linear(8, 8).bfloat16(), draw(2, 10, 8, dtype=torch.bfloat16)
    model = suffuse.parallelize(copy.deepcopy(plain), grid())
    check_gradients(model, plain, x, place(x, Shard(1), Shard(1)), BF16)


class Odd(nn.Linear):
    """Has results of other shapes and types, an op that runs in PyTorch, and a guard."""

    def forward(self, x, mask, gain):
        y = super().forward(x) * gain * int(mask.sum())
        y = y + 0 * torch.rand_like(y)
        return {"flat": y.flatten(), "mean": y.mean(), "waves": torch.fft.rfft(y), "rows": x[1:]}


def odd_results(folder):
    torch.manual_seed(0)
    plain, x, mask, gain = Odd(4, 6), draw(7, 4), torch.tensor([True, False, True]), draw(6)
    model, want = suffuse.parallelize(copy.deepcopy(plain), grid()), plain(x, mask, gain)
    for placement, cause in (Replicate(), "An op of Odd"), (Shard(0), "The code of Odd"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            got = model(place(x, Shard(0), Shard(0)), place(mask, Replicate(), placement), gain)
        assert any(cause in str(each.message) for each in caught) == (job.rank() == 0)
        assert all(isinstance(each, DTensor) for each in got.values())
        assert_near(got, want)
        (gradient,) = torch.autograd.grad(got["flat"].square().sum().full_tensor(), model.weight)
        wanted = torch.autograd.grad(want["flat"].square().sum(), plain.weight, retain_graph=True)
        assert_near(gradient, wanted[0])


def sub_meshes(folder):
    """Each half of the processes is a job, with inputs of its own."""
    mesh, plain = grid()["domain"], Denoiser().requires_grad_(False)
    x = take_batch(draw(1, 2, 3, 7, 5))[0]
    program = suffuse.compile(plain, (x,), mesh=mesh, layouts=[ROWS])
    assert_near(program(x), plain(x))
    assert_placed(program(place(x, Shard(2), mesh=mesh)), plain(x), Shard(2))
    program.save(file := folder / f"{job.rank()}.sfb")
    assert_same(suffuse.load(file, mesh=mesh)(x), program(x))
    compiled = torch.compile(plain, backend="suffuse", options={"mesh": mesh})
    assert_near(compiled(x), plain(x))

    options = {"latents": x, "steps": 3}
    want = suffuse.Sampler(plain, "edm", **options)(seed=1)
    placed = options | {"latents": place(x, Shard(2), mesh=mesh)}
    assert_placed(suffuse.Sampler(plain, "edm", **placed)(seed=1), want, Shard(2))

    legend = "1 is global rank 3" if job.rank() > 1 else "given a float64"
    with pytest.raises(suffuse.JobError, match=f"rank 1: argument 'x'.*{legend}"):
        program(x.double() if mesh.get_local_rank() else x)
    with pytest.raises(suffuse.JobError, match=r"a DTensor lies on the mesh \{'data': 2\}.*mesh="):
        program(place(x, Shard(2), mesh=grid()["data"]))
    with pytest.raises(suffuse.Error, match=r"the program's has \{'domain': 2\}"):
        suffuse.parallelize(copy.deepcopy(plain), mesh)(place(x, Shard(2), Shard(2)))
    with pytest.raises(suffuse.Error, match=r"mesh: it has 4 processes, but .* has 2 ranks"):
        suffuse.load(file, mesh=grid())
    with pytest.raises(suffuse.Error, match="ranks: expected None"):
        suffuse.parallelize(plain, mesh, ranks=[1, 0])

    # The order of a mesh's processes is that of the ranks, and one that is left out is told so.
    backwards = DeviceMesh("cpu", [3, 2, 1])
    if job.rank() == 0:
        with pytest.raises(suffuse.Error, match="global rank 0, is not in the DeviceMesh"):
            suffuse.compile(nn.ReLU(), (x,), mesh=backwards)
    else:
        rows = torch.arange(-2.0, 4)
        relu = suffuse.compile(nn.ReLU(), (rows,), mesh=backwards, layouts=[("x",)])
        assert_same(relu.using(outputs="shard")(rows), rows.relu().chunk(3)[3 - job.rank()])


def other_meshes(folder):
    """One of a single process, a dict for DTensors, and those of a map and a scheduler."""
    single = init_device_mesh("cpu", (4, 1), mesh_dim_names=("data", "domain"))["domain"]
    plain, x, mesh = Denoiser().first, draw(2, 3, 5, 4, seed=job.rank()), grid()["domain"]
    model = suffuse.parallelize(copy.deepcopy(plain), single)
    check_gradients(model, plain, x, place(x, Shard(2), mesh=single))

    x, placements = draw(2, 3, 5, 4), (Shard(3), Shard(2))
    model = suffuse.parallelize(copy.deepcopy(plain), {"a": 2, "b": 2})
    assert check_gradients(model, plain, x, place(x, *placements))[0].placements == placements

    x = take_batch(draw(1, 6, 5))[0]
    assert_placed(
        suffuse.map(torch.tanh, place(x, Shard(0), mesh=mesh), mesh=mesh), x.tanh(), Shard(0)
    )
    edm, t = suffuse.Scheduler("edm"), torch.ones(3)
    generators = [torch.Generator().manual_seed(1) for _ in range(2)]
    got = suffuse.DomainParallel(edm, mesh, 1).add_noise(x, t, generator=generators[0])
    assert_same(got, edm.add_noise(x, t, generator=generators[1]))


def check_fsdp(is_by_block, is_sharded_first, dtype=None, tolerance=1e-4):
    policy = MixedPrecisionPolicy(dtype, torch.float32)

    def shard(model):
        for module in [*model.blocks] * is_by_block + [model]:
            fully_shard(module, mesh=grid()["data"], mp_policy=policy)

    batches, plain, model = draw(5, 4, 3, 9, 5), Denoiser(), Denoiser()
    # Mixed precision is FSDP's own, so there the plain model has it too.
    if policy.param_dtype:
        shard(plain)
    losses = train(plain, take_batch(batches) if policy.param_dtype else batches)
    steps = [shard, functools.partial(suffuse.parallelize, mesh=grid()["domain"])]
    for step in steps if is_sharded_first else reversed(steps):
        step(model)

    counts = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*run collectives between its submodules")
        got = train(model, take_batch(batches), lambda: counts.append(count_programs(model)))
        with torch.no_grad():
            assert_near(model(batches[0]), plain(batches[0]), tolerance)
    if not policy.param_dtype:
        dist.all_reduce(got)
        got /= 4
    assert_near(got, losses, tolerance)
    whole = {k: x.full_tensor() if policy.param_dtype else x for k, x in plain.state_dict().items()}
    assert_near(model.state_dict(), whole, tolerance)
    assert counts == [4 if is_by_block else 1] * 5
    assert all(len(x.report()["flops"]) == 2 for xs in suffuse.programs(model).values() for x in xs)


def fsdp(folder):
    check_fsdp(is_by_block=False, is_sharded_first=True)
    check_fsdp(is_by_block=True, is_sharded_first=False)


def fsdp_the_other_way(folder):
    check_fsdp(is_by_block=False, is_sharded_first=False)
    check_fsdp(is_by_block=True, is_sharded_first=True)
    check_fsdp(True, True, torch.bfloat16, BF16)


def fsdp_with_checkpoints_and_dtensors(folder):
    """Two micro-batches add up their gradients, while FSDP shards over all four processes."""
    plain, model, mesh = Denoiser(), Denoiser(), grid()["domain"]
    for index, block in enumerate(model.blocks):
        model.blocks[index] = fully_shard(checkpoint_wrapper(block))
    suffuse.parallelize(fully_shard(model, reshard_after_forward=True), mesh)
    batches = draw(2, 4, 3, 9, 5)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*run collectives between its submodules")
        for whole, own in zip(batches, take_batch(batches), strict=True):
            plain(whole).square().mean().backward()
            model(place(own, Shard(2), mesh=mesh)).square().mean().backward()
    assert_near([x.grad for x in model.parameters()], [x.grad for x in plain.parameters()])
    assert count_programs(model) >= 4


def fsdp_under_torch_compile(folder):
    batches, plain, model = draw(3, 4, 3, 9, 5), Denoiser(), Denoiser()
    fully_shard(model, mesh=grid()["data"])
    train(
        torch.compile(model, backend="suffuse", options={"mesh": grid()["domain"]}),
        take_batch(batches),
    )
    train(plain, batches)
    assert_near(model.state_dict(), plain.state_dict())


def fsdp_on_a_unet(folder):
    from harness import pipelines

    torch.manual_seed(0)
    plain = pipelines.make_ddpm().unet
    model = copy.deepcopy(plain)
    for module in *model.down_blocks, model.mid_block, *model.up_blocks, model:
        fully_shard(module, mesh=grid()["data"])
    suffuse.parallelize(model, grid()["domain"])
    batches = draw(3, 2, 3, 12, 8)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*run collectives between its submodules")
        for unet, own in (model, take_batch(batches)), (plain, batches):
            optimiser = torch.optim.SGD(unet.parameters(), 0.1)
            for step, x in enumerate(own):
                optimiser.zero_grad()
                (unet(x, torch.tensor([step])).sample - x).square().mean().backward()
                optimiser.step()
    assert_near(model.state_dict(), plain.state_dict(), 1e-4)


def measure_memory():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def fsdp_frees_weights(folder):
    """Between the passes too. Memory this large goes straight back to the system."""
    model = nn.Sequential(*(nn.Linear(3000, 3000, bias=False) for _ in range(2)))
    for weight in model.parameters():
        nn.init.constant_(weight, 1e-3)
    for module in *model, model:
        fully_shard(module, mesh=grid()["data"])
    x = draw(4, 3000)

    def measure_step():
        loss = model(x).sum()
        between = measure_memory()
        loss.backward()
        model.zero_grad()
        return between, measure_memory()

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*run collectives between its submodules")
        suffuse.parallelize(model, grid()["domain"])
        split = measure_step()
    assert count_programs(model) == 2
    suffuse.unparallelize(model)
    assert max(a - b for a, b in zip(split, measure_step(), strict=True)) < 3000 * 3000 * 4 / 4


def local_gpus(folder):
    """On the stand-in, where allocating fails on every GPU but that of the local rank."""
    others = [gpu for gpu in range(4) if gpu != job.rank()]
    os.environ["SUFFUSE_STAND_IN_FAIL"] = ",".join(f"cuMemAlloc@{gpu}" for gpu in others)
    conv, x = Denoiser().first.requires_grad_(False), draw(1, 3, 5, 4)
    assert_near(suffuse.compile(conv, (x,), target="cuda")(x), conv(x))
    split = suffuse.compile(conv, (x,), mesh=grid()["domain"], layouts=[ROWS], target="cuda")
    assert "libnccl" not in find_stand_ins()
    assert_placed(split(place(x, Shard(2), mesh=grid()["domain"])), conv(x), Shard(2))
    assert "libnccl" in find_stand_ins()
    with pytest.raises(suffuse.Error, match=f"GPU {others[0]}"):
        suffuse.compile(conv, (x,), target="cuda", devices=others[:1])(x)


def find_stand_ins():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return " ".join(line for line in lines if "cuda-stand-in" in line)


def ddp(folder):
    batches, plain = draw(3, 4, 3, 9, 5), Denoiser()
    split = suffuse.parallelize(copy.deepcopy(plain), grid()["domain"])
    train(
        DistributedDataParallel(split, process_group=grid().get_group("data")), take_batch(batches)
    )
    train(plain, batches)
    assert_near(split.state_dict(), plain.state_dict())
    assert count_programs(split) == 1


def sharded_weights(folder):
    """`compile` and `update_weights` gather them, and leave the module sharded."""
    plain, model, x = Denoiser(), Denoiser(), draw(1, 3, 7, 5)
    for module in *model.blocks, model:
        fully_shard(module, mesh=grid()["data"])
    program = suffuse.compile(model, (x,), mesh=grid()["domain"], layouts=[ROWS])
    assert_near(program(x), plain(x))
    batches = draw(1, 4, 3, 9, 5)
    train(model, take_batch(batches))
    train(plain, batches)
    program.update_weights(model.state_dict())
    check_gradients(program, plain, x, place(x, Shard(2), mesh=grid()["domain"]))
    options = {"shape": (2, 3, 7, 5), "steps": 2, "batch_size": 1}
    sampler = suffuse.Sampler(model, "edm", mesh=grid()["domain"], layout=ROWS, **options)
    assert_near(sampler(seed=1), suffuse.Sampler(plain, "edm", **options)(seed=1))
    assert all(isinstance(each, DTensor) for each in model.parameters())


def dtensor_weights(folder):
    """Without FSDP, and with the hooks of PyTorch's tensor parallelism."""
    torch.manual_seed(0)
    mesh, x = grid()["domain"], draw(5, 4)
    plain = nn.Sequential(nn.Linear(4, 6), nn.GELU(), nn.Linear(6, 4))
    model = copy.deepcopy(plain)
    model[0].weight = nn.Parameter(place(model[0].weight, Shard(0), mesh=mesh))
    suffuse.parallelize(model, mesh)
    for _ in range(2):
        check_gradients(model, plain, x, place(x, Shard(0), mesh=mesh))
    assert count_programs(model) == 1
    with pytest.raises(suffuse.Error, match="nothing would sum its gradient"):
        suffuse.parallelize(model, grid()["data"])(x)

    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    model = parallelize_module(copy.deepcopy(plain), mesh, plan)
    with pytest.raises(suffuse.Error, match="split its weights with weight_layouts"):
        suffuse.compile(model, (x,), mesh=mesh)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*run collectives between its submodules")
        assert_near(suffuse.parallelize(model, mesh)(x) + 0, plain(x))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    run_checks(globals())
    dist.destroy_process_group()
