"""Reading a leader's log as a consumer would, gaps and all."""

from contextlib import closing

from logbroker.replication.fetching import Fetcher
from logbroker.replication.watchlist import Wanted, Watchlist
from logbroker.wire.batch import TRANSACTIONAL, read_records, split_batches
from logbroker.wire.markers import read_marker


async def stored_batches(replica):
    """Every committed batch, each of which must begin where the last ended."""
    offset, batches = replica.log_start_offset, []
    while data := await replica.read(offset, 2**20):
        for header, batch in split_batches(data):
            assert header.base_offset == offset or not batches
            batches.append((header, batch))
            offset = header.next_offset
    return batches


async def fetch_committed(storage, replica, offset, max_bytes):
    with closing(Watchlist()) as watchlist:
        watchlist.add(part := Wanted(replica, offset, max_bytes, stable_only=True))
        await Fetcher(storage).fetch(watchlist, 0, max_bytes, 0)
    return part


async def committed_records(storage, replica, offset, max_bytes=2**20):
    """What Kafka's `read_committed` gives: an aborted transaction's batches are skipped until its marker."""
    records = []
    while offset < replica.stable_offset:
        part = await fetch_committed(storage, replica, offset, max_bytes)
        if part.error:
            raise part.error
        ahead, aborting = sorted(part.aborts, key=lambda abort: abort.first_offset), set()
        for header, batch in split_batches(part.records.read()):
            while ahead and ahead[0].first_offset < header.next_offset:
                aborting.add(ahead.pop(0).producer_id)
            if marker := read_marker(header, batch):
                aborting -= set() if marker.commits else {marker.producer_id}
            elif not (header.attributes & TRANSACTIONAL and header.producer_id in aborting):
                records += [record for record in read_records(header, batch) if record[0] >= offset]
        offset = part.records.next_offset
    return records


def log_on(machine, topic):
    """Of partition 0 on a simulated machine, unless it is being rewound."""
    replica = machine.broker.replicas.hosted.get((machine.broker.cluster.topic(topic).id, 0))
    return replica and replica.log


def last_values(machine, topic):
    """The table that one copy would give if it led. It must hold no aborted record."""
    if (log := log_on(machine, topic)) is None:
        return None
    data = b"".join(machine.disk.entries[segment.path].cached for segment in log.segments())
    last = {r[2]: r[3] for each in split_batches(data) if not read_marker(*each) for r in read_records(*each)}
    return {key: value for key, value in last.items() if value is not None}
