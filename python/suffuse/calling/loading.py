"""A bundle on the ranks of a session."""

from dataclasses import replace
from enum import IntEnum

import torch

from suffuse import _runtime
from suffuse.distributed.jobs import Job
from suffuse.sessions import Session
from suffuse.weights.copies import lend
from suffuse.weights.values import Weights


class Release(IntEnum):
    """As the runtime's. Each includes those before it."""

    BUFFERS = 0
    DEVICE = 1
    EVERYTHING = 2


class Loaded:
    def __init__(self, session: Session, bundle: bytes, job: Job) -> None:
        self.ranks = session.start(job)
        self._target = session.resources.target
        self._make_room()
        self._runtime = _runtime.Program(self.ranks, bundle)
        self.cotangents = [name for name, _, _ in self._runtime.cotangents]
        # The compiler may have folded away the use of others.
        self._needed = {name for name, _, _ in self._runtime.weights}
        self.prepared: Weights | None = None
        self.is_released = False

    def _make_room(self) -> None:
        if self._target == "cuda":
            # The runtime cannot allocate what PyTorch has freed but keeps.
            torch.cuda.empty_cache()

    def release(self, what: Release) -> None:
        self._runtime.release(what)
        if what == Release.EVERYTHING:
            self.prepared = None
        self.is_released = True

    def prepare(self, weights: Weights) -> _runtime.Program:
        """The runtime, with these weights."""
        if self.is_released:
            self._make_room()
            self.is_released = False
        if self.prepared is not weights and weights.types:
            old, self.prepared = self.prepared.values if self.prepared else {}, None
            values = ((name, x) for name, x in weights.values.items() if name in self._needed)
            new = {name: x for name, x in values if x is not old.get(name)}
            self._runtime.update_weights(list(lend(new)))
            self.prepared = weights
        return self._runtime

    def doubt_weights(self) -> None:
        """The next call then hands them over again, as other processes may."""
        self.prepared = self.prepared and replace(self.prepared)
