"""Carries the messages of a job through Gloo, for the runtime's `Relay`.

The job has Gloo groups of its own, so the user's may have any backend, and may be destroyed.
Letters and tensors have a group each, since closing a group is the only way to give up a transfer.
Gloo reads and writes the runtime's memory in place, and these threads wait without the GIL.
"""

import struct
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from suffuse import _runtime
from suffuse.distributed.stores import FOREVER, as_duration, meet, within
from suffuse.errors import JobError

# A receive must know its size, so a letter begins with a frame: its tag, its length, and as much
# of its text as fits.
_HEADER = struct.Struct("<qq")
_ROOM = 1008
_FAREWELL = -1
_UNUSED_TAG = 2**30
# At exit, for a process that does not take its last letters.
_PATIENCE = 2.0


class CarrierThread(threading.Thread):
    """Not one of the user's."""


def _start(function: Callable[..., None], *args: object) -> threading.Thread:
    thread = CarrierThread(target=function, args=args, name="suffuse-gloo", daemon=True)
    thread.start()
    return thread


def _await(threads: Iterable[threading.Thread]) -> None:
    deadline = time.monotonic() + _PATIENCE
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))


def _as_tensors(memory: bytearray | memoryview) -> list[Tensor]:
    return [torch.frombuffer(memory, dtype=torch.uint8)]


def _close(group: Any) -> None:
    """A wait that times out closes all connections of its group, and nothing else does."""
    for peer in set(range(group.size())) - {group.rank()}:
        with suppress(RuntimeError):
            work = group.recv(_as_tensors(bytearray(1)), peer, _UNUSED_TAG)
            work.wait(timedelta(milliseconds=1))


class Carrier:
    def __init__(
        self,
        open_store: Callable[[float], Any],
        members: tuple[int, ...],
        rank: int,
        timeout: float,
    ) -> None:
        """Waits for the other processes."""
        self._rank, self._size, self._timeout = rank, len(members), timeout
        self._farewell = b""
        try:
            self._store = meet(open_store(timeout), members, rank, timeout)
        except RuntimeError as error:
            raise JobError(f"rank {rank} cannot reach its launcher's store: {error}") from None
        self._control = self._connect("control")
        self.relay = _runtime.Relay(rank, self._size, "Gloo", self._open_data, self._close_data)
        self._open_data(0)
        peers = range(1, self._size) if rank == 0 else [0]
        self._senders = [_start(self._send_letters, peer) for peer in peers]
        self._receivers = [_start(self._receive_letters, peer) for peer in peers]

    def _connect(self, name: str) -> Any:
        store, limit = within(self._store, name), as_duration(self._timeout)
        try:
            return dist.ProcessGroupGloo(store, self._rank, self._size, limit)
        except RuntimeError as error:
            raise JobError(
                f"rank {self._rank} cannot connect through Gloo: {error}; GLOO_SOCKET_IFNAME "
                "names the network to use"
            ) from None

    def _open_data(self, channel: int) -> None:
        self._data = self._connect(f"data/{channel}")
        self._mover = _start(self._move_tensors, self._data, channel)

    def _close_data(self) -> None:
        _close(self._data)

    def _move_tensors(self, group: Any, channel: int) -> None:
        works: dict[int, Any] = {}
        while order := self.relay.take_order(channel):
            action, transfer, peer, tag, memory = order
            # A peer closes its group after a failure, whose cause a letter will tell. Until then
            # the transfer just stays unfinished.
            with suppress(RuntimeError):
                if action != "wait":
                    post = group.send if action == "send" else group.recv
                    works[transfer] = post(_as_tensors(memory), peer, tag)
                elif transfer in works:
                    works.pop(transfer).wait(FOREVER)
                    self.relay.finish(transfer)

    def _send(self, peer: int, tag: int, text: bytes) -> None:
        frame = _HEADER.pack(tag, len(text)) + text[:_ROOM].ljust(_ROOM)
        for part in filter(None, (frame, text[_ROOM:])):
            self._control.send(_as_tensors(bytearray(part)), peer, 0).wait(FOREVER)

    def _send_letters(self, peer: int) -> None:
        with suppress(RuntimeError):
            while letter := self.relay.take_letter(peer):
                self._send(peer, *letter)
            # Closing drops what is on its way. The second can go only once the first has been read.
            for _ in range(2):
                self._send(peer, _FAREWELL, self._farewell)

    def _receive(self, peer: int, size: int) -> bytes:
        memory = bytearray(size)
        self._control.recv(_as_tensors(memory), peer, 0).wait(FOREVER)
        return bytes(memory)

    def _receive_letters(self, peer: int) -> None:
        with suppress(RuntimeError):
            while True:
                frame = self._receive(peer, _HEADER.size + _ROOM)
                tag, size = _HEADER.unpack_from(frame)
                text = frame[_HEADER.size :][:size]
                text += self._receive(peer, size - _ROOM) if size > _ROOM else b""
                if tag == _FAREWELL:
                    self.relay.note_departure(peer, text.decode())
                else:
                    self.relay.deliver(peer, tag, text)
        self.relay.note_departure(peer, None)

    def leave(self, reason: str) -> None:
        """Ends the threads: one that woke while Python shuts down would abort the process."""
        self._farewell = reason.encode()
        self.relay.stop()
        _await(self._senders)
        _close(self._control)
        _await([self._mover, *self._senders, *self._receivers])
