"""The partitions of a fetch, and what its client was last told of each. A full fetch is a session's first."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import msgspec

from logbroker.metadata.model import Topic
from logbroker.partition.epochs import NO_EPOCH
from logbroker.partition.rebatching import empty_batch
from logbroker.replication.replicas import Replicas
from logbroker.replication.watchlist import Wanted, Watchlist
from logbroker.server.access.authorizer import Authorizer
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.fetch import FetchRequest, FetchResponse
from logbroker.wire.schema import Uuid

_NOT_FOUND = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, ErrorCode.UNKNOWN_TOPIC_ID, ErrorCode.TOPIC_AUTHORIZATION_FAILED

_TopicKey: TypeAlias = tuple[str, Uuid]
"""A name and an id, of which the request's version leaves one blank."""
FindTopic: TypeAlias = Callable[[str, Uuid], Topic]
"""Raises KafkaError unless the client may read it."""


class Terms(NamedTuple):
    """What a request says for all its partitions."""

    stable_only: bool
    as_follower: bool


class _Entry(msgspec.Struct, eq=False):
    topic: _TopicKey
    asked: FetchRequest.Partition
    part: Wanted | None = None
    error_code: int = 0
    """Why it has no `part`."""
    told: tuple[int, int, int] | None = None


class FetchSession:
    """Each entry is either due, and looked up afresh by the next fetch, or idle, and costs nothing until it is stirred.

    Each fetch calls `begin`, has the watchlist read, and calls `answer`. Call `close` at the end.
    """

    def __init__(self, authorizer: Authorizer) -> None:
        self.watchlist = Watchlist()
        self.refused = 0
        """The entries that the last answer gave an error for."""
        self._authorizer = authorizer
        self._entries: dict[tuple[_TopicKey, int], _Entry] = {}
        self._due: dict[_Entry, None] = {}
        self._watched: dict[Wanted, _Entry] = {}
        self._terms: Terms | None = None
        self._find_topic: FindTopic | None = None
        if authorizer.enforces:
            authorizer.watchers[self._review_rights] = None

    @property
    def size(self) -> int:
        return len(self._entries)

    def close(self) -> None:
        self._authorizer.watchers.pop(self._review_rights, None)
        self.watchlist.close()
        self._watched.clear()

    def name(self, topics: Iterable[FetchRequest.Topic]) -> None:
        """Adds partitions or moves them. Of two namings, the last counts."""
        for each in topics:
            topic = each.topic, each.topic_id
            for asked in each.partitions:
                if entry := self._entries.get(key := (topic, asked.partition)):
                    entry.asked = asked
                else:
                    entry = self._entries[key] = _Entry(topic, asked)
                self._due[entry] = None

    def forget(self, topics: Iterable[FetchRequest.ForgottenTopic]) -> None:
        for each in topics:
            for index in each.partitions:
                if entry := self._entries.pop(((each.topic, each.topic_id), index), None):
                    self._due.pop(entry, None)
                    self._unwatch(entry)

    def begin(self, terms: Terms, find_topic: FindTopic, replicas: Replicas) -> bool:
        """Whether the fetch may wait: it has partitions, and none is refused."""
        if terms != self._terms:
            self._terms, self._due = terms, dict.fromkeys(self._entries.values())
        for part in self.watchlist.take_stirred():  # Its leader may have closed, and another have taken its place.
            self._due[self._watched[part]] = None
        self._find_topic, may_wait, key = find_topic, bool(self._entries), None
        for entry in self._due:
            if entry.part:
                self._unwatch(entry)
            asked = entry.asked
            try:
                if entry.topic != key:
                    topic, key = find_topic(*entry.topic), entry.topic
                replica = replicas.leader(topic, asked.partition)
                if asked.current_leader_epoch > NO_EPOCH:
                    replica.check_epoch(asked.current_leader_epoch)
            except KafkaError as error:
                entry.error_code, may_wait = error.code, False
            else:
                part = entry.part = Wanted(replica, asked.fetch_offset, asked.partition_max_bytes, terms.stable_only)
                self._watched[part] = entry
                self.watchlist.add(part)
        return may_wait

    def answer(self, seen: Iterable[Wanted]) -> list[FetchResponse.Topic]:
        """The partitions that have records or an error, or whose offsets are not those last told."""
        entries, self._due, self.refused = self._due, {}, 0
        for each in seen:
            entries[self._watched[each]] = None
        answers: dict[_TopicKey, list[FetchResponse.Partition]] = {}
        for entry in entries:
            if (part := entry.part) is None or part.error:
                answer, entry.told, self._due[entry] = _refusal(entry), None, None
                self.refused += 1
            else:
                offsets = part.high_watermark, part.stable_offset, part.replica.log.start_offset
                if not part.is_idle:
                    self._due[entry] = None
                if offsets == entry.told and not (part.records or part.has_passed_trim):
                    continue
                answer, entry.told = FetchResponse.Partition(entry.asked.partition, 0, *offsets), offsets
                _add_records(answer, part)
            answers.setdefault(entry.topic, []).append(answer)
        return [FetchResponse.Topic(*topic, partitions) for topic, partitions in answers.items()]

    def _unwatch(self, entry: _Entry) -> None:
        if entry.part:
            self.watchlist.remove(entry.part)
            del self._watched[entry.part]
            entry.part = None

    def _review_rights(self) -> None:
        """A fetch that is under way then ends, and gives nothing of those topics, whatever it has read."""
        refusals: dict[_TopicKey, KafkaError | None] = {}
        for part, entry in self._watched.items():
            if entry.topic not in refusals:
                refusals[entry.topic] = self._refusal_of(entry.topic)
            if error := refusals[entry.topic]:
                part.error = error
                self.watchlist.stir(part)

    def _refusal_of(self, topic: _TopicKey) -> KafkaError | None:
        assert self._find_topic
        try:
            self._find_topic(*topic)
        except KafkaError as error:
            return KafkaError(error.code)  # With no traceback to keep alive.
        return None


def _refusal(entry: _Entry) -> FetchResponse.Partition:
    code = entry.part.error.code if entry.part and entry.part.error else entry.error_code
    answer = FetchResponse.Partition(entry.asked.partition, code, high_watermark=-1, records=b"")
    answer.aborted_transactions = [] if code in _NOT_FOUND else None
    return answer


def _add_records(answer: FetchResponse.Partition, part: Wanted) -> None:
    if part.stable_only:
        aborts = sorted(part.aborts, key=lambda abort: abort.first_offset)  # KafkaJS counts on that order.
        answer.aborted_transactions = [FetchResponse.AbortedTransaction(a.producer_id, a.first_offset) for a in aborts]
    # A reader that waits to reach the log's end must be moved on even if there are no records.
    answer.records = part.records or (empty_batch(part.offset - 1) if part.has_passed_trim else b"")
