"""Reads files, and names the file in each failure."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from suffuse.errors import Error, blaming

# Keeps a checkpoint that is given in place of JSON from being read whole.
_MAX_JSON_BYTES = 1 << 27


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Says in a failure which file it was about."""
    try:
        with blaming(path):
            yield
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from None


def check_file(path: Path) -> None:
    """Opening a pipe would wait for a writer."""
    if not path.stat().st_size or not path.is_file():
        raise Error("it is empty, or not a file")


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object, which may start with a byte-order mark."""
    check_file(path)
    if (size := path.stat().st_size) > _MAX_JSON_BYTES:
        raise Error(f"expected JSON of at most {_MAX_JSON_BYTES} bytes, given {size}")
    data = path.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise Error("this is a Git LFS pointer; fetch the real file with 'git lfs pull'")
    try:
        value = json.loads(data)
    except ValueError as error:
        raise Error(f"cannot read it as JSON: {error}") from None
    except RecursionError:
        raise Error("cannot read it as JSON: it is nested too deeply") from None
    if not isinstance(value, dict):
        raise Error("expected a JSON object, in braces")
    return value
