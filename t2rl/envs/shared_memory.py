"""Memory that processes share. It has no name, so it goes when the last of them does."""

import math
import mmap
import os
import struct
import sys
import tempfile

import numpy as np

Layout = dict[str, tuple[tuple[int, ...], np.dtype]]

_CACHE_LINE = 64
_LENGTH = struct.Struct("Q")


def new_memory() -> int:
    """Returns the descriptor of an empty file that lives in no folder."""
    if sys.platform == "linux":
        return os.memfd_create("t2rl")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def map_arrays(descriptor: int, layout: Layout) -> dict[str, np.ndarray]:
    """Returns arrays that every process sees which maps this file with the same layout."""
    offsets, size = {}, 0
    for name, (shape, dtype) in layout.items():
        offsets[name] = size
        size += (math.prod(shape) * dtype.itemsize // _CACHE_LINE + 1) * _CACHE_LINE
    memory = _mapped(descriptor, size)
    return {name: np.ndarray(*layout[name], memory, offset) for name, offset in offsets.items()}


class Channel:
    """One end of a conversation in which two processes take turns.

    A message lies in shared memory, and only its length goes through the pipe. So sending
    never blocks, whatever the size, and no message is ever half read.
    """

    def __init__(self, incoming: int, outgoing: int, memory: int) -> None:
        self.descriptors = incoming, outgoing, memory
        self._incoming, self._outgoing, self._file = self.descriptors
        self._memory = memoryview(b"")

    def send(self, message: bytes) -> None:
        if message:
            self._first(len(message))[:] = message
        os.write(self._outgoing, _LENGTH.pack(len(message)))

    def receive(self) -> memoryview:
        """Waits for a message, which is valid until the next `send`."""
        length = os.read(self._incoming, _LENGTH.size)
        if not length:
            raise EOFError
        return self._first(*_LENGTH.unpack(length))

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)
        self._memory = memoryview(b"")

    def _first(self, length: int) -> memoryview:
        if length > len(self._memory):
            self._memory = memoryview(_mapped(self._file, 1 << length.bit_length()))
        return self._memory[:length]


def _mapped(descriptor: int, size: int) -> mmap.mmap:
    if os.fstat(descriptor).st_size < size:
        os.ftruncate(descriptor, size)
    return mmap.mmap(descriptor, size)
