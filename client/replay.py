"""Reading a stretch of a topic, with no group and no trace left."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from datetime import datetime
from typing import TYPE_CHECKING, TypeAlias

import trio

from logbroker.client.background import in_background
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.fetcher import NO_END
from logbroker.client.inbox import Inbox, Reader
from logbroker.client.offsets import find_offsets
from logbroker.client.record import Record
from logbroker.client.table import Table
from logbroker.client.times import Place, to_epoch_ms

if TYPE_CHECKING:
    import pyarrow

Spans: TypeAlias = dict[TopicPartition, tuple[int, int]]


class Replay(Reader):
    """The records of a replay: iterate over it, over its `batches()`, or over its `arrow_batches()`."""

    def __init__(self, inbox: Inbox, spans: Spans, new_table: Callable[[], Table]) -> None:
        super().__init__(inbox)
        self._spans = spans
        self._new_table = new_table
        self._table: Table | None = None
        self._is_tabled = False

    async def arrow_schema(self) -> "pyarrow.Schema":
        """The columns of an export of the records not yet read, which this reads into a temporary file.

        After a cancellation or an OffsetOutOfRangeError, calling again goes on. Raises ValueError if the replay
        follows the log, and ImportError without pyarrow.
        """
        from logbroker.client import arrow

        return arrow.schema((await self._whole_table()).layout().columns)

    async def arrow_batches(self, max_records: int = 10_000) -> AsyncIterator["pyarrow.RecordBatch"]:
        """Batches that all have the `arrow_schema()`, and raise as it does. Each call yields them from the first."""
        from logbroker.client import arrow

        if max_records < 1:
            raise ValueError(f"max_records is at least 1, not {max_records}")
        table = await self._whole_table()
        columns = table.layout().columns
        for rows in table.batches(max_records):
            yield arrow.record_batch(columns, rows)
            await trio.lowlevel.checkpoint()
            table.check_open()

    async def _whole_table(self) -> Table:
        await trio.lowlevel.checkpoint()
        table = self._table = self._table or self._new_table()
        table.check_open()
        while not self._is_tabled:
            if records := await self.next_batch():
                table.add(records)
            else:
                self._is_tabled = True
                self._inbox.halt(RuntimeError("this replay has been read as Arrow; open another to read records"))
        return table


def spans_of(replay: Replay) -> Spans:
    """The start and end offsets that it reads between, if it ends. This is no method, as those are public."""
    return replay._spans


@asynccontextmanager
async def open_replay(
    cluster: Cluster,
    topics: Sequence[str],
    since: Place,
    until: Place | None,
    key: bytes | None,
    partition: int | None,
    uncommitted: bool = False,
) -> AsyncIterator[Replay]:
    """With no `until`, it follows the log for ever."""
    _check_selection(since, until, key)
    partitions = await cluster.partitions(topics, partition)
    starts = await find_offsets(cluster, partitions, since, uncommitted)
    ends = None
    if until is not None:
        # Timestamps are not in order, so a record before `until` may lie anywhere up to the log's end.
        ends = await find_offsets(cluster, partitions, "earliest" if until == "earliest" else "latest", uncommitted)
        if isinstance(until, int):
            ends = {each: min(end, until) for each, end in ends.items()}
    inbox = Inbox(_selection(since, until, key), uncommitted)
    tables = ExitStack()

    def new_table() -> Table:
        if until is None:
            raise ValueError("a replay that follows the log has no Arrow schema: a later record may add any field")
        inbox.check_open()
        return tables.enter_context(closing(Table(with_topic=len(topics) > 1)))

    try:
        async with in_background(inbox.open(cluster, starts, ends).run):
            yield Replay(inbox, {each: (starts[each], end) for each, end in (ends or {}).items()}, new_table)
    finally:
        inbox.halt(trio.ClosedResourceError("the replay's `async with` block has ended"))
        tables.close()


def _check_selection(since: Place, until: Place | None, key: bytes | None) -> None:
    """Refuses what would otherwise just match nothing."""
    if key is not None and not isinstance(key, bytes):
        raise TypeError(f"a key is a str or bytes, not {type(key).__name__}")
    if isinstance(since, int) and isinstance(until, int) and until < since:
        raise ValueError(f"the end, offset {until}, is before the start, offset {since}")
    if isinstance(since, datetime) and isinstance(until, datetime) and to_epoch_ms(until) < to_epoch_ms(since):
        raise ValueError(f"the end, {until.isoformat()}, is before the start, {since.isoformat()}")


def _selection(since: Place, until: Place | None, key: bytes | None) -> Callable[[Record], bool] | None:
    # Clients place keys differently, and topics grow: a key may be in any partition.
    if key is None and not isinstance(since, datetime) and not isinstance(until, datetime):
        return None
    first_ms = to_epoch_ms(since) if isinstance(since, datetime) else -NO_END
    end_ms = to_epoch_ms(until) if isinstance(until, datetime) else NO_END
    return lambda record: first_ms <= record.timestamp_ms < end_ms and (key is None or record.raw_key == key)
