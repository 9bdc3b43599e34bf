"""Where in the user's code an op comes from."""

import inspect
import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from traceback import StackSummary, walk_stack
from unittest import mock

import torch
from torch.fx import Node
from torch.fx.proxy import TracerBase

from suffuse.support.syntax import quote

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+)', re.MULTILINE)
_LIBRARIES = tuple(
    f"{path}{os.sep}" for path in (Path(torch.__file__).parent, Path(__file__).parents[1])
)


@dataclass(frozen=True)
class Origin:
    module: str
    file: str
    line: int

    @property
    def location(self) -> str:
        place = f"{quote(self.file)}:{self.line}:1" if self.file else "unknown"
        return f"{quote(self.module)}({place})" if self.module else place

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file else "an unknown line"
        return f"{place} (in {self.module})" if self.module else place


@contextmanager
def keeping_all_frames() -> Iterator[None]:
    """Makes `torch.export` record the lines of helper functions, and not only of `forward`."""
    narrow = getattr(TracerBase, "_filter_traceback_frames", None)
    if narrow is None:
        yield
        return

    def keep(tracer: TracerBase, stack: StackSummary) -> StackSummary:
        inside = itertools.dropwhile(lambda frame: frame.name != "forward", stack)
        return StackSummary.from_list(
            [f for f in inside if f.name == "forward" or not f.filename.startswith(_LIBRARIES)]
        )

    with mock.patch.object(TracerBase, "_filter_traceback_frames", keep):
        yield


def find_caller() -> Origin:
    """The line that called into this package."""
    frames = (
        (frame.f_code.co_filename, line) for frame, line in walk_stack(inspect.currentframe())
    )
    return Origin("", *next((f for f in frames if not f[0].startswith(_LIBRARIES)), ("", 0)))


def find_origin(node: Node, caller: Origin) -> Origin:
    """The innermost module, and the innermost frame outside PyTorch, or else the caller's."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith((*_LIBRARIES, "<eval_with_key>"))]
    file, line = own[-1] if own else (caller.file, caller.line)
    modules = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return Origin(modules[-1] if modules else "", file, int(line))
