"""Which functions have run in the traces of a class of modules.

By the names in its code, a text encoder reaches half of its library, where something is always
changing. A program depends only on what the functions that have run can read.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import TypeAlias

from torch import nn

from suffuse import caching
from suffuse.support.digests import digest
from suffuse.tracing.bytecode import find_uses, is_library

# A file and a qualified name.
FunctionName: TypeAlias = tuple[str, str]
# None stands for all.
Functions: TypeAlias = frozenset[FunctionName] | None


def name_function(code: CodeType) -> FunctionName:
    return code.co_filename, code.co_qualname


class Coverage:
    def __init__(self) -> None:
        # Each with the name of its module.
        self._codes: dict[int, tuple[CodeType, object]] = {}
        # Whether code may have been read, and not run.
        self.has_gaps = False
        # Whether the graph has an op whose meaning is registered outside the state.
        self.has_foreign_ops = False

    def _note(self, frame: FrameType, event: str, _: object) -> None:
        if event == "call" and id(frame.f_code) not in self._codes:
            self._codes[id(frame.f_code)] = frame.f_code, frame.f_globals.get("__name__")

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
        if self.has_gaps or known is None:
            return None
        return known | set(map(name_function, self._list_codes()))


def _find_key(module: nn.Module) -> str:
    return digest("functions", type(module).__module__, type(module).__qualname__)


def load_functions(module: nn.Module) -> Functions:
    """Any would do, since a fingerprint says which it follows. These find most in the cache."""
    stored: tuple[Functions] = caching.load(_find_key(module)) or (frozenset(),)
    return stored[0]


def store_functions(module: nn.Module, functions: Functions) -> None:
    caching.store(_find_key(module), (functions,))
