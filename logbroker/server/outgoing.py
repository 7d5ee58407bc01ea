"""Sending a reply, with its stored batches going from the page cache straight to the socket."""

from collections.abc import Sequence

import trio

from logbroker.partition.reading import Slice
from logbroker.server.link import Link
from logbroker.wire.frames import Part
from logbroker.wire.schema import Spliced

# Below this, copying costs less than the extra system calls and packets.
SENDFILE_FROM_BYTES = 32 * 1024
COPY_BYTES = 256 * 1024
CROWDED_COPY_BYTES = 16 * 1024
"""For when many replies wait: each holds one copy until its client has read it."""
_MAX_LEASED_SHARE = 0.5


def held_bytes(parts: Sequence[Part], copy_bytes: int) -> int:
    """About the most that a reply keeps in memory while it is sent: its own bytes, and a copy of some stored ones."""
    own = stored = 0
    for part in parts:
        if isinstance(part, Spliced):
            stored += len(part)
        else:
            own += len(part)
    return own + min(stored, copy_bytes)


async def send_parts(link: Link, parts: Sequence[Part], copy_bytes: int) -> None:
    """Raises OSError or BrokenResourceError, after which the link is part-way through a frame and must be closed."""
    pending = bytearray()
    for part in parts:
        if not isinstance(part, Spliced):
            if len(pending) + len(part) <= copy_bytes:
                pending += part
            else:
                await link.send(pending)
                await link.send(part)
                pending = bytearray()
            continue
        assert isinstance(part, Slice)
        # A client that does not read keeps its file open, so only some may. TLS needs the bytes in memory.
        if part.size >= SENDFILE_FROM_BYTES and not link.is_encrypted and part.files.leased_share < _MAX_LEASED_SHARE:
            with part.open() as file:
                await link.send(pending)
                await link.send_stored(file, part)
            pending = bytearray()
            continue
        for start in range(0, part.size, copy_bytes):
            with part.open() as file:
                pending += part.read_part(file, start, min(copy_bytes, part.size - start))
            if len(pending) >= copy_bytes:
                await link.send(pending)
                await trio.lowlevel.checkpoint()
                pending = bytearray()
    await link.send(pending)
