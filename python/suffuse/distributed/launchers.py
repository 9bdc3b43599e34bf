"""Finds the job of this process, or that of a `DeviceMesh`. Finding one waits for no one."""

import functools
import os
import weakref
from typing import Any, NamedTuple

import torch.distributed as dist

from suffuse import _runtime
from suffuse.distributed.jobs import GlooJob, Job, MpiJob
from suffuse.distributed.meshes import is_device_mesh, list_members
from suffuse.distributed.stores import open_launchers_store
from suffuse.errors import Error

ALONE = Job()


class _Variables(NamedTuple):
    """What torchrun sets, and `init_process_group` reads."""

    rank: int
    size: int
    host: str
    port: int


def _read_number(*names: str) -> int | None:
    given = (os.environ.get(name, "") for name in names)
    return next((int(text) for text in given if text.isdecimal()), None)


def _read_variables() -> _Variables | None:
    rank, size, port = map(_read_number, ("RANK", "WORLD_SIZE", "MASTER_PORT"))
    host = os.environ.get("MASTER_ADDR")
    if rank is None or size is None or port is None or not host or rank >= size:
        return None
    return _Variables(rank, size, host, port)


def has_group() -> bool:
    """Whether the user's code has called `init_process_group`."""
    return dist.is_available() and dist.is_initialized()


# A forked process inherits the variables and the group, but is no part of their jobs.
_inherited: list[object] = []
_of_groups: weakref.WeakKeyDictionary[Any, dict[tuple[int, ...], Job]] = weakref.WeakKeyDictionary()
_of_launchers: dict[object, Job] = {}


def _note_fork() -> None:
    _inherited.extend([_read_variables(), _runtime.find_launch()])
    _inherited.extend([dist.group.WORLD] if has_group() else [])


os.register_at_fork(after_in_child=_note_fork)


def _find_place_on_host(rank: int) -> tuple[int, int | None]:
    """As a `DeviceMesh` does, this takes the hosts to be alike where the launcher does not say."""
    local_rank = _read_number("LOCAL_RANK")
    return rank if local_rank is None else local_rank, _read_number("LOCAL_WORLD_SIZE") or None


def _find_in_group(members: tuple[int, ...]) -> Job:
    jobs = _of_groups.setdefault(dist.group.WORLD, {})
    if members not in jobs:
        store, rank = dist.distributed_c10d._get_default_store(), dist.get_rank()
        place = members, members.index(rank), *_find_place_on_host(rank)
        jobs.setdefault(members, GlooJob(lambda _: store, *place))
    return jobs[members]


def _find_by_variables(variables: _Variables) -> Job:
    if variables not in _of_launchers:
        rank, size, host, port = variables
        open_store = functools.partial(open_launchers_store, host, port, rank)
        job = GlooJob(open_store, tuple(range(size)), rank, *_find_place_on_host(rank))
        _of_launchers.setdefault(variables, job)
    return _of_launchers[variables]


def _find_by_mpi(launch: tuple[int, int]) -> Job:
    if launch not in _of_launchers:
        rank, size = launch
        local_rank = _read_number("OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
        _of_launchers.setdefault(launch, MpiJob(tuple(range(size)), rank, local_rank))
    return _of_launchers[launch]


def find_world() -> Job:
    """All the processes that were started with this one."""
    if _read_number("SUFFUSE_MPI") == 0:
        return ALONE
    is_grouped = has_group() and dist.group.WORLD not in _inherited
    # A group on MPI has no store.
    if is_grouped and dist.get_world_size() > 1 and dist.get_backend() != "mpi":
        return _find_in_group(tuple(range(dist.get_world_size())))
    launch, variables = _runtime.find_launch(), _read_variables()
    # The innermost launcher counts, and torchrun runs within a task of srun or mpirun.
    is_innermost = variables and (
        "TORCHELASTIC_RUN_ID" in os.environ or launch in (None, variables[:2])
    )
    if variables and is_innermost and variables not in _inherited:
        return _find_by_variables(variables) if variables.size > 1 else ALONE
    return _find_by_mpi(launch) if launch and launch not in _inherited else ALONE


def find_job(mesh: object) -> Job | None:
    """That of a `DeviceMesh`. Any other mesh has None, and lies on all processes."""
    if not is_device_mesh(mesh):
        return None
    if not has_group():
        raise Error("mesh: the process group of this DeviceMesh has been destroyed; make both anew")
    return _find_in_group(list_members(mesh))
