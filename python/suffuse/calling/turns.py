"""Under a launcher, pairs each call with the same call in the other processes.

The threads of each process arrive in an order of their own. So rank 0 announces the call that it
is about to make, and in the other processes the thread that has that call goes next.
"""

import json
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from suffuse.calling.seeds import Seed
from suffuse.distributed.gloo import CarrierThread
from suffuse.distributed.jobs import Job
from suffuse.errors import Error


class _Announcement(NamedTuple):
    seed: Seed
    # The inputs that require gradients.
    tracked: Sequence[str]
    is_main: bool
    is_alone: bool
    # Of the call's arguments, where the thread does not tell which call it is.
    digest: str | None


def _await_other(job: Job, call: _Announcement, timeout: float) -> None:
    # Rank 0 must hear of it before its own time is up.
    if not job.turn.wait_for(lambda: job.announced is not call, timeout / 2):
        raise Error(
            "no thread has made the call that rank 0 is in, with the same inputs; off the main "
            "thread, all processes must pass the same, and so draw the same noise"
        )


def await_call(
    job: Job,
    caller: threading.Thread,
    seed: Seed,
    tracked: Sequence[str],
    find_digest: Callable[[], str | None],
    timeout: float,
) -> tuple[Seed, tuple[str, ...]]:
    """Returns rank 0's `seed` and `tracked` once all are here. A call in parts has no digest.

    A backward pass has the `caller` of its forward pass, since autograd has threads of its own.
    """
    main = threading.main_thread()
    # Ray runs a whole script on a thread of its own.
    is_main = caller is main or (caller is job.founder and find_digest() is None)
    others = set(threading.enumerate()) - {main, caller, threading.current_thread()}
    is_alone = all(isinstance(each, CarrierThread) for each in others)
    if not is_main and not is_alone and find_digest() is None:
        raise Error(
            "under a launcher, calls from several threads are told apart by their inputs; pass "
            "whole ones in every process, or call from the main thread"
        )
    digest = None if is_main or job.rank else find_digest()
    own = _Announcement(seed, tracked, is_main, is_alone, digest)

    def is_own(call: _Announcement) -> bool:
        if (is_main and (call.is_main or is_alone)) or (is_alone and call.is_alone):
            return True
        return call.digest is not None and call.digest == find_digest()

    while True:
        if job.announced is None:
            notes = job.all_gather("start a call", "" if job.rank else json.dumps(own), timeout)
            job.announced = _Announcement(*json.loads(notes[0]))
            job.turn.notify_all()
        call = job.announced
        if job.rank == 0 or is_own(call):
            job.announced = None
            return call.seed, tuple(call.tracked)
        _await_other(job, call, timeout)
