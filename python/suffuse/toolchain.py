"""The compiler's native module, which is loaded on first use. A saved program runs without it."""

import importlib
import threading
from typing import Any

from suffuse.errors import Error
from suffuse.placement.options import Options

# torch.export and LLVM both keep global state.
COMPILER_TURN = threading.RLock()


def _call(function: str, *arguments: object) -> Any:
    try:
        module = importlib.import_module("suffuse._compiler")
    except ImportError as error:
        raise Error(f"this needs the compiler, and only the runtime loads here: {error}") from None
    with COMPILER_TURN:
        return getattr(module, function)(*arguments)


def compile(source: str, options: Options) -> tuple[bytes, str, str]:
    """Returns the bundle, its report as JSON, and its explanation."""
    return tuple(_call("compile", source, options))


def print_after(source: str, phase: str, options: Options) -> str:
    return str(_call("print_after", source, phase, options))


def check_batch(source: str) -> None:
    """Refuses a program that mixes the examples which its arguments' layouts keep apart."""
    _call("check_batch", source)
