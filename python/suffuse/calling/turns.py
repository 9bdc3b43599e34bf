"""Under a launcher, pairs each call with the same call in the other processes.

The threads of each process arrive in an order of their own. So rank 0 announces the call that it
is about to make, and in the other processes the thread that has that call goes next.
"""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from suffuse import _runtime, job
from suffuse.calling.seeds import Seed
from suffuse.errors import Error


class _Announcement(NamedTuple):
    seed: Seed
    # The inputs that require gradients.
    tracked: Sequence[str]
    is_main: bool
    is_alone: bool
    # Of the call's arguments, where the thread does not tell which call it is.
    digest: str | None


_turn = threading.Condition()
# The call that rank 0 waits in, until a thread here takes it up.
_next: _Announcement | None = None


@contextmanager
def taking_turn() -> Iterator[None]:
    """Around anything for which the processes wait for each other."""
    global _next
    with _turn:
        try:
            yield
        finally:
            # Whatever this thread came to, it has ended the barrier that rank 0 was in.
            _next = None
            _turn.notify_all()


def _await_other(call: _Announcement, timeout: float) -> None:
    # Rank 0 must hear of it before its own time is up.
    if not _turn.wait_for(lambda: _next is not call, timeout / 2):
        raise Error("no thread has made the call that rank 0 is in, with the same inputs")


def await_call(
    joined: _runtime.Job,
    seed: Seed,
    tracked: Sequence[str],
    find_digest: Callable[[], str | None],
    timeout: float,
) -> tuple[Seed, tuple[str, ...]]:
    """Returns rank 0's `seed` and `tracked` once all are here. A call in parts has no digest."""
    global _next
    is_main = threading.current_thread() is threading.main_thread()
    is_alone = threading.active_count() <= 2 - is_main
    if not is_main and not is_alone and find_digest() is None:
        raise Error(
            "under a launcher, calls from several threads are told apart by their inputs; pass "
            "whole ones in every process, or call from the main thread"
        )
    digest = None if is_main or job.rank() else find_digest()
    own = _Announcement(seed, tracked, is_main, is_alone, digest)

    def is_own(call: _Announcement) -> bool:
        if (is_main and (call.is_main or is_alone)) or (is_alone and call.is_alone):
            return True
        return call.digest is not None and call.digest == find_digest()

    while True:
        if _next is None:
            note = joined.broadcast("start a call", json.dumps(own), timeout)
            _next = _Announcement(*json.loads(note))
            _turn.notify_all()
        call = _next
        if job.rank() == 0 or is_own(call):
            _next = None
            return call.seed, tuple(call.tracked)
        _await_other(call, timeout)
