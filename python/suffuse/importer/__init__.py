"""Turns a program from `torch.export` into IR text.

`signature` places inputs, weights and outputs, and `translate` walks the ops. Each is lowered by
its entry in `table`, which `ops` fills using the builder in `ir`, or else goes to `decompose`.
"""

from suffuse.importer.interface import Backward, Imported, InputSpec, Placement, Wanted
from suffuse.importer.origin import find_caller, keeping_all_frames
from suffuse.importer.signature import import_program

__all__ = [
    "Backward",
    "Imported",
    "InputSpec",
    "Placement",
    "Wanted",
    "find_caller",
    "import_program",
    "keeping_all_frames",
]
