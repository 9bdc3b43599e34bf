"""How the package reports a failure."""


class Error(Exception):
    """A failure to compile, load, save or call. The message names the cause."""

    # Tracebacks show the name that users catch.
    __module__ = "suffuse"
