"""Sending a reply, with its stored batches going from the page cache straight to the socket."""

import os
from collections.abc import Sequence

import trio

from logbroker.partition.reading import Slice
from logbroker.wire.frames import Part
from logbroker.wire.schema import Spliced

# Below this, copying costs less than the extra system calls and packets.
_SENDFILE_FROM_BYTES = 32 * 1024
_COPY_BYTES = 256 * 1024
_SENDFILE_STEP_BYTES = 2**20


async def send_parts(stream: trio.abc.SendStream, parts: Sequence[Part]) -> None:
    """Raises OSError or BrokenResourceError, after which the stream is part-way through a frame and must be closed."""
    pending = bytearray()
    for part in parts:
        if not isinstance(part, Spliced):
            pending += part
            continue
        assert isinstance(part, Slice)
        if part.size < _SENDFILE_FROM_BYTES:
            pending += part.read()
            if len(pending) >= _COPY_BYTES:
                await stream.send_all(pending)
                pending = bytearray()
        else:
            await _send_slice(stream, pending, part)
            pending = bytearray()
    await stream.send_all(pending)


async def _send_slice(stream: trio.abc.SendStream, before: bytearray, part: Slice) -> None:
    with part.open() as file:
        await stream.send_all(before)
        descriptor = file.descriptor()
        if descriptor is not None and isinstance(stream, trio.SocketStream):
            await _sendfile(stream.socket.fileno(), descriptor, part)
        else:
            for start in range(0, part.size, _COPY_BYTES):
                await stream.send_all(part.read_part(file, start, min(_COPY_BYTES, part.size - start)))


async def _sendfile(socket: int, file: int, part: Slice) -> None:
    position, end = part.position, part.position + part.size
    while position < end:
        try:
            sent = os.sendfile(socket, file, position, min(end - position, _SENDFILE_STEP_BYTES))
        except BlockingIOError:
            await trio.lowlevel.wait_writable(socket)
            continue
        if not sent:
            raise OSError(f"{part.path} has become shorter")
        position += sent
        if position < end:
            await trio.lowlevel.checkpoint()
