"""A topic's commonest keys, from a sample of its newest records."""

import base64
import codecs
import hashlib
import heapq
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import trio

from logbroker.client.background import in_background
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.errors import OffsetOutOfRangeError
from logbroker.client.inbox import Inbox
from logbroker.client.offsets import Offsets, find_offsets
from logbroker.client.queues.dead import size_of
from logbroker.client.record import Record

ROUNDS = (50, 500, 5000)
"""The sample's size after each round. Logs are read forwards, so each round starts further back than the last, and a
sample that is stopped early still has the newest records."""
MAX_BYTES = 8 * 2**20
MAX_S = 3
TOP_KEYS = 10
KEY_BYTES = 256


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
        self.size = 0
        self.stopped_by: Literal["bytes", "time"] | None = None
        self._records = 0
        self._partitions: set[int] = set()
        self._keys: dict[bytes, _Key] = {}

    def add(self, record: Record) -> None:
        self._records += 1
        self.size += (size := size_of(record))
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
            "bytes": self.size,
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
    with trio.move_on_after(MAX_S) as patience:
        for records in ROUNDS:
            read_from, read_to = sample_starts(starts, ends, records), read_from
            await _read(cluster, {each: at for each, at in read_from.items() if at < read_to[each]}, read_to, sample)
    if patience.cancelled_caught:
        sample.stopped_by = sample.stopped_by or "time"
    return sample


async def _read(cluster: Cluster, starts: Offsets, ends: Offsets, sample: Sample) -> None:
    if sample.stopped_by or not starts:
        return
    inbox = Inbox()
    async with in_background(inbox.open(cluster, starts, ends).run):
        while True:
            with suppress(OffsetOutOfRangeError):  # Retention has removed some meanwhile.
                if not (records := await inbox.next_batch(250)):
                    return
                for record in records:
                    if sample.size >= MAX_BYTES:
                        sample.stopped_by = "bytes"
                        return
                    sample.add(record)
