"""Checks of the plain values that callers pass."""

import numbers
import os
import reprlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from suffuse.errors import Error

MAX_STEPS = 1_000_000
_MAX_DEPTH = 32


def check_depth(name: str, depth: int) -> None:
    """For a container that lies within `depth` others. It stops a list that holds itself."""
    if depth >= _MAX_DEPTH:
        raise Error(f"{name}: it is nested more than {_MAX_DEPTH} deep, or holds itself")


def check_integer(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if low <= number <= high:
            return number
    raise Error(f"{name}: expected an integer from {low} to {high}, given {reprlib.repr(value)}")


def check_steps(steps: object) -> int:
    return check_integer("steps", steps, 1, MAX_STEPS)


def check_word(name: str, value: object) -> str:
    if isinstance(value, str) and value and value.isascii() and value.isprintable():
        return value
    raise Error(f"{name}: expected a name in ASCII, given {reprlib.repr(value)}")


def check_name(subject: str, name: object, known: Sequence[str]) -> str:
    if not isinstance(name, str) or name not in known:
        raise Error(f"{subject}: expected one of {', '.join(known)}, given {reprlib.repr(name)}")
    return name


def check_path(name: str, value: object) -> Path:
    if isinstance(value, str | bytes | os.PathLike):
        with suppress(UnicodeError):
            if (raw := os.fsencode(value)) and b"\0" not in raw:
                return Path(os.fsdecode(raw))
    raise Error(f"{name}: expected a path, given {reprlib.repr(value)}")


def check_devices(devices: object) -> list[int]:
    if devices is None:
        return []
    if not isinstance(devices, list | tuple | range) or not 0 < len(devices[:4097]) <= 4096:
        raise Error(f"devices: expected a list of GPU numbers, given {reprlib.repr(devices)}")
    return [check_integer("devices", device, 0, 4095) for device in devices]


def check_threads(threads: object) -> int | None:
    return None if threads is None else check_integer("threads", threads, 1, 4096)
