"""How much memory the ranks of one `parallelize` may use, and which modules hold it."""

import json
import weakref
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from suffuse import _runtime
from suffuse.calling.loading import Release
from suffuse.distributed.jobs import Job
from suffuse.distributed.launchers import find_world
from suffuse.parallel.settings import Settings
from suffuse.sessions import Resources
from suffuse.support.meta import has_values

# The rest is for inputs, results, transports, and what PyTorch computes between the programs.
_SHARE_OF_FREE = 0.9


class _Place(NamedTuple):
    """Where a rank runs."""

    free_bytes: int
    # Whether that is where the user's tensors are, so that it can read weights as they lie.
    is_home: bool


def _count_on_host(job: Job) -> int:
    return (job if job.size > 1 else find_world()).local_size or job.count_on_host()


def _list_gpus(resources: Resources, job: Job, rank_count: int) -> list[int]:
    """That of each rank of this process."""
    gpus = resources.devices or range(torch.cuda.device_count())
    if job.size == 1:
        return [gpus[rank % len(gpus)] for rank in range(rank_count)]
    if resources.gpu is not None and not resources.devices:
        return [resources.gpu]
    return [gpus[(job.local_rank or job.rank) % len(gpus)]]


def list_places(resources: Resources, job: Job, rank_count: int) -> list[_Place]:
    """Those of this process. None where threads share the weights, or PyTorch sees no GPU."""
    if resources.target == "cpu":
        is_shared = job.size == 1
        return (
            []
            if is_shared
            else [_Place(_runtime.find_free_host_bytes() // _count_on_host(job), True)]
        )
    if not torch.cuda.is_available():
        return []
    torch.cuda.empty_cache()
    sharers = Counter(_list_gpus(resources, job, rank_count))
    return [
        _Place(torch.cuda.mem_get_info(gpu)[0] // count, gpu == resources.gpu)
        for gpu, count in sharers.items()
    ]


def _round_down(count: int) -> int:
    """So that the next process, with a little more or less, finds its programs in the cache."""
    dropped = max(count.bit_length() - 5, 0)
    return count >> dropped << dropped


def count_borrowed(weights: Iterable[Tensor], target: str) -> int:
    return sum(x.nbytes for x in weights if x.device.type == target and has_values(x))


class Holder(Protocol):
    def release(self, what: Release) -> None: ...


@dataclass(frozen=True)
class Holding:
    component: str
    buffer_bytes: int
    weight_bytes: int


class Budget:
    def __init__(self) -> None:
        # As they were before any program took memory.
        self._places: dict[Resources, list[_Place]] = {}
        # The one that was called last is at the end.
        self._holdings: weakref.WeakKeyDictionary[Holder, Holding] = weakref.WeakKeyDictionary()

    def find_limit(self, settings: Settings, resources: Resources, borrowed: int = 0) -> int | None:
        """For a module that has `borrowed` bytes of weights on its device already."""
        if settings.memory_limit is not None:
            return settings.memory_limit
        if resources not in self._places:
            job = settings.job
            with job.together():
                own = list_places(resources, job, settings.rank_count)
                notes = job.all_gather("agree on their free memory", json.dumps(own))
            self._places[resources] = [_Place(*x) for note in notes for x in json.loads(note)]
        limits = [
            _round_down(int(_SHARE_OF_FREE * free)) + borrowed * is_home
            for free, is_home in self._places[resources]
        ]
        return min(limits, default=None)

    def admit(self, holder: Holder, wanted: Holding, limit: int | None, offloads: bool) -> None:
        """Has the modules that were called longest ago make room: first buffers, then weights."""
        holdings = self._holdings
        is_held = holdings.pop(holder, None) == wanted
        for other, held in list(holdings.items()) if offloads else ():
            if held.component != wanted.component:
                other.release(Release.DEVICE)
                del holdings[other]
        if limit is not None and not is_held:
            excess = sum(x.buffer_bytes + x.weight_bytes for x in (*holdings.values(), wanted))
            self._free(excess - limit)
        holdings[holder] = wanted

    def _free(self, excess: int) -> None:
        holdings = self._holdings
        for holder, held in list(holdings.items()):
            if excess > 0 and held.buffer_bytes:
                holder.release(Release.BUFFERS)
                holdings[holder], excess = replace(held, buffer_bytes=0), excess - held.buffer_bytes
        for holder, held in list(holdings.items()):
            if excess > 0 and held.weight_bytes:
                holder.release(Release.DEVICE)
                excess -= holdings.pop(holder).weight_bytes
