"""The stored state of one queue in one partition. The partition's leader decides; this only keeps it, and fences."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from logbroker.coordinators.lag.trail import Trail
from logbroker.coordinators.machine import Key, Stored, Turn
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.schema import Uuid


class Term(NamedTuple):
    """One broker process's time as a partition's leader. A sole replica keeps its epoch through a restart."""

    leader_epoch: int = -1
    incarnation: int = 0


class Head(Stored, frozen=True):
    kind, version = "head", 1

    claimed_by: Term = Term()
    claim: int = 0
    """Raised by each claim, after which no earlier one can write."""
    sequence: int = 0
    """Of the last change under this claim."""
    revision: int = 0
    """Of metadata that had the queue and the topic. A view that is no older and lacks either shows it deleted."""
    next_offset: int | None = None
    read_by: Term = Term()
    """Whose log it was that was read up to `next_offset`."""
    trail: Trail = ()
    lost: int = 0
    """Jobs that were trimmed before they were settled."""


class Page(Stored, frozen=True):
    kind, version = "page", 1

    runs: bytes


class Carried(Stored, frozen=True):
    kind, version = "carried", 1

    batch: bytes


KINDS: Mapping[str, type[Stored]] = {each.kind: each for each in (Head, Page, Carried)}


class Change(msgspec.Struct, array_like=True):
    """None deletes."""

    next_offset: int
    pages: dict[int, bytes | None]
    carried: dict[int, bytes | None]
    trail: Trail = ()
    lost: int = 0

    @property
    def size_bytes(self) -> int:
        return sum(20 + len(data or b"") for part in (self.pages, self.carried) for data in part.values())


class Contents(msgspec.Struct):
    head: Head
    pages: dict[int, bytes]
    carried: dict[int, bytes]


def ledger_name(queue_id: Uuid, topic_id: Uuid, index: int) -> str:
    return f"{queue_id.hex()}/{topic_id.hex()}/{index}"


def ids_in(name: str) -> tuple[Uuid, Uuid]:
    queue_id, topic_id, _ = name.split("/")
    return Uuid(bytes.fromhex(queue_id)), Uuid(bytes.fromhex(topic_id))


def home_of(name: str) -> str:
    """A queue's ledgers share a partition of the internal topic, so that one sync covers changes to them all."""
    return name.partition("/")[0]


class Ledger:
    deadline_s = math.inf

    def __init__(self, records: Mapping[Key, Stored], now_s: float) -> None:
        self._records = dict(records)

    @property
    def exists(self) -> bool:
        return bool(self._records)

    @property
    def head(self) -> Head:
        head = self._records.get((Head.kind,))
        return head if isinstance(head, Head) else Head()

    def tick(self, turn: Turn) -> None:
        """It has no deadlines."""

    def resume(self, turn: Turn) -> None:
        """It has no deadlines."""

    def claim(self, turn: Turn, term: Term, revision: int) -> Contents:
        if term.leader_epoch < self.head.claimed_by.leader_epoch:
            raise KafkaError(ErrorCode.FENCED_LEADER_EPOCH, "a later leader has claimed this partition")
        head = replace(self.head, claimed_by=term, claim=self.head.claim + 1, sequence=0, revision=revision)
        self._put(turn, (Head.kind,), head)
        contents = Contents(head, {}, {})
        for key, value in self._records.items():
            if isinstance(value, Page):
                contents.pages[int(key[1])] = value.runs
            elif isinstance(value, Carried):
                contents.carried[int(key[1])] = value.batch
        return contents

    def write(self, turn: Turn, claim: int, sequence: int, change: Change) -> None:
        """A repeat, however late, changes nothing."""
        head = self.head
        if claim != head.claim or sequence > head.sequence + 1:
            raise KafkaError(ErrorCode.FENCED_STATE_EPOCH, "the partition has been claimed again")
        if sequence <= head.sequence:
            return
        head = replace(head, sequence=sequence, next_offset=change.next_offset, read_by=head.claimed_by)
        self._put(turn, (Head.kind,), replace(head, trail=change.trail, lost=change.lost))
        for page, runs in change.pages.items():
            self._put(turn, (Page.kind, page), None if runs is None else Page(runs))
        for offset, batch in change.carried.items():
            self._put(turn, (Carried.kind, offset), None if batch is None else Carried(batch))

    def erase(self, turn: Turn) -> None:
        for key in list(self._records):
            self._put(turn, key, None)

    def _put(self, turn: Turn, key: Key, value: Stored | None) -> None:
        if value is not None:
            turn.records[key] = self._records[key] = value
        elif self._records.pop(key, None) is not None:
            turn.records[key] = None
