"""What has been traced and compiled before, on disk.

An entry is a file named after the digest of all that it depends on, and is whole before it gets
that name. So processes share the folder without a lock. An entry that cannot be read is a miss, and
one that cannot be written is left out.
"""

import functools
import hashlib
import io
import operator
import os
import pickle
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch._ops import OpOverload

from suffuse import _runtime
from suffuse.errors import blaming
from suffuse.support.digests import digest

_ENDING = ".suffuse-cache"
_CHECKSUM_BYTES = 32


def _find_limit() -> int:
    if (size := os.environ.get("SUFFUSE_CACHE_SIZE") or "2 GiB") == "0":
        return 0
    with blaming("SUFFUSE_CACHE_SIZE"):
        return _runtime.parse_bytes(size.encode(errors="replace").decode())


def is_enabled() -> bool:
    return _find_limit() > 0


def _find_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "suffuse", "programs")
    return Path(os.path.expanduser(os.environ.get("SUFFUSE_CACHE_DIR") or usual))  # noqa: PTH111


@functools.cache
def _describe_installation() -> str:
    files = sorted(x for x in Path(__file__).parent.rglob("*") if x.suffix in (".py", ".so"))
    stamps = [(str(x), x.stat().st_size, x.stat().st_mtime_ns) for x in files if x.exists()]
    return digest(stamps, sys.version, torch.__version__, np.__version__)


def _find_file(key: str) -> Path:
    return _find_folder() / (digest(key, _describe_installation()) + _ENDING)


def _sum(file: Path, data: bytes) -> bytes:
    return hashlib.sha256(file.name.encode() + data).digest()


def _find_op(name: str) -> object:
    return operator.attrgetter(name)(torch.ops)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return (_find_op, (str(value),)) if isinstance(value, OpOverload) else NotImplemented


def load(key: str) -> Any:
    """None if there is no such entry."""
    if not is_enabled():
        return None
    # Unpickling raises whatever the classes of an entry do.
    with suppress(Exception):
        file = _find_file(key)
        with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:  # noqa: PTH123
            status = os.fstat(stream.fileno())
            # An entry holds native code, which no one else may have put there.
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                return None
            checksum, data = stream.read(_CHECKSUM_BYTES), stream.read()
        if checksum == _sum(file, data):
            with suppress(OSError):
                os.utime(file)
            return pickle.loads(data)
    return None


def store(key: str, value: object) -> None:
    if not (limit := _find_limit()):
        return
    # A class that is defined within a function cannot be pickled.
    with suppress(OSError, pickle.PicklingError, AttributeError, TypeError):
        _Pickler(buffer := io.BytesIO()).dump(value)
        file, data = _find_file(key), buffer.getvalue()
        if len(data) + _CHECKSUM_BYTES > limit:
            return
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        # With this ending, what a killed process has left is evicted like the rest.
        descriptor, draft = tempfile.mkstemp(_ENDING, "draft", file.parent)
        try:
            with open(descriptor, "wb") as stream:  # noqa: PTH123
                stream.write(_sum(file, data) + data)
            Path(draft).replace(file)
        finally:
            Path(draft).unlink(missing_ok=True)
        _evict(file.parent, limit)


def _evict(folder: Path, limit: int) -> None:
    """Those that were used longest ago go first."""
    entries = []
    for file in folder.glob(f"*{_ENDING}"):
        with suppress(FileNotFoundError):
            status = file.stat()
            entries.append((status.st_mtime_ns, status.st_size, file))
    for _, size, file in sorted(entries, reverse=True):
        if (limit := limit - size) < 0:
            with suppress(OSError):
                file.unlink()
