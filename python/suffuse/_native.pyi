"""The compiler and the runtime. A tensor here is contiguous bytes, on the CPU unless noted."""

from collections.abc import Mapping, Sequence
from mmap import mmap
from pathlib import Path
from typing import TypeAlias

from torch import Tensor

_Bytes: TypeAlias = bytes | mmap | Tensor
# A name, an element type such as "f32", and a shape.
_Port: TypeAlias = tuple[str, str, list[int]]

version: str

def compile(source: str, target: str, /) -> tuple[bytes, str]:
    """Returns the bundle and its report as JSON."""

def print_after(source: str, phase: str, target: str, /) -> str: ...
def describe_bundle(bundle: _Bytes, /) -> tuple[list[_Port], list[_Port], list[_Port], str]:
    """Validates a bundle, and returns its inputs, outputs, weights and report."""

def index_checkpoint(file: _Bytes, /) -> list[tuple[_Port, int]]:
    """Validates a safetensors file, and returns each tensor with its offset in the file."""

def write_files(files: Mapping[Path, _Bytes], /) -> None:
    """Writes all of the files whole, or none."""

class Runtime:
    """A bundle with its ranks started."""

    def __init__(self, bundle: _Bytes, threads: int | None, devices: Sequence[int]) -> None: ...
    @property
    def is_forked(self) -> bool:
        """Whether the ranks were left behind in a parent process."""

    @property
    def target(self) -> str: ...
    @property
    def inputs(self) -> list[str]: ...
    @property
    def outputs(self) -> list[_Port]: ...
    def set_weights(self, weights: Sequence[tuple[_Port, Tensor]], /) -> None:
        """Keeps the tensors, and reads some of them in place."""

    def run(
        self,
        inputs: Sequence[object],
        outputs: Sequence[object],
        stream: int,
        seed: int,
        steps: int | None,
        handles_signals: bool,
    ) -> None:
        """Takes DLPack capsules. Those on a GPU are used after the work queued on `stream`."""
