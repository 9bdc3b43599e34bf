"""The compiler and the runtime. A tensor here is contiguous bytes, on the CPU unless noted."""

from collections.abc import Callable, Mapping, Sequence
from mmap import mmap
from pathlib import Path
from typing import TypeAlias

from torch import Tensor

from suffuse.options import Options

_Bytes: TypeAlias = bytes | mmap | Tensor
# A name, an element type such as "f32", and a shape.
_Port: TypeAlias = tuple[str, str, list[int]]

version: str

def compile(source: str, options: Options, /) -> tuple[bytes, str, str]:
    """Returns the bundle, its report as JSON, and its explanation."""

def print_after(source: str, phase: str, options: Options, /) -> str: ...
def parse_bytes(text: str, /) -> int: ...
def parse_latency(text: str, /) -> float: ...
def parse_bandwidth(text: str, /) -> float: ...
def describe_bundle(bundle: _Bytes, /) -> tuple[list[_Port], list[_Port], list[_Port], str, str]:
    """Validates a bundle, and returns its inputs, outputs, weights, report and explanation."""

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
        progress: Callable[[int, int], bool] | None,
    ) -> None:
        """Takes DLPack capsules. Those on a GPU are used after the work queued on `stream`."""
