"""The processes that run a program together, one for each rank."""

import atexit
import multiprocessing.util
import numbers
import os
import re
import reprlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from suffuse import _runtime
from suffuse.distributed.gloo import Carrier
from suffuse.errors import Error, JobError

_timeout = 300.0
_joined: dict["Job", None] = {}


def check_timeout(seconds: object) -> float:
    """None stands for what `set_timeout` was given."""
    if seconds is None:
        return _timeout
    if isinstance(seconds, numbers.Real) and not isinstance(seconds, bool) and float(seconds) > 0:
        return float(seconds)
    raise Error(f"timeout: expected seconds above zero, given {reprlib.repr(seconds)}")


def set_timeout(seconds: float) -> None:
    """How long any rank waits for another, from joining a job to leaving it."""
    global _timeout
    _timeout = check_timeout(seconds)
    for job in _joined:
        if job._native and not job.is_forked:
            job._connect()


def _summarise(error: BaseException) -> str:
    summary = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return summary.encode(errors="replace").decode()


class Job:
    """This class itself is a process on its own. Nothing waits until the job is joined."""

    def __init__(
        self,
        members: tuple[int, ...] = (0,),
        rank: int = 0,
        local_rank: int | None = None,
        local_size: int | None = None,
    ) -> None:
        # For each rank, the launcher's number for its process.
        self.members, self.rank, self.size = members, rank, len(members)
        # Among all processes of this host, in the job or not, if the launcher has said so.
        self.local_rank, self.local_size = local_rank, local_size
        self.founder = threading.current_thread()
        # Held by the thread whose barriers these are.
        self.turn = threading.Condition()
        # The call that rank 0 waits in, until a thread here takes it up.
        self.announced: Any = None
        self.has_warned_of_inputs = False
        self._owner = os.getpid()
        self._native: _runtime.Job | None = None

    @property
    def is_forked(self) -> bool:
        """Whether it was left behind in a parent process."""
        return os.getpid() != self._owner

    def _connect(self) -> _runtime.Job | None:
        """Again only to change the timeout."""
        return None

    def _leave(self, uncaught: BaseException | None) -> None:
        """At exit."""

    def join(self) -> _runtime.Job | None:
        """Waits for the other processes, the first time. None for a process on its own."""
        if self._native is None and self.size > 1:
            with self.turn:
                if self._native is None:
                    # Also if joining fails, as it may have started threads.
                    _joined[self] = None
                    # A child that multiprocessing has forked runs nothing of `atexit`.
                    if multiprocessing.parent_process():
                        multiprocessing.util.Finalize(None, _leave_all, exitpriority=0)
                    self._native = self._connect()
        return self._native

    def all_gather(self, purpose: str, note: str, timeout: float | None = None) -> list[str]:
        """The notes of all processes, by rank. `purpose` is as in "agree on free memory"."""
        if (native := self.join()) is None:
            return [note]
        with self.turn:
            return native.all_gather(purpose, note, check_timeout(timeout))

    def count_on_host(self) -> int:
        """How many of its processes share this host, this one included."""
        return len(native.host_ranks) if (native := self.join()) else 1

    @contextmanager
    def together(self, timeout: float | None = None) -> Iterator[None]:
        """Around what all processes do: what one raises, the others raise as a JobError."""
        if self.size == 1:
            yield
            return
        with self.turn:
            try:
                with self._sharing_failures(check_timeout(timeout)):
                    yield
            except JobError as error:
                # The runtime has told the others what a signal handler or a callback raised here.
                raise error.__cause__ or self._name_members(error) from None
            finally:
                # Whatever this thread came to, it has ended the barrier that rank 0 was in.
                self.announced = None
                self.turn.notify_all()

    @contextmanager
    def _sharing_failures(self, timeout: float) -> Iterator[None]:
        native = self.join()
        assert native
        try:
            yield
        except JobError:
            raise
        except BaseException as error:
            verdict = native.share_failure(_summarise(error), timeout)
            if isinstance(error, Error):
                raise JobError(verdict) from None
            raise

    def _name_members(self, error: JobError) -> JobError:
        """The ranks of a sub-mesh are not those that the launcher shows."""
        lists = re.findall(r"\branks? (\d+(?:(?:, | and )\d+)*)", str(error))
        named = dict.fromkeys(map(int, re.findall(r"\d+", " ".join(lists))))
        if self.members != tuple(range(self.size)) and named:
            known = (rank for rank in named if rank < self.size)
            legend = ", ".join(f"{rank} is global rank {self.members[rank]}" for rank in known)
            error.args = (f"{error} (in this mesh, {legend})",)
        return error


class MpiJob(Job):
    def _connect(self) -> _runtime.Job | None:
        """Starts MPI, unless mpi4py has."""
        try:
            return _runtime.join(_timeout)
        except JobError as error:
            # Whoever finalizes MPI would wait for the processes that never came.
            atexit.register(self._abort, error)
            raise

    def _abort(self, error: JobError) -> None:
        """Exits without MPI_Finalize, which makes the launcher end the other processes."""
        if self.is_forked:
            return
        # One write, since the launcher may put another process's text before a separate newline.
        print(f"suffuse: rank {self.rank} gives up: {error}\n", end="", file=sys.stderr, flush=True)
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(1)

    def _leave(self, uncaught: BaseException | None) -> None:
        if (native := self._native) is None:
            return
        # The others may be waiting for this process in something of the user's own.
        if uncaught:
            with suppress(JobError):
                native.share_failure(_summarise(uncaught), _timeout)
        try:
            native.leave()
        except JobError as error:
            self._abort(error)


class GlooJob(Job):
    def __init__(self, open_store: Callable[[float], Any], *place: Any) -> None:
        """`open_store` takes a timeout, and gives a store that all its processes reach."""
        super().__init__(*place)
        self._open_store = open_store
        self._carrier: Carrier | None = None

    def _connect(self) -> _runtime.Job:
        if self._carrier is None:
            self._carrier = Carrier(self._open_store, self.members, self.rank, _timeout)
        return self._carrier.relay.join(_timeout)

    def _leave(self, uncaught: BaseException | None) -> None:
        """Waits for no one: the launcher ends the others only once this process has ended."""
        cause = f": {_summarise(uncaught)}" if uncaught else ""
        if self._carrier:
            self._carrier.leave(f"rank {self.rank} has exited{cause}")


@atexit.register
def _leave_all() -> None:
    uncaught = getattr(sys, "last_value", sys.exception())
    while _joined:
        job, _ = _joined.popitem()
        if not job.is_forked:
            job._leave(uncaught if isinstance(uncaught, BaseException) else None)
