"""The compiler's native module, which is loaded on first use. A saved program runs without it."""

import functools
import importlib
import os
import threading
from typing import Any

from suffuse import caching
from suffuse.errors import Error
from suffuse.placement.options import Options
from suffuse.support.digests import digest

# torch.export and LLVM both keep global state.
COMPILER_TURN = threading.RLock()

_PROBE = """
func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {
  %y = arith.addf %x, %x : tensor<64xf32>
  return %y : tensor<64xf32>
}
"""


def _call(function: str, *arguments: object) -> Any:
    try:
        module = importlib.import_module("suffuse._compiler")
    except ImportError as error:
        raise Error(f"this needs the compiler, and only the runtime loads here: {error}") from None
    with COMPILER_TURN:
        return getattr(module, function)(*arguments)


@functools.cache
def _describe_target(target: str, *environment: object) -> str:
    """A small bundle shows what the target means here: the processor, the GPU, and the tools."""
    return digest(_call("compile", _PROBE, Options(target, False, False, None, [])))


def compile(source: str, options: Options) -> tuple[bytes, str, str]:
    """Returns the bundle, its report as JSON, and its explanation."""
    if not caching.is_enabled():
        return tuple(_call("compile", source, options))
    environment = map(os.environ.get, ("PATH", "SUFFUSE_PTXAS"))
    key = digest(source, options, _describe_target(options.target, *environment))
    if (compiled := caching.load(key)) is None:
        caching.store(key, compiled := _call("compile", source, options))
    return tuple(compiled)


def check_target(target: str) -> None:
    print_after(_PROBE, "input", Options(target, False, False, None, []))


def print_after(source: str, phase: str, options: Options) -> str:
    return str(_call("print_after", source, phase, options))


def check_batch(source: str) -> None:
    """Refuses a program that mixes the examples which its arguments' layouts keep apart."""
    _call("check_batch", source)
