"""Steps that the stories about one partition share."""

import pytest

from logbroker.partition import compaction
from logbroker.partition.settings import CompactionSettings
from logbroker.wire.batch import CONTROL, TRANSACTIONAL, build_batch, read_header, read_records, split_batches
from logbroker.wire.markers import Marker, read_marker
from tests.support.compacted import fetch_committed
from tests.support.disk import SimulatedDisk, SimulatedFile
from tests.support.logs import START_MS, hosting

EAGER = CompactionSettings(delete_retention_ms=1000, min_lag_ms=0, max_lag_ms=None, min_dirty_ratio=0)


async def write(host, producer, sequence, serial, value=b"", epoch=0, flags=TRANSACTIONAL):
    batch = build_batch([(START_MS, None, value, ())], 0, producer, epoch, sequence, flags)
    stored = await host.replica.append(read_header(batch), memoryview(batch), None, serial=serial)
    await host.replica.committed(stored.base_offset + 1)


async def end(host, producer, serial, commits, epoch=0):
    await host.replica.committed(host.replica.append_marker(Marker(producer, epoch, serial, commits)))


async def read_committed(host, offset=0, max_bytes=300):
    """As Kafka's consumers do it."""
    values = []
    while offset < host.replica.stable_offset:
        wanted = await fetch_committed(host.storage, host.replica, offset, max_bytes)
        if wanted.error:
            raise wanted.error
        ahead, aborted = list(wanted.aborts), set()
        for header, batch in split_batches(wanted.records.read()):
            aborted |= {abort.producer_id for abort in ahead if abort.first_offset < header.next_offset}
            ahead = [abort for abort in ahead if abort.first_offset >= header.next_offset]
            if header.attributes & CONTROL:
                aborted -= set() if read_marker(header, batch).commits else {header.producer_id}
            elif header.producer_id not in aborted:
                values += [record[3] for record in read_records(header, batch)]
            offset = header.next_offset
    return values


def compacted(disk=None, now_ms=START_MS, rules=EAGER, **settings):
    """Unless told otherwise, each batch has a segment to itself."""
    settings = {"segment_bytes": 1, "retention_ms": None} | settings
    return hosting(disk or SimulatedDisk(), now_ms, compaction=rules, **settings)


async def compact(host):
    await host.log.tend()
    await compaction.compact(host.storage.files, host.log, host.storage.wall_clock)


def without(method, skipped_action):
    """`method`, but the disk does nothing for one kind of call that it makes."""

    def planted(self, *arguments):
        target, name = (SimulatedFile, "sync") if skipped_action == "sync" else (SimulatedDisk, skipped_action)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(target, name, lambda *_: None)
            return method(self, *arguments)

    return planted
