"""The partitions that a reader follows, and which of them may have news."""

from collections.abc import Callable, Sequence
from functools import partial

import msgspec
import trio

from logbroker.partition.aborts import Abort
from logbroker.partition.reading import Slice
from logbroker.partition.scanning import Damage
from logbroker.replication.leader import Leader
from logbroker.wire.errors import KafkaError


class Wanted(msgspec.Struct, eq=False):
    """One partition of a fetch, and the answer for it."""

    replica: Leader
    offset: int
    max_bytes: int
    stable_only: bool = False
    high_watermark: int = -1
    stable_offset: int = -1
    records: Slice | None = None
    error: KafkaError | None = None
    read_error: OSError | Damage | None = None
    aborts: Sequence[Abort] = ()
    """With `stable_only`, those that reach into `records`."""
    is_hollow: bool = False
    """Compaction has left no record in the batches of `records`."""
    has_passed_trim: bool = False
    """It asked for an offset before the log's start, and has missed no committed record. `offset` has been moved."""

    @property
    def stop_offset(self) -> int:
        return self.stable_offset if self.stable_only else self.high_watermark

    @property
    def is_idle(self) -> bool:
        """Once it has been read: there is nothing for it, and will be nothing until its leader calls its watchers."""
        return self.offset >= self.stop_offset and not (self.error or self.has_passed_trim)


class Watchlist:
    """Each part is watched from `add` to `remove`, so no change can fall between a read and the wait after it."""

    def __init__(self) -> None:
        self._watchers: dict[Wanted, Callable[[], None]] = {}
        self._stirred: dict[Wanted, None] = {}
        self._woken: trio.Event | None = None

    def add(self, part: Wanted) -> None:
        watcher = self._watchers[part] = partial(self.stir, part)
        part.replica.watchers[watcher] = self._stirred[part] = None

    def remove(self, part: Wanted) -> None:
        del part.replica.watchers[self._watchers.pop(part)]
        self._stirred.pop(part, None)

    def close(self) -> None:
        for part, watcher in self._watchers.items():
            del part.replica.watchers[watcher]
        self._watchers, self._stirred = {}, {}

    def stir(self, part: Wanted) -> None:
        self._stirred[part] = None
        self.wake()

    def wake(self) -> None:
        if self._woken is not None:
            self._woken.set()

    def take_stirred(self) -> dict[Wanted, None]:
        """Those added or changed since the last call."""
        stirred, self._stirred = self._stirred, {}
        return stirred

    async def wait(self, deadline: float) -> bool:
        """Whether any is stirred. `wake` ends the wait early."""
        if not self._stirred:
            self._woken = trio.Event()
            with trio.move_on_at(deadline):
                await self._woken.wait()
            self._woken = None
        return bool(self._stirred)
