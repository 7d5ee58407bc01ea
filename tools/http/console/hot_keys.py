"""A topic's commonest keys, from a sample of its newest records."""

import base64
import codecs
import hashlib
import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import trio

from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.errors import UnavailableError, check
from logbroker.client.fetcher import Chunk, read_chunks
from logbroker.client.offsets import Offsets, find_offsets
from logbroker.client.record import Record, size_of
from logbroker.tools.http.pacing import heavy_lane
from logbroker.tools.http.watching import fetch_request
from logbroker.wire.batch import split_batches
from logbroker.wire.errors import ErrorCode
from logbroker.wire.schema import Spliced

ROUNDS = (50, 500, 5000)
"""The sample's size after each round. Logs are read forwards, so each round starts further back than the last, and a
sample that is stopped early still has the newest records."""
MAX_BYTES = 8 * 2**20
MAX_S = 3
TOP_KEYS = 10
KEY_BYTES = 256
_FETCH_BYTES = 256 * 2**10


@dataclass
class _Key:
    beginning: bytes
    is_cut: bool
    records: int = 0
    size: int = 0
    partitions: set[int] = field(default_factory=set)

    def as_json(self) -> dict[str, object]:
        try:  # A cut may fall inside a character.
            key = {"key": codecs.getincrementaldecoder("utf-8")().decode(self.beginning, final=not self.is_cut)}
        except UnicodeDecodeError:
            key = {"key_base64": base64.b64encode(self.beginning).decode()}
        counts = {"records": self.records, "bytes": self.size, "partitions": sorted(self.partitions)}
        return {**key, "cut": self.is_cut, **counts}


class Sample:
    def __init__(self) -> None:
        self._size = 0
        self.stopped_by: Literal["bytes", "time"] | None = None
        self._records = 0
        self._partitions: set[int] = set()
        self._keys: dict[bytes, _Key] = {}

    def add_next(self, chunks: Iterator[Chunk]) -> int | None:
        """Takes in one chunk, and returns the offset after it; None if there is none, or no room for more."""
        if self.stopped_by or (chunk := next(chunks, None)) is None:
            return None
        for record in chunk.records:
            if self._size >= MAX_BYTES:
                self.stopped_by = "bytes"
                return None
            self._add(record)
        return chunk.next_offset

    def _add(self, record: Record) -> None:
        self._records += 1
        self._size += (size := size_of(record))
        self._partitions.add(record.partition)
        if (raw := record.raw_key) is None:
            return
        key = self._keys.setdefault(hashlib.sha256(raw).digest(), _Key(raw[:KEY_BYTES], len(raw) > KEY_BYTES))
        key.records += 1
        key.size += size
        key.partitions.add(record.partition)

    def as_json(self) -> dict[str, object]:
        top = heapq.nsmallest(TOP_KEYS, self._keys.values(), lambda key: (-key.records, key.beginning))
        return {
            "keys": [key.as_json() for key in top],
            "records": self._records,
            "bytes": self._size,
            "partitions": len(self._partitions),
            "distinct_keys": len(self._keys),
            "without_key": self._records - sum(key.records for key in self._keys.values()),
            "stopped_by": self.stopped_by,
        }


def sample_starts(
    starts: Mapping[TopicPartition, int], ends: Mapping[TopicPartition, int], records: int
) -> dict[TopicPartition, int]:
    """Where to read from for about that many. Equal shares would make a quiet partition's keys look hot, so each
    gives in proportion to its length, and at least one."""
    lengths = {each: max(ends[each] - starts[each], 0) for each in ends}
    total = max(sum(lengths.values()), records)
    return {each: ends[each] - min(length, max(length * records // total, 1)) for each, length in lengths.items()}


async def sample_keys(cluster: Cluster, topic: str) -> Sample:
    """Partitions that have no leader are left out."""
    await cluster.partitions([topic])
    led = [TopicPartition(topic, p.partition_index) for p in cluster.topic(topic).partitions if p.leader_id >= 0]
    starts, ends = await find_offsets(cluster, led, "earliest"), await find_offsets(cluster, led, "latest")
    sample, read_from = Sample(), ends

    async def read(places: Offsets, ends: Offsets) -> None:
        await cluster.refresh([topic])
        await _read(cluster, places, ends, sample)

    with trio.move_on_after(MAX_S) as patience:
        for records in ROUNDS:
            read_from, read_to = sample_starts(starts, ends, records), read_from
            places = {each: offset for each, offset in read_from.items() if offset < read_to[each]}
            await cluster.retry(partial(read, places, read_to))
    if patience.cancelled_caught:
        sample.stopped_by = sample.stopped_by or "time"
    return sample


async def _read(cluster: Cluster, places: Offsets, ends: Offsets, sample: Sample) -> None:
    """Moves `places` on as it reads, and removes those that are done, so that it can be tried again."""
    while places and not sample.stopped_by:
        topic, leader = (first := next(iter(places))).topic, cluster.leader(first)
        led = {each: offset for each, offset in places.items() if cluster.leader(each) == leader}
        offsets = {each.partition: offset for each, offset in led.items()}
        request = fetch_request(topic, cluster.topic(topic).topic_id, offsets, _FETCH_BYTES, 0)
        reply = await cluster.call_leader(leader, led, request)
        check(reply.error_code, f"topic {topic}")
        for answer in (each for its in reply.responses for each in its.partitions):
            partition = TopicPartition(topic, answer.partition_index)
            if answer.error_code == ErrorCode.OFFSET_OUT_OF_RANGE:  # Retention has removed some meanwhile.
                del places[partition]
                continue
            check(answer.error_code, str(partition))
            if answer.records and not isinstance(answer.records, Spliced):
                # In a thread, since one batch may decompress to a great many records.
                batches, aborted = list(split_batches(answer.records)), answer.aborted_transactions or []
                chunks = read_chunks(partition, batches, aborted, places[partition], ends[partition])
                while reached := await trio.to_thread.run_sync(sample.add_next, chunks, limiter=heavy_lane()):
                    places[partition] = reached
                if places[partition] >= ends[partition]:
                    del places[partition]
        if all(places.get(each) == offset for each, offset in led.items()):
            raise UnavailableError(f"the broker sent none of the records of topic {topic}")
