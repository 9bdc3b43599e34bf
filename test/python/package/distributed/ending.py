"""Jobs that end badly: `python ending.py FOLDER killed|stopped` under torchrun, or `forked` alone.

Each process that survives writes what it was told, and after how long, to RANK.json.
"""

import json
import multiprocessing
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from checking import Denoiser, assert_near, draw

import suffuse

TIMEOUT = 3


def make_sampler():
    options = {"mesh": {"x": 3}, "layout": (None, None, "x", None), "threads": 1}
    return suffuse.Sampler(Denoiser(), "edm", shape=(1, 3, 9, 5), steps=2, **options)


def note_failure(file, call):
    start = time.monotonic()
    try:
        call()
    except suffuse.JobError as error:
        file.write_text(json.dumps([str(error), time.monotonic() - start]))
        raise


def lose_one(folder, program, victim, number):
    """In the middle of a call that would take hours."""

    def watch(done, _):
        if suffuse.job.rank() == victim and done > 1:
            (folder / "victim").write_text(str(os.getpid()))
            os.kill(os.getpid(), number)

    program()
    call = program.using(timeout=TIMEOUT)
    note_failure(folder / f"{suffuse.job.rank()}.json", lambda: call(steps=10**6, progress=watch))


def first_is_killed(folder, program):
    lose_one(folder, program, 0, signal.SIGKILL)


def one_raises(folder, program):
    program()
    if suffuse.job.rank() == 1:
        raise ValueError("no more data")
    note_failure(folder / f"{suffuse.job.rank()}.json", program)


def one_never_comes(folder, program):
    suffuse.job.set_timeout(1)
    if suffuse.job.rank() != 2:
        note_failure(folder / f"{suffuse.job.rank()}.json", program)


def as_under_ray(folder, program):
    """The script has a thread among others. A process that it forks is on its own."""

    def script():
        conv, x = torch.nn.Conv2d(1, 1, 3, padding=1).requires_grad_(False), draw(1, 1, 6, 4)
        conv.load_state_dict({"weight": draw(1, 1, 3, 3), "bias": draw(1)})
        split = suffuse.compile(conv, (x,), mesh={"x": 3}, layouts=[(None, None, "x", None)])
        shards = split.shards()
        got = split.using(inputs="shard", outputs="shard")(shards.inputs["input"].take(x))
        assert_near(got, shards.outputs[0].take(conv(x)))
        finished.set()

    finished = threading.Event()
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    (thread := threading.Thread(target=script)).start()
    thread.join()
    assert finished.is_set()
    if os.fork() == 0:
        os._exit(suffuse.job.size())
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 1


def in_group(function, folder, program, rank):
    """No launcher has set a variable. Like one on NCCL, this group can carry nothing of a CPU's."""
    store = dist.FileStore(str(folder / "store"), 3)
    dist.init_process_group("fake", store=store, rank=rank, world_size=3)
    function(folder, program)


def fork_all(folder, program):
    """Forking spares each job the imports."""
    import torch.testing._internal.distributed.fake_pg  # noqa: F401

    for function in first_is_killed, one_raises, one_never_comes, as_under_ray:
        (own := folder / function.__name__).mkdir()
        make = multiprocessing.get_context("fork").Process
        processes = [make(target=in_group, args=(function, own, program, r)) for r in range(3)]
        for process in processes:
            process.start()
        for process in processes:
            process.join(60)
            process.kill()
        (own / "statuses.json").write_text(json.dumps([x.exitcode for x in processes]))


if __name__ == "__main__":
    folder, how = Path(sys.argv[1]), sys.argv[2]
    program = suffuse.load(folder / "sampler.sfb", threads=1)
    if how == "forked":
        fork_all(folder, program)
    else:
        # torchrun would end the others before they could say what they know.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        lose_one(folder, program, 2, {"killed": signal.SIGKILL, "stopped": signal.SIGSTOP}[how])
