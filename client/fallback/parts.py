"""Records on their way, and how they are shared among a topic's partitions."""

import random
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from logbroker.wire.kernel import partition_of
from logbroker.wire.schema import NewRecord

Entry: TypeAlias = tuple[NewRecord, int | None, int]
"""A record, the partition that its sender named, and its number among those that were queued with it."""


class Stamp(NamedTuple):
    """With these, a broker knows a batch that it has already stored."""

    producer_id: int
    epoch: int
    sequence: int


@dataclass(eq=False)
class Part:
    """Records in the order that they were sent. Once placed, they are all for one partition of one topic."""

    entries: list[Entry]
    destination: str = ""
    topic_id: bytes = b""
    """Empty until placed. A producer id means nothing to a cluster that was made anew, and its topics have new ids."""
    partition: int = -1
    limit: int = 2**31
    """The most records in one batch. It falls when the broker finds a batch too large or faulty."""
    stamp: Stamp | None = None
    in_doubt: bool = False
    """Whether the next batch may be stored already, under `stamp`."""
    row: int | None = None
    """Where the spool has it."""

    @property
    def next_batch(self) -> list[Entry]:
        return self.entries[: self.limit]


def place(entries: list[Entry], partitions: int, wraps: bool) -> tuple[dict[int, list[Entry]], list[Entry]]:
    """The entries by partition, and those that name one which the topic lacks. With `wraps` there are none such."""
    placed: defaultdict[int, list[Entry]] = defaultdict(list)
    strays = []
    keyless = random.randrange(partitions)
    for entry in entries:
        record, named, _ = entry
        if named is None:
            placed[keyless if record[1] is None else partition_of(record[1], partitions)].append(entry)
        elif wraps or named < partitions:
            placed[named % partitions].append(entry)
        else:
            strays.append(entry)
    return placed, strays


def first_of_each_partition(parts: list[Part]) -> list[Part]:
    """Only these may be in flight, or a later record could overtake an earlier."""
    firsts: dict[int, Part] = {}
    for part in parts:
        if part.entries:
            firsts.setdefault(part.partition, part)
    return list(firsts.values())
