"""How the package reports a failure."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """A failure to compile, load, save or call. The message names the cause."""

    # Tracebacks show the name that users catch.
    __module__ = "suffuse"


class JobError(Error):
    """A failure that all processes of a job raise together. The message names the rank at fault."""

    __module__ = "suffuse"


@contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Starts the message of any `Error` with `subject`."""
    try:
        yield
    except Error as error:
        raise Error(f"{subject}: {error}") from None
