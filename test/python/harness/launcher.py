"""Runs commands under a real mpirun."""

import os
import subprocess
import time
from contextlib import contextmanager, suppress

# Containers run as root, and tests start more processes than there are cores.
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
# Far above every deadline that a test sets, and below the default one.
PATIENCE = 120


@contextmanager
def started(commands, environment=None, options=()):
    """Yields mpirun with one command for each rank, and ends it if the test has not."""
    words = [*MPIRUN, *options]
    for command in commands:
        words += ["-n", "1", *map(str, command), ":"]
    env = os.environ | (environment or {})
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(words[:-1], text=True, env=env, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def finish(process):
    """The exit status, and all that the ranks and mpirun printed."""
    printed, _ = process.communicate(timeout=PATIENCE)
    return process.returncode, printed


def launch(commands, environment=None, options=()):
    with started(commands, environment, options) as process:
        return finish(process)


def succeed(commands, environment=None, options=()):
    status, printed = launch(commands, environment, options)
    assert status == 0, printed
    return printed


def wait_for(find):
    """The first value of `find` that is true. Files that it reads need not exist yet."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError):
            if found := find():
                return found
        time.sleep(0.02)
    raise TimeoutError
