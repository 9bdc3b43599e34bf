"""How the package reports a failure."""

import linecache
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple


class Error(Exception):
    """A failure to compile, load, save or call. The message names the cause."""

    # Tracebacks show the name that users catch.
    __module__ = "suffuse"


class JobError(Error):
    """A failure that all processes of a job raise together. The message names the rank at fault."""

    __module__ = "suffuse"


class TraceError(Error):
    """A module cannot be captured. The message begins with the line at fault, if there is one."""

    # The path of the submodule that the line is in, where that is known.
    module = ""


class StateError(TraceError):
    """A call leaves something for the next. Tracing again with its state carried may succeed."""

    def __init__(self, message: str, needs_line: bool = False) -> None:
        super().__init__(message)
        # Whether it is raised below the user's line, which the message does not have yet.
        self.needs_line = needs_line


class FallbackWarning(UserWarning):
    """Part of a parallelized model runs in PyTorch. The message says which line, and why."""

    __module__ = "suffuse"


class Diagnostic(NamedTuple):
    """An error of the compiler, or a note on the error before it."""

    is_note: bool
    # Empty if the place is unknown.
    file: str
    line: int
    message: str


class CompileError(Error):
    """The compiler refuses a program. The message shows each line that it blames."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(diagnostics)
        # One note is only for those who write IR.
        self.diagnostics = [x for x in diagnostics if not x.message.startswith("or, in IR")]

    def __str__(self) -> str:
        lines, last = [], None
        for is_note, file, line, message in self.diagnostics:
            place = f"{file}:{line}: " if file else ""
            lines.append(f"{place}{'note: ' * is_note}{message}")
            if (place != last or not is_note) and (source := linecache.getline(file, line)):
                lines.append(source.rstrip())
            last = place
        return "\n".join(lines)


@contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Starts the message of any `Error` with `subject`."""
    try:
        yield
    except Error as error:
        raise Error(f"{subject}: {error}") from None
