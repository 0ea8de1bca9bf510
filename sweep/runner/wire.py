"""Messages between our own processes: a length, then a pickle."""

import io
import os
import pickle
import socket
import struct
from collections import deque
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from sweep.devices.base import Reply
from sweep.model.job import Answer, Array, Computed, NoResult

_STALL_SECONDS = 30
_BUFFER_BYTES = 2**22
_MOST_PIECES = 512
_LENGTH = struct.Struct("Q")
PACK_DONE = "done"


def flatten(values: Array) -> tuple[Any, str, tuple[int, ...]]:
    """Plain bytes are quicker than NumPy's own way for small arrays, and the same in NumPy 1 and 2."""
    data = np.ascontiguousarray(values).data
    # Either arrives as a bytearray. A read-only buffer would arrive read-only, which torch warns of.
    buffer = bytearray(data) if data.readonly or not values.size else pickle.PickleBuffer(data)
    return buffer, values.dtype.str, values.shape


def unflatten(data: bytearray, dtype: str, shape: tuple[int, ...]) -> Array:
    return np.ndarray(shape, dtype, data)


class _Pickler(pickle.Pickler):
    dispatch_table = {np.ndarray: lambda values: (unflatten, flatten(values))}  # noqa: RUF012


def dumps(message: object) -> memoryview:
    """An array that a message holds twice arrives as one array."""
    buffer = io.BytesIO()
    _Pickler(buffer, protocol=5).dump(message)
    return buffer.getbuffer()


def send(connection: Connection, message: object) -> None:
    _Pickler(pieces := _Pieces(), protocol=5).dump(message)
    send_pickle(connection, *pieces)


def send_plain(connection: Connection, message: object) -> None:
    """The message must hold no arrays."""
    pickle.dump(message, pieces := _Pieces(), 5)
    send_pickle(connection, *pieces)


class _Pieces(list[memoryview]):
    """Pickle hands a large buffer over as it is, so that it is sent without a copy."""

    def write(self, data: Any) -> None:
        self.append(memoryview(data).cast("B"))


def send_pickle(connection: Connection, *pieces: bytes | memoryview) -> None:
    rest = deque([_LENGTH.pack(sum(map(len, pieces))), *pieces])
    while rest:
        sent = os.writev(connection.fileno(), list(islice(rest, _MOST_PIECES)))
        while rest and sent >= len(rest[0]):
            sent -= len(rest.popleft())
        if sent:
            rest[0] = memoryview(rest[0])[sent:]


def receive(connection: Connection) -> Any:
    (length,) = _LENGTH.unpack(_read(connection, _LENGTH.size))
    if length < _BUFFER_BYTES:
        return pickle.loads(_read(connection, length))
    return pickle.load(_Stream(connection))


@dataclass
class _Stream:
    """Pickle reads a large buffer from it straight into its place, and nothing of the next message."""

    connection: Connection

    def read(self, length: int, /) -> bytes:
        return bytes(_read(self.connection, length))

    def readinto(self, buffer: memoryview) -> int:
        _fill(self.connection, buffer)
        return len(buffer)

    def readline(self) -> bytes:
        raise pickle.UnpicklingError("protocol 5 has no lines")


def receive_pickle(connection: Connection) -> bytearray:
    (length,) = _LENGTH.unpack(_read(connection, _LENGTH.size))
    return _read(connection, length)


def _read(connection: Connection, length: int) -> bytearray:
    """It reads into one buffer. Connection's own way takes many, and a worker would poison each."""
    _fill(connection, memoryview(data := bytearray(length)))
    return data


def _fill(connection: Connection, rest: memoryview) -> None:
    while rest:
        if not (count := os.readv(connection.fileno(), [rest])):
            raise EOFError
        rest = rest[count:]


def limit_stalls(connection: Connection) -> None:
    """Make a transfer raise OSError, not wait for ever, when the other side hangs in mid-message."""
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as duplicate:
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            duplicate.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", _STALL_SECONDS, 0))


def widen(connection: Connection) -> None:
    """Let the sender run ahead of its reader, as far as the system allows."""
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as duplicate:
        duplicate.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)


@dataclass(frozen=True)
class Raised:
    failure: NoResult
    survived: bool


@dataclass(frozen=True)
class Done:
    """What a function of the device returned, or the error that it raised for the caller to see."""

    result: Any = None
    error: Exception | None = None


@dataclass(frozen=True)
class Suspected:
    """What a bad memory access would mean from now on."""

    meaning: str


def encode(reply: Reply) -> tuple[int, dict[str, Any]]:
    index, answers = reply
    return index, {
        name: (
            flatten(one.values),
            one.dtype,
            one.kernel,
            one.changed_operands,
            one.strayed,
            one.not_in_int8,
        )
        if isinstance(one, Computed) and type(one.values) is np.ndarray
        else one
        for name, one in answers.items()
    }


def decode(answers: dict[str, Any]) -> dict[str, Answer]:
    return {
        name: Computed(unflatten(*one[0]), *one[1:]) if type(one) is tuple else one
        for name, one in answers.items()
    }
