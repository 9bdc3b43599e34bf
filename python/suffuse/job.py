"""The processes that mpirun or srun started. Without a launcher there is one."""

import atexit
import numbers
import os
import reprlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from suffuse import _runtime
from suffuse.errors import Error, JobError

__all__ = ["rank", "set_timeout", "size"]

_OWNER = os.getpid()
_timeout = 300.0
_joined: _runtime.Job | None = None


def _find_launch() -> tuple[int, int]:
    # A forked process inherits the launcher's variables, but is no part of the job.
    return (os.getpid() == _OWNER and _runtime.find_launch()) or (0, 1)


def rank() -> int:
    """This process's rank. Asking does not start MPI."""
    return _find_launch()[0]


def size() -> int:
    """The number of processes."""
    return _find_launch()[1]


def check_timeout(seconds: object) -> float:
    """None stands for what `set_timeout` was given."""
    if seconds is None:
        return _timeout
    if isinstance(seconds, numbers.Real) and not isinstance(seconds, bool) and float(seconds) > 0:
        return float(seconds)
    raise Error(f"timeout: expected seconds above zero, given {reprlib.repr(seconds)}")


def set_timeout(seconds: float) -> None:
    """How long any rank waits for another, from starting MPI to shutting it down."""
    global _timeout
    _timeout = check_timeout(seconds)
    if _joined is not None:
        join()


def join() -> _runtime.Job | None:
    """Starts MPI, unless mpi4py has. None for a process on its own."""
    global _joined
    if size() == 1:
        return None
    try:
        _joined = _runtime.join(_timeout)
    except JobError as error:
        # Whoever finalizes MPI would wait for the processes that never came.
        atexit.register(_abort, error)
        raise
    return _joined


def _summarise(error: BaseException) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def _share(job: _runtime.Job, error: BaseException, timeout: float) -> str:
    return job.share_failure(_summarise(error).encode(errors="replace").decode(), timeout)


@contextmanager
def failing_together(job: _runtime.Job | None, timeout: float) -> Iterator[None]:
    """Around something that all processes do: what one raises, the others raise as a JobError."""
    try:
        yield
    except JobError as error:
        # The runtime has told the others what a signal handler or a callback raised here.
        raise error.__cause__ or error from None
    except BaseException as error:
        if job is None:
            raise
        verdict = _share(job, error, timeout)
        if isinstance(error, Error):
            raise JobError(verdict) from None
        raise


def _abort(error: JobError) -> None:
    """Exits without MPI_Finalize, which makes the launcher end the other processes."""
    if os.getpid() != _OWNER:
        return
    # One write, since the launcher may put another process's text before a separate newline.
    print(f"suffuse: rank {rank()} gives up: {error}\n", end="", file=sys.stderr, flush=True)
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(1)


@atexit.register
def _leave() -> None:
    if _joined is None or os.getpid() != _OWNER:
        return
    # The others may be waiting for this process in something of the user's own.
    if isinstance(uncaught := getattr(sys, "last_value", None), BaseException):
        with suppress(JobError):
            _share(_joined, uncaught, _timeout)
    try:
        _joined.leave()
    except JobError as error:
        _abort(error)
