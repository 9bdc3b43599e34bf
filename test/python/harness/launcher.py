"""Runs commands under a real mpirun or torchrun."""

import os
import subprocess
import sys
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
    with _running(words[:-1], os.environ | (environment or {})) as process:
        yield process


def find_environment():
    """For a script that imports what the test does, and whose Gloo stays on the loopback."""
    path = os.pathsep.join(sys.path)
    return os.environ | {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def torchrun(count, *command, environment=None):
    """As `started`, for a Python script."""
    words = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    words += ["--local-addr", "127.0.0.1", "--nproc-per-node", count, *command]
    return _running(list(map(str, words)), find_environment() | (environment or {}))


@contextmanager
def _running(words, env):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(words, text=True, env=env, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def finish(process, patience=PATIENCE):
    """The exit status, and all that the ranks and their launcher printed."""
    printed, _ = process.communicate(timeout=patience)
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
