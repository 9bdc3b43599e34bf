"""What the programs of one module share: ranks, and copies of the weights."""

import os
import socket
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from suffuse import _runtime
from suffuse.distributed.jobs import Job
from suffuse.distributed.launchers import ALONE, find_world
from suffuse.errors import Error
from suffuse.weights.copies import Copies


@dataclass(frozen=True)
class Resources:
    """What the ranks run on. Without threads or devices, the runtime chooses."""

    target: str
    threads: int | None
    devices: tuple[int, ...]
    # That of a `DeviceMesh`. Without one, the ranks are all the processes that were started.
    job: Job | None = None
    # The one that the user's tensors are on.
    gpu: int | None = field(default=None, compare=False, repr=False)


class Session:
    """The ranks start with the first program that is called, and end with the last."""

    def __init__(self, resources: Resources, copies: Copies | None = None) -> None:
        self.resources = resources
        self.copies = copies or Copies()
        self._ranks: weakref.ref[_runtime.Session] | None = None
        self._kept: _runtime.Session | None = None
        # By process, since a forked one lacks the thread that has the turn.
        self._turns: dict[int, threading.RLock] = {}
        self._jobs: dict[int, Job] = {}
        self._caller = threading.local()

    @property
    def turn(self) -> "threading.RLock":
        return self._turns.setdefault(os.getpid(), threading.RLock())

    @contextmanager
    def entering(self) -> Iterator[None]:
        if getattr(self._caller, "is_inside", False):
            raise Error(
                "a program cannot be called or updated from within its own call, nor from within "
                "that of another program of its module"
            )
        try:
            self._caller.is_inside = True
            yield
        finally:
            self._caller.is_inside = False

    def find_job(self, rank_count: int) -> Job:
        """It stays the same once asked for. A program of one rank runs in each process alone."""
        if rank_count == 1:
            return ALONE
        if os.getpid() not in self._jobs:
            job = self.resources.job or find_world()
            self._jobs[os.getpid()] = ALONE if job.is_forked else job
        return self._jobs[os.getpid()]

    def _choose_devices(self, job: Job) -> tuple[int, ...]:
        """Each process takes the GPU of its tensors, unless a script has put them all on one."""
        devices, gpu = self.resources.devices, self.resources.gpu
        if job.size == 1 or self.resources.target != "cuda":
            return devices
        own = "" if gpu is None else f"{socket.gethostname()} {gpu}"
        places = job.all_gather("choose their GPUs", own)
        are_apart = all(places) and len(set(places)) == len(places)
        return (gpu,) if not devices and are_apart and gpu is not None else devices

    def start(self, job: Job) -> _runtime.Session:
        """For the thread that has the turn."""
        ranks = self._ranks() if self._ranks else None
        if ranks is None or ranks.is_forked:
            threads, devices = self.resources.threads, self._choose_devices(job)
            host = job if job.size > 1 else find_world()
            ranks = _runtime.Session(threads, devices, job.join(), host.local_rank, host.local_size)
            self._ranks = weakref.ref(ranks)
            # Each process collects its garbage at another time, and all must have the same.
            self._kept = ranks if job.size > 1 else None
        return ranks


_sessions = WeakIdKeyDictionary()


def find_session(module: nn.Module, resources: Resources, rank_count: int) -> Session:
    copies, sessions = _sessions.setdefault(module, (Copies(), {}))  # type: ignore[no-untyped-call]
    session: Session = sessions.setdefault((resources, rank_count), Session(resources, copies))
    return session
