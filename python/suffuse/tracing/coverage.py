"""Which functions have run in the traces of a class of modules.

By the names in its code, a text encoder reaches half of its library, where something is always
changing. A program depends only on what the functions that have run can read.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from traceback import walk_stack
from types import CodeType, FrameType

import torch
from torch import nn

from suffuse import caching
from suffuse.support.digests import digest
from suffuse.tracing.bytecode import find_uses, is_library

_CLOCKS = (time.time, time.time_ns, time.monotonic, time.perf_counter)
_READ_VARIABLE = type(os.environ).__getitem__.__code__
_SET_NOISE = torch.set_rng_state.__code__


@dataclass(frozen=True)
class Functions:
    # Each as its file and its qualified name. None stands for all.
    names: frozenset[tuple[str, str]] | None = frozenset()
    # Those of the environment that they have read.
    variables: frozenset[str] = frozenset()

    def follows(self, code: CodeType) -> bool:
        return self.names is None or (code.co_filename, code.co_qualname) in self.names

    def widen_to_all(self) -> "Functions":
        return replace(self, names=None)


ALL_FUNCTIONS = Functions(None)


class Coverage:
    def __init__(self) -> None:
        # Each with the name of its module.
        self._codes: dict[int, tuple[CodeType, object]] = {}
        self._variables: set[str] = set()
        # Whether code may have been read, and not run.
        self.has_gaps = False
        # Whether the graph has an op whose meaning is registered outside the state.
        self.has_foreign_ops = False
        # The last thing that a program would not do again in each call, with its line.
        self.oddity = ""

    def _note(self, frame: FrameType, event: str, function: object) -> None:
        code = frame.f_code
        if event == "call":
            if id(code) not in self._codes:
                self._codes[id(code)] = code, frame.f_globals.get("__name__")
            if code is _READ_VARIABLE:
                self._variables.add(str(frame.f_locals["key"]))
            elif code is _SET_NOISE:
                self._note_oddity(frame, "it sets the state of PyTorch's generator")
        elif event == "c_call" and function in _CLOCKS and _is_users(frame):
            self._note_oddity(frame, "it reads the clock")

    def _note_oddity(self, frame: FrameType, what: str) -> None:
        for each, line in walk_stack(frame):
            if _is_users(each):
                self.oddity = f"{each.f_code.co_filename}:{line}: {what}"
            # Dynamo does such things for its own ends.
            if _is_users(each) or str(each.f_globals.get("__name__")).startswith("torch._"):
                return

    def _list_codes(self) -> list[CodeType]:
        return [code for code, module in self._codes.values() if not is_library(module)]

    @contextmanager
    def recording(self) -> Iterator[None]:
        if sys.getprofile() is not None:
            self.has_gaps = True
            yield
            return
        sys.setprofile(self._note)
        try:
            yield
        finally:
            sys.setprofile(None)

    def asks_types_of_numbers(self) -> bool:
        """As `type(x) is float` does, which a stand-in for a number cannot pass."""
        return any(
            "type" in names and not names.isdisjoint(("int", "float"))
            for code in self._list_codes()
            for names in [find_uses(code).globals]
        )

    def compares_identities(self) -> bool:
        return any(find_uses(code).compares_identities for code in self._list_codes())

    def add_to(self, known: Functions) -> Functions:
        ran = {(code.co_filename, code.co_qualname) for code in self._list_codes()}
        names = None if self.has_gaps or known.names is None else known.names | ran
        return Functions(names, known.variables | self._variables)


def _is_users(frame: FrameType) -> bool:
    return not is_library(frame.f_globals.get("__name__"))


def _find_key(module: nn.Module) -> str:
    return digest("functions", type(module).__module__, type(module).__qualname__)


def load_functions(module: nn.Module) -> Functions:
    """Any would do, since a fingerprint says which it follows. These find most in the cache."""
    return caching.load(_find_key(module)) or Functions()


def store_functions(module: nn.Module, functions: Functions) -> None:
    caching.store(_find_key(module), functions)
