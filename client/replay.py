"""Reading a stretch of a topic, with no group and no trace left."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import datetime

import trio

from logbroker.client.background import in_background
from logbroker.client.cluster import Cluster
from logbroker.client.fetcher import NO_END
from logbroker.client.inbox import Inbox, Reader
from logbroker.client.offsets import find_offsets
from logbroker.client.record import Record
from logbroker.client.times import Place, to_epoch_ms


class Replay(Reader):
    """The records of a replay: iterate over it, or over its `batches()`."""


@asynccontextmanager
async def open_replay(
    cluster: Cluster,
    topics: Sequence[str],
    since: Place,
    until: Place | None,
    key: bytes | None,
    partition: int | None,
) -> AsyncIterator[Replay]:
    """With no `until`, it follows the log for ever."""
    partitions = await cluster.partitions(topics, partition)
    starts = await find_offsets(cluster, partitions, since)
    ends = None
    if until is not None:
        # Timestamps are not in order, so a record before `until` may lie anywhere up to the log's end.
        ends = await find_offsets(cluster, partitions, "earliest" if until == "earliest" else "latest")
        if isinstance(until, int):
            ends = {each: min(end, until) for each, end in ends.items()}
    inbox = Inbox(_selection(since, until, key))
    try:
        async with in_background(inbox.open(cluster, starts, ends).run):
            yield Replay(inbox)
    finally:
        inbox.halt(trio.ClosedResourceError("the replay's `async with` block has ended"))


def _selection(since: Place, until: Place | None, key: bytes | None) -> Callable[[Record], bool] | None:
    # Clients place keys differently, and topics grow: a key may be in any partition.
    if key is None and not isinstance(since, datetime) and not isinstance(until, datetime):
        return None
    first_ms = to_epoch_ms(since) if isinstance(since, datetime) else -NO_END
    end_ms = to_epoch_ms(until) if isinstance(until, datetime) else NO_END
    return lambda record: first_ms <= record.timestamp_ms < end_ms and (key is None or record.raw_key == key)
