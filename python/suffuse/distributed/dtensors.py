"""How a DTensor is cut, and how one is taken apart and made. Gradients pass through all of it."""

import importlib
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from suffuse.distributed.jobs import Job
from suffuse.distributed.meshes import describe_mesh, list_members
from suffuse.errors import Error
from suffuse.support.tensors import as_whole, is_dtensor, is_ordinary

# For each axis of a mesh, the dimension of the tensor that it splits.
Split: TypeAlias = tuple[int | None, ...]


def _get_module() -> Any:
    """It takes a second to import, and whoever has a DTensor has done so."""
    return importlib.import_module("torch.distributed.tensor")


def _is_plainly_cut(tensor: Any) -> bool:
    """A `_StridedShard` is not, and only PyTorch knows where its elements are."""
    shard = _get_module().Shard
    return all(type(x) is shard or x.is_replicate() or x.is_partial() for x in tensor.placements)


def find_split(tensor: Any) -> Split:
    """That which it has, once a `Partial` is reduced and any other placement is gathered."""
    is_kept = _is_plainly_cut(tensor)
    return tuple(
        x.dim % tensor.ndim if is_kept and x.is_shard() else None for x in tensor.placements
    )


def is_replicated(tensor: Any) -> bool:
    return all(each.is_replicate() for each in tensor.placements)


def cut_evenly(indices: range, count: int) -> list[range]:
    """As `torch.chunk` does, with empty shards at the end."""
    step = -(-len(indices) // count)
    return [indices[position * step : (position + 1) * step] for position in range(count)]


def cut_in_turn(extent: int, sizes: Iterable[int]) -> list[range]:
    """As a DTensor does over several axes: each cuts the shards of the one before."""
    shards = [range(extent)]
    for size in sizes:
        shards = [part for shard in shards for part in cut_evenly(shard, size)]
    return shards


def follow_split(
    shape: Sequence[int], given: Iterable[tuple[Sequence[int], Split]]
) -> Split | None:
    """For a result: that of the argument which is most like it, by the shapes in `given`."""
    best, chosen = 0, None
    for other, split in given:
        is_equal, is_split = tuple(other) == tuple(shape), set(split) != {None}
        if (likeness := is_equal + 2 * is_split) > best and len(other) == len(shape):
            is_lost = [extent == 1 != before for extent, before in zip(shape, other, strict=True)]
            best, chosen = likeness, tuple(None if x is None or is_lost[x] else x for x in split)
    return chosen


def find_mesh(tensors: Iterable[Any]) -> DeviceMesh | None:
    """The one that all DTensors among them lie on."""
    meshes: list[DeviceMesh] = [*dict.fromkeys(x.device_mesh for x in tensors if is_dtensor(x))]
    for other in meshes[1:]:
        if (other.shape, list_members(other)) != (meshes[0].shape, list_members(meshes[0])):
            raise Error(
                f"expected all DTensors on one mesh, given one on {describe_mesh(meshes[0])} and "
                f"one on {describe_mesh(other)}; redistribute them"
            )
    return meshes[0] if meshes else None


def check_members(
    mesh: DeviceMesh, job: Job, rank_count: int, sizes: Mapping[str, int] | None = None
) -> None:
    """Refuses DTensors on other processes than the ranks', or with `sizes` in another grid."""
    members = list_members(mesh)
    fits = len(members) == rank_count and (rank_count == 1 or members == job.members)
    if not fits or (sizes is not None and tuple(sizes.values()) != tuple(mesh.shape)):
        own = f"{rank_count} rank{'s' * (rank_count > 1)}" if sizes is None else f"{dict(sizes)}"
        where = reprlib.repr(list(job.members))
        raise Error(
            f"a DTensor lies on the mesh {describe_mesh(mesh)}, but the program's has {own} "
            f"{f'on the processes {where}' if job.size > 1 else 'in this process'}; pass the "
            "DTensor's device_mesh as mesh=, or make the DTensor on the program's mesh"
        )


def _place(split: Split) -> list[Any]:
    module = _get_module()
    return [module.Replicate() if dim is None else module.Shard(dim) for dim in split]


def as_ordinary(tensor: Tensor) -> Tensor:
    """What a collective of PyTorch's gives may not be there yet. Any op waits for it."""
    return tensor.clone() if type(tensor).__name__ == "AsyncCollectiveTensor" else tensor


def take_local(tensor: Any, split: Split) -> Tensor:
    """This process's shard under `split`, for which all processes may have to exchange data."""
    mesh = tensor.device_mesh
    if not _is_plainly_cut(tensor):
        tensor = tensor.redistribute(mesh, _place((None,) * mesh.ndim))
    pairs = zip(tensor.placements, _place(split), mesh.shape, strict=True)
    placements = tuple(old if size == 1 else new for old, new, size in pairs)
    if placements != tuple(tensor.placements):
        tensor = tensor.redistribute(mesh, placements)
    return as_ordinary(tensor.to_local())


def from_local(local: Tensor, mesh: DeviceMesh, split: Split, shape: Sequence[int]) -> Tensor:
    whole = torch.empty(shape, device="meta")
    made: Tensor = _get_module().DTensor.from_local(
        local, mesh, _place(split), shape=whole.shape, stride=whole.stride()
    )
    return made


def from_whole(whole: Tensor, mesh: DeviceMesh, split: Split | None) -> Tensor:
    """Every process has it, so nothing is sent."""
    made: Any = from_local(whole, mesh, (None,) * mesh.ndim, whole.shape)
    placed: Tensor = made.redistribute(mesh, _place(split)) if split else made
    return placed


def copy_into(target: Any, value: Tensor) -> None:
    """Either may be a DTensor."""
    if not is_dtensor(target):
        value = as_whole(value)
    elif is_ordinary(value):
        value = from_whole(value, target.device_mesh, None)
    target.copy_(value)
