"""How the processes of a job find each other, in a key-value store of `torch.distributed`."""

import os
import time
import uuid
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed

from suffuse.errors import JobError
from suffuse.support.digests import digest

# Beyond this, a deadline would not fit the clocks of PyTorch and Gloo.
FOREVER = timedelta(days=3650)
# Its stores are declared nowhere that a type checker looks.
_dist: Any = torch.distributed
_PERIOD = 0.01
_MOST_NAMED = 8


def as_duration(seconds: float) -> timedelta:
    return timedelta(seconds=min(seconds, FOREVER.total_seconds()))


def within(store: Any, prefix: str) -> Any:
    return _dist.PrefixStore(prefix, store)


def open_launchers_store(host: str, port: int, rank: int, timeout: float) -> Any:
    """The one that `init_process_group` uses, before or after. That is left for the user."""
    has_agent = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    return _dist.TCPStore(
        host,
        port,
        is_master=rank == 0 and not has_agent,
        timeout=as_duration(timeout),
        wait_for_workers=False,
        multi_tenant=True,
    )


def _poll(list_missing: Callable[[], list[int]], deadline: float, timeout: float) -> None:
    """A store's own `wait` would keep the user's threads from it, and names no one."""
    while missing := list_missing():
        if time.monotonic() > deadline:
            more = f" and {len(missing) - _MOST_NAMED} more" * (len(missing) > _MOST_NAMED)
            raise JobError(
                f"rank{'s' * (len(missing) > 1)} {', '.join(map(str, missing[:_MOST_NAMED]))}{more}"
                f" did not come within {timeout:g} s to join the job; all processes of a mesh must "
                "call its programs, or set SUFFUSE_MPI=0 to run each alone"
            )
        time.sleep(_PERIOD)


def meet(store: Any, members: tuple[int, ...], rank: int, timeout: float) -> Any:
    """Waits for all `members`, and gives a part of the store that is theirs, and empty.

    A store outlives processes that torchrun restarts, and so may hold anything. So each process
    asks with a new token, and rank 0 answers each token with a name that it has just made up.
    """
    store = within(store, f"suffuse/{digest(members)[:16]}")
    name, deadline = uuid.uuid4().hex, time.monotonic() + timeout
    missing = list(range(len(members)))
    if rank > 0:
        store.set(f"question/{rank}", name)
        _poll(lambda: [] if store.check([f"answer/{name}"]) else [0], deadline, timeout)
        name = store.get(f"answer/{name}").decode()
    store.set(f"{name}/present/{rank}", "1")

    def list_missing() -> list[int]:
        if store.check([f"{name}/present/{each}" for each in missing]):
            return []
        missing[:] = [each for each in missing if not store.check([f"{name}/present/{each}"])]
        for each in missing if rank == 0 else ():
            if store.check([f"question/{each}"]):
                store.set(f"answer/{store.get(f'question/{each}').decode()}", name)
        return missing

    _poll(list_missing, deadline, timeout)
    return within(store, name)
