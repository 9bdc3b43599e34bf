"""The processes that torchrun, mpirun or srun started, or those of a `torch.distributed` group."""

from suffuse.distributed.jobs import set_timeout
from suffuse.distributed.launchers import find_world

__all__ = ["rank", "set_timeout", "size"]


def rank() -> int:
    """This process's rank among all. Asking waits for no other."""
    return find_world().rank


def size() -> int:
    """The number of processes. Without a launcher there is one."""
    return find_world().size
