"""What the programs of one module share: ranks, and copies of the weights."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from suffuse import _runtime, job
from suffuse.errors import Error
from suffuse.weights.copies import Copies


@dataclass(frozen=True)
class Resources:
    """What the ranks run on. Without threads or devices, the runtime chooses."""

    target: str
    threads: int | None
    devices: tuple[int, ...]


class Session:
    """The ranks start with the first program that is called, and end with the last."""

    def __init__(self, resources: Resources, copies: Copies | None = None) -> None:
        self.resources = resources
        self.copies = copies or Copies()
        self._ranks: weakref.ref[_runtime.Session] | None = None
        self._kept: _runtime.Session | None = None
        # By process, since a forked one lacks the thread that has the turn.
        self._turns: dict[int, threading.RLock] = {}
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

    def start(self, is_spread: bool) -> _runtime.Session:
        """For the thread that has the turn."""
        ranks = self._ranks() if self._ranks else None
        if ranks is None or ranks.is_forked:
            threads, devices = self.resources.threads, self.resources.devices
            ranks = _runtime.Session(threads, devices, job.join() if is_spread else None)
            self._ranks = weakref.ref(ranks)
            # Each process collects its garbage at another time, and all must have the same.
            self._kept = ranks if is_spread else None
        return ranks


_sessions = WeakIdKeyDictionary()


def find_session(module: nn.Module, resources: Resources, rank_count: int) -> Session:
    copies, sessions = _sessions.setdefault(module, (Copies(), {}))  # type: ignore[no-untyped-call]
    session: Session = sessions.setdefault((resources, rank_count), Session(resources, copies))
    return session
