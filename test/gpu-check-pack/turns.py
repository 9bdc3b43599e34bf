"""The workers compile side by side, and take turns where one needs the whole GPU."""

import fcntl
from contextlib import contextmanager

import torch


class Turns:
    def __init__(self, file):
        self.file = file

    @contextmanager
    def holding(self, kind, suffix=""):
        with self.file.with_suffix(suffix).open("a") as lock:
            fcntl.flock(lock, kind)
            try:
                yield
            finally:
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()
                    torch.cuda.empty_cache()
                # Forked helpers of torch.compile may keep the file open.
                fcntl.flock(lock, fcntl.LOCK_UN)

    def sharing(self):
        return self.holding(fcntl.LOCK_SH)

    def alone(self):
        return self.holding(fcntl.LOCK_EX)

    def with_most_memory(self):
        """Others go on meanwhile, unless they need as much."""
        return self.holding(fcntl.LOCK_EX, ".memory")
