"""Counting a leader's records from the event loop. A log with no transactions and no compaction needs no reading."""

from collections.abc import Collection
from functools import partial

from logbroker.partition.counting import Stretch, offsets_between
from logbroker.partition.scanning import Damage
from logbroker.partition.storage import Storage
from logbroker.replication.leader import Leader


async def stretches(storage: Storage, leader: Leader, firsts: Collection[int], stop: int) -> dict[int, Stretch]:
    """From each offset to `stop`, less the records of open transactions too. Raises KafkaError."""
    log = leader.log
    while (first := min(firsts, default=stop)) < stop and (stock := log.stock(first, with_open=False)):
        layout = log.start_offset, log.generation
        try:
            return await storage.read(partial(stock.stretches, firsts, stop))
        except (OSError, Damage) as error:
            if layout == (log.start_offset, log.generation):
                raise leader.report_read_error(error) from error
    return {first: Stretch(offsets_between(first, stop), min(first, stop)) for first in firsts}
