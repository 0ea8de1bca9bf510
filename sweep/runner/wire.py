"""Messages between our own processes."""

import io
import pickle
import socket
import struct
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from sweep.model.job import Array

_STALL_SECONDS = 30


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is not np.ndarray:
            return NotImplemented
        # As plain bytes: quicker than NumPy's own way for small arrays, and the same in NumPy 1 and 2.
        return _array, (bytearray(np.ascontiguousarray(value).data), value.dtype.str, value.shape)


def _array(data: bytearray, dtype: str, shape: tuple[int, ...]) -> Array:
    return np.frombuffer(data, dtype).reshape(shape)


def send(connection: Connection, message: object) -> None:
    """An array that a message holds twice arrives as one array."""
    buffer = io.BytesIO()
    _Pickler(buffer, protocol=5).dump(message)
    connection.send_bytes(buffer.getbuffer())


def receive(connection: Connection) -> Any:
    return pickle.loads(connection.recv_bytes())


def limit_stalls(connection: Connection) -> None:
    """Make a transfer raise OSError, not wait for ever, when the other side hangs in mid-message."""
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as duplicate:
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            duplicate.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", _STALL_SECONDS, 0))
