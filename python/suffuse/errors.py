"""How the package reports a failure."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """A failure to compile, load, save or call. The message names the cause."""

    # Tracebacks show the name that users catch.
    __module__ = "suffuse"


class JobError(Error):
    """A failure that all processes of a job raise together. The message names the rank at fault."""

    __module__ = "suffuse"


class TraceError(Error):
    """A module cannot be captured. The message begins with the line at fault, if there is one."""


@contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Starts the message of any `Error` with `subject`."""
    try:
        yield
    except Error as error:
        raise Error(f"{subject}: {error}") from None


@contextmanager
def tidying_diagnostics() -> Iterator[None]:
    """Drops what only helps those who write IR: columns, carets and advice in its syntax."""
    try:
        yield
    except Error as error:
        kept = re.sub(r"\n\^$|\n.*: note: or, in IR, .*", "", str(error), flags=re.MULTILINE)
        raise Error(re.sub(r"(:\d+):1: (?:error: |(?=note: ))", r"\1: ", kept)) from None
