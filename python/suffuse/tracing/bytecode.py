"""How a function uses names, as far as its bytecode shows."""

import dis
import functools
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType

_APPENDS = ("append", "extend", "add")
_ITERATES = ("keys", "values", "items")
# Models name these to fetch files and draw bars. They decide no result, and have threads.
_UTILITIES = ("huggingface_hub", "filelock", "packaging", "PIL", "requests", "tqdm")
# These come with PyTorch or rearrange its tensors, and keep nothing but caches.
_COMPANIONS = ("einops", "fsspec", "functorch", "jaxtyping", "mpmath", "sympy", "tensordict")
_LIBRARIES = {*sys.stdlib_module_names, *_UTILITIES, *_COMPANIONS, "numpy", "suffuse", "torch"}


def is_library(module: object) -> bool:
    """By its name. The state of such a module is no part of the model's."""
    return str(module).partition(".")[0] in _LIBRARIES


@dataclass
class Uses:
    # Of attributes, variables and imports, and the strings that might be given to `getattr`.
    names: set[str] = field(default_factory=set)
    globals: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    iterated: set[str] = field(default_factory=set)
    # The first line that assigns or adds to each, and the first that reads it for more than that.
    writes: dict[str, str] = field(default_factory=dict)
    reads: dict[str, str] = field(default_factory=dict)
    # Whether it asks if two values are one object, where neither is such as None.
    compares_identities: bool = False


def _find_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _find_nested(constant)


def _find_filled(steps: list[dis.Instruction]) -> Iterator[object]:
    """Where a container is loaded only to be filled, as in `a.b[k] = v` or `a.b[k].append(v)`."""
    last_loads: dict[object, object] = {}
    for step in steps:
        start = step.positions and (step.positions.lineno, step.positions.col_offset)
        if step.opname == "STORE_SUBSCR" or step.argval in _APPENDS:
            yield last_loads.get(start)
        elif step.opname.startswith("LOAD_"):
            last_loads[start] = step.positions


def _note(uses: Uses, code: CodeType) -> None:
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    # `n += 1` loads and stores at one place in the source.
    stores: set[object] = {each.positions for each in steps if each.opname.startswith("STORE_")}
    stores.update(_find_filled(steps))
    for step, following in itertools.pairwise(steps):
        name, kind = step.argval, step.opname
        is_variable = kind not in ("LOAD_CONST", "LOAD_GLOBAL")
        is_compared = following.opname == "IS_OP" and is_variable
        uses.compares_identities |= is_compared or (kind, name) == ("LOAD_GLOBAL", "id")
        if kind == "IMPORT_NAME":
            uses.imports.add(name)
        if not isinstance(name, str) or not name.isidentifier() or kind == "LOAD_CLOSURE":
            continue
        if following.opname == "GET_ITER" or following.argval in _ITERATES:
            uses.iterated.add(name)
        if "FAST" in kind or not kind.startswith(("LOAD_", "STORE_", "DELETE_", "IMPORT_")):
            continue
        uses.names.add(name)
        if kind.endswith("GLOBAL"):
            uses.globals.add(name)
        line = f"{code.co_filename}:{step.positions and step.positions.lineno}"
        if kind.startswith("STORE_") or step.positions in stores or following.argval in _APPENDS:
            uses.writes.setdefault(name, line)
        else:
            uses.reads.setdefault(name, line)


# One walk must fit, or each would miss throughout. It may reach much of transformers.
@functools.lru_cache(maxsize=1 << 16)
def _find_uses(code: CodeType, file: str) -> Uses:
    uses = Uses()
    for each in _find_nested(code):
        _note(uses, each)
    return uses


def find_uses(code: CodeType) -> Uses:
    """In `code`, and in the functions that it defines."""
    # Equal code from two files is one key.
    return _find_uses(code, code.co_filename)
