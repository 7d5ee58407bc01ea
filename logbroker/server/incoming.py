"""Cutting a connection's bytes into frames, within the broker's memory budget."""

import math
import mmap
from collections.abc import Awaitable, Callable

import trio

from logbroker.replication.peer_session import PeerSession
from logbroker.server.admission.memory import USUAL_BYTES, RequestMemory
from logbroker.server.call import Disconnect
from logbroker.server.link import Link
from logbroker.wire.batch import MAX_BATCH_BYTES
from logbroker.wire.frames import SIZE

MAX_REQUEST_BYTES = MAX_BATCH_BYTES
STALL_TIMEOUT_S = 30
LOOK_EVERY_S = 1
_TLS_HANDSHAKE = 0x1603
LEAST_BYTES_PER_S = 2**20
SMALL_BYTES = 16 * 1024


class FrameReader:
    """A frame is writable, and valid only until the next is asked for."""

    def __init__(
        self, link: Link, memory: RequestMemory, unmuted: Callable[[], Awaitable[None]], peer: PeerSession
    ) -> None:
        self.max_bytes = MAX_REQUEST_BYTES
        self._link = link
        self._memory = memory
        self._unmuted = unmuted
        self._peer = peer
        self._buffer = memoryview(bytearray(SMALL_BYTES))
        self._start = self._end = 0
        self._taken_bytes = 0

    @property
    def holds_memory(self) -> bool:
        return bool(self._taken_bytes)

    @property
    def is_memory_wanted(self) -> bool:
        return self.holds_memory and self._memory.budget_for(self._taken_bytes).is_wanted

    def _buffered_frame(self) -> memoryview | None:
        if (size := self._next_size()) is None or self._start + SIZE.size + size > self._end:
            return None
        self._start += SIZE.size + size
        return self._buffer[self._start - size : self._start]

    async def next_frame(self) -> memoryview | None:
        """None once the client has hung up. Raises Disconnect. Not a checkpoint if the frame was already read."""
        self.release()
        due = math.inf
        while (frame := self._buffered_frame()) is None:
            if kept := self._end - self._start:
                if (size := self._next_size()) is not None and SIZE.size + size > SMALL_BYTES:
                    return await self._large_frame(size)
                self._buffer[:kept] = self._buffer[self._start : self._end]
                due = min(due, trio.current_time() + STALL_TIMEOUT_S)
            self._start, self._end = 0, kept
            if not (received := await (self._more_by(due) if kept else self._link.receive_into(self._buffer))):
                return None
            self._end += received
        return frame

    def release(self) -> None:
        if self._taken_bytes:
            self._memory.budget_for(self._taken_bytes).give_back(self._taken_bytes)
            self._taken_bytes = 0

    async def _more_by(self, due: float) -> int:
        with trio.move_on_at(due):
            return await self._link.receive_into(self._buffer[self._end :])
        raise Disconnect(f"a request stalled after {self._end} bytes; a small one must come within {STALL_TIMEOUT_S} s")

    def _next_size(self) -> int | None:
        if self._end - self._start < SIZE.size:
            return None
        size: int = SIZE.unpack_from(self._buffer, self._start)[0]
        if not 0 < size <= self.max_bytes:
            hint = ", and TLS is not spoken here" if size >> 16 == _TLS_HANDSHAKE else ""
            raise Disconnect(f"a request of {size} bytes; the limit is {self.max_bytes}{hint}")
        return size

    async def _large_frame(self, size: int) -> memoryview | None:
        await self._unmuted()  # Before it holds any memory.
        budget = self._memory.budget_for(size)
        # A peer takes none: the requests that hold it may be waiting for replication.
        if not self._peer.is_proved:
            await budget.take(size)
            self._taken_bytes = size
        # Mapped memory costs nothing until the bytes really come.
        frame = memoryview(bytearray(size) if size <= USUAL_BYTES else mmap.mmap(-1, size, mmap.MAP_PRIVATE))
        filled = self._end - self._start - SIZE.size
        frame[:filled] = self._buffer[self._start + SIZE.size : self._end]
        self._start = self._end = 0
        progress_at = trio.current_time()
        while True:
            before = filled
            with trio.move_on_after(LOOK_EVERY_S):
                while filled < size:
                    if not (received := await self._link.receive_into(frame[filled:])):
                        return None
                    filled += received
                return frame
            if filled > before:
                progress_at = trio.current_time()
            # A slow sender is welcome until others wait for the memory that it holds.
            in_the_way = self.is_memory_wanted and filled - before < LEAST_BYTES_PER_S * LOOK_EVERY_S
            if in_the_way or trio.current_time() - progress_at >= STALL_TIMEOUT_S:
                wanted = f"{LEAST_BYTES_PER_S} bytes a second while others wait"
                limit = f"it must bring {wanted}" if in_the_way else f"the limit is {STALL_TIMEOUT_S} s of silence"
                raise Disconnect(f"a request stalled after {filled} of its {size} bytes; {limit}")
