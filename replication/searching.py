"""Searching a leader's log by timestamp and by arrival, off the event loop. Each search raises KafkaError."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import trio

from logbroker.partition import arrivals, timestamps
from logbroker.partition.files import OpenFiles
from logbroker.partition.scanning import Damage
from logbroker.partition.segment import SegmentView
from logbroker.partition.timestamps import Found
from logbroker.replication.leader import Leader
from logbroker.wire.errors import ErrorCode, KafkaError

T = TypeVar("T")


async def arrival_of(leader: Leader, offset: int) -> int:
    return await search_index(leader, partial(arrivals.arrival_of, offset=offset))


async def offset_at_arrival(leader: Leader, time_ms: int) -> int:
    return await search_index(leader, partial(arrivals.offset_at_arrival, time_ms=time_ms))


async def search_index(leader: Leader, search: Callable[[OpenFiles, list[SegmentView]], T]) -> T:
    try:
        return await leader.storage.read(partial(search, leader.storage.files, leader.log.segments()))
    except OSError as error:
        raise leader.report_read_error(error) from error


async def find_by_time(leader: Leader, timestamp: int | None) -> Found | None:
    """The first committed record at or after `timestamp`; with None, the one with the greatest timestamp."""
    leader.check_caught_up()
    log, storage = leader.log, leader.storage
    while True:
        start_offset, generation, segments = log.start_offset, log.generation, log.segments()
        try:
            found = await storage.decompress(partial(_search, storage.files, segments, start_offset, timestamp))
        except (OSError, Damage) as error:
            if (start_offset, generation) == (log.start_offset, log.generation):
                raise leader.report_read_error(error) from error
        else:
            return await _once_committed(leader, found)


def _search(files: OpenFiles, segments: list[SegmentView], start_offset: int, timestamp: int | None) -> Found | None:
    if timestamp is None:
        return timestamps.first_with_greatest(files, segments, start_offset)
    return timestamps.first_at_or_after(files, segments, start_offset, timestamp)


async def _once_committed(leader: Leader, found: Found | None) -> Found | None:
    with trio.move_on_after(1), suppress(KafkaError):
        await leader.committed(found.offset + 1 if found else 0)
        return found
    raise KafkaError(ErrorCode.OFFSET_NOT_AVAILABLE)
