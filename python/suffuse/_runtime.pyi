"""The runtime. A tensor here is contiguous bytes, on the CPU unless noted."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

from torch import Tensor

_Bytes: TypeAlias = bytes | Tensor
# A name, an element type such as "f32", and a shape.
_Port: TypeAlias = tuple[str, str, list[int]]
# For each dimension its ranges, and the shape that they make up.
_Part: TypeAlias = tuple[list[list[tuple[int, int]]], list[int]]
# The inputs and the outputs of a pass, with their names.
_Parts: TypeAlias = tuple[list[tuple[str, _Part]], list[tuple[str, _Part]]]
# An address, a size, the GPU unless it is host memory, and what owns it.
LentBytes: TypeAlias = tuple[int, int, int | None, object]

version: str

def find_free_host_bytes() -> int: ...
def parse_bytes(text: str, /) -> int: ...
def parse_latency(text: str, /) -> float: ...
def parse_bandwidth(text: str, /) -> float: ...
def describe_bundle(
    bundle: _Bytes, /
) -> tuple[str, list[_Port], list[_Port], list[_Port], str, str, bytes]:
    """Validates it. Returns its target, inputs, outputs, weights, report, explanation and calling
    convention."""

def set_calling_convention(
    bundle: _Bytes, convention: str, defaults: Mapping[str, _Bytes], /
) -> bytes:
    """`defaults` are the values of the inputs that a call may leave out."""

def draws_noise(bundle: _Bytes, /) -> bool: ...
def read_bundle(path: Path, /) -> bytes: ...

class ScaleKeys:
    def __init__(self, keys: set[str], /) -> None: ...
    def find(self, weight: str, /) -> str | None: ...
    def refuse_unread_formats(self, weight: str, /) -> None: ...

class StoredTensor:
    """A tensor in an open file. Reading fails if the file has changed since."""

    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> list[int]: ...
    def read_into(self, bytes: Tensor) -> None: ...

def open_checkpoint(path: Path, /) -> tuple[dict[str, StoredTensor], dict[str, str]]:
    """Validates a safetensors file's header, and returns its tensors and its metadata."""

def check_ending(path: Path, ending: str, /) -> None:
    """Refuses a name that promises another format than that of `ending`."""

def write_files(files: Mapping[Path, _Bytes], /) -> None:
    """Writes all of the files whole, or none."""

def find_launch() -> tuple[int, int] | None:
    """The rank and the number of processes, under a launcher of MPI."""

def find_parts(bundle: _Bytes, ranks: Sequence[int | None]) -> list[tuple[_Parts, _Parts]]:
    """What each rank holds in the forward and the backward pass. None holds the whole tensors."""

def hash_bytes(bytes: _Bytes, /) -> str: ...
def list_referents(objects: list[object], picks: list[object], /) -> list[object]:
    """What each of `objects` refers to, and the values of `picks`: a dict, a key, and so on."""

def are_referents(objects: list[object], picks: list[object], expected: list[object], /) -> bool:
    """Whether `list_referents` would give the very same objects."""

def sum_versions(dicts: list[object], /) -> int | None:
    """Grows with each write to one of them. None where Python keeps no such count."""

def call_unprofiled(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any:
    """Calls it out of the sight of `sys.setprofile`."""

def join(timeout: float, /) -> Job | None: ...

class Job:
    """As in suffuse/Job.h."""

    def share_failure(self, problem: str, timeout: float, /) -> str: ...
    def all_gather(self, purpose: str, note: str, timeout: float, /) -> list[str]:
        """Waits for the other processes, and returns the notes by rank."""

    @property
    def host_ranks(self) -> list[int]: ...
    def leave(self) -> None: ...

class Relay:
    """As in lib/Runtime/Job/Relay.h."""

    def __init__(
        self,
        rank: int,
        size: int,
        name: str,
        open_data: Callable[[int], None],
        close_data: Callable[[], None],
        /,
    ) -> None: ...
    def join(self, timeout: float, /) -> Job:
        """Once the carrier's threads run. Calling it again only changes the timeout."""

    def take_order(
        self, channel: int, /
    ) -> tuple[Literal["send", "receive", "wait"], int, int, int, memoryview] | None:
        """An action, the number of its transfer, a peer, a tag and the runtime's memory."""

    def finish(self, transfer: int, /) -> None: ...
    def take_letter(self, peer: int, /) -> tuple[int, bytes] | None: ...
    def deliver(self, peer: int, tag: int, text: bytes, /) -> None: ...
    def note_departure(self, peer: int, reason: str | None) -> None: ...
    def stop(self) -> None: ...

class Session:
    """Ranks that programs share."""

    def __init__(
        self,
        threads: int | None,
        devices: Sequence[int],
        job: Job | None,
        local_rank: int | None = None,
        local_size: int | None = None,
    ) -> None: ...
    @property
    def is_forked(self) -> bool:
        """Whether the ranks were left behind in a parent process."""

class Saved:
    """What a call has left on its ranks for a backward pass."""

class Program:
    """A bundle on the ranks of a session."""

    def __init__(self, session: Session, bundle: _Bytes, /) -> None: ...
    @property
    def target(self) -> str: ...
    @property
    def inputs(self) -> list[_Port]: ...
    @property
    def outputs(self) -> list[_Port]: ...
    @property
    def weights(self) -> list[_Port]: ...
    @property
    def cotangents(self) -> list[_Port]: ...
    @property
    def gradients(self) -> list[_Port]: ...
    @property
    def choices(self) -> list[tuple[str, str, str]]:
        """Each has a subject, an answer and a problem, as in suffuse/Runtime.h."""

    def update_weights(
        self, weights: Sequence[tuple[_Port, str, StoredTensor | LentBytes]], /
    ) -> None:
        """Takes each with its identity. Keeps the tensors, and reads some of them in place."""

    def release(self, what: int, /) -> None:
        """As in suffuse/Runtime.h. With the weights, it lets go of their tensors too."""

    def run(
        self,
        inputs: Sequence[tuple[object, int]],
        outputs: Sequence[tuple[object, int]],
        stream: int,
        seed: int,
        steps: int | None,
        timeout: float,
        traces: bool,
        checks_finite: bool,
        handles_signals: bool,
        progress: Callable[[int, int], bool] | None,
        preview: Callable[[int, tuple[str, str, list[int]], bytearray], bool] | None = None,
        saved: Saved | None = None,
        state: int = 0,
        resets_state: bool = False,
    ) -> tuple[bytes, Saved | None, list[int]]:
        """Takes DLPack capsules, each with the number of its holding, and returns the trace and
        what the call has saved. With `saved` it runs the backward pass.

        Those on a GPU are used after the work queued on `stream`. Unless there is something to
        check or to report, that stream waits for the results, and the host does not.
        """
