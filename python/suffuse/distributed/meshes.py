"""A `DeviceMesh` as a mesh of ours: its positions, in row-major order, are the ranks."""

import reprlib
from typing import TypeGuard

from torch.distributed.device_mesh import DeviceMesh

from suffuse.errors import Error


def is_device_mesh(value: object) -> TypeGuard[DeviceMesh]:
    return isinstance(value, DeviceMesh)


def list_members(mesh: DeviceMesh) -> tuple[int, ...]:
    """Their global ranks."""
    if mesh.get_coordinate() is None:
        raise Error(
            f"mesh: this process, of global rank {mesh.get_rank()}, is not in the DeviceMesh; use "
            "it only in its own processes, or pass the sub-mesh that this one is in"
        )
    return tuple(mesh.mesh.flatten().tolist())


def find_sizes(mesh: DeviceMesh) -> dict[str, int]:
    unnamed = ["x"] if mesh.ndim == 1 else [f"x{index}" for index in range(mesh.ndim)]
    return dict(zip(mesh.mesh_dim_names or unnamed, mesh.shape, strict=True))


def describe_mesh(mesh: DeviceMesh) -> str:
    return f"{find_sizes(mesh)} of the processes {reprlib.repr(list(list_members(mesh)))}"
