"""Takes one topic's records to one cluster, an attempt at a time. What to do after trouble is for its caller to say."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

import trio

from logbroker.client.background import log, plain_nursery
from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.connection import NOT_SENT, Address
from logbroker.client.dispatch import MISSING_TOPIC_PATIENCE_S
from logbroker.client.errors import (
    MISSING_TOPIC,
    NEVER_WRITTEN,
    TOO_LARGE,
    BrokerError,
    DeliveryError,
    LogbrokerError,
    LoginError,
    TurnedAwayError,
    UnavailableError,
    has_code,
    refusal,
)
from logbroker.client.fallback.parts import Entry, Part, Stamp, first_of_each_partition, place
from logbroker.client.outbox import SEQUENCES, Identity, Stored, Where
from logbroker.client.retry import Backoff
from logbroker.client.sender import ACKS_ALL, METADATA_MAX_AGE_S, SEQUENCE_UNKNOWN, new_identity
from logbroker.client.tally import not_stored
from logbroker.wire.batch import build_batch
from logbroker.wire.compression import Codec
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.cluster import ApiVersionsRequest
from logbroker.wire.messages.produce import ProduceRequest, ProduceResponse
from logbroker.wire.refusal import read_refusal

Settle: TypeAlias = Callable[[list[Entry], Stored | DeliveryError], None]
"""Is told where the first of some entries is, or why they can never be stored."""

LOGIN_REST_S = 60
_STALE = -math.inf


class Courier:
    """Its calls raise LogbrokerError, and may be cancelled: the parts then still say what is left to do."""

    def __init__(self, cluster: Cluster, topic: str, codec: Codec, where: Where, wraps: bool) -> None:
        self.topic = topic
        self.partitions: int | None = None
        self._cluster = cluster
        self._codec = codec
        self._where = where
        self._wraps = wraps
        self._topic_id = b""
        self._leaders: dict[int, Address] = {}
        self._fresh_until = _STALE
        self._missing_since: float | None = None
        self._identity: Identity | None = None
        self._sequences: dict[int, int] = {}

    def is_final(self, error: LogbrokerError) -> bool:
        """False if the cluster is only away or full."""
        if isinstance(error, TurnedAwayError):
            return error.refusal.why == "closed"
        if has_code(error, *MISSING_TOPIC):
            since = self._missing_since
            return since is not None and trio.current_time() - since >= MISSING_TOPIC_PATIENCE_S
        return isinstance(error, BrokerError) and not error.retriable

    def retire_identity(self) -> None:
        """For when a batch in doubt is left behind: the broker could take the next for a repeat of it."""
        self._identity = None
        self._sequences = {}

    async def arrange(self, parts: list[Part], settle: Settle) -> list[Part]:
        """The same records, placed, and with a stamp on each batch that is to go next."""
        if trio.current_time() >= self._fresh_until:
            await self._look_up()
        if self._identity is None:
            self._fresh_until, fresh_until = _STALE, self._fresh_until  # Should this fail, look again.
            self._identity, self._fresh_until = await new_identity(self._cluster), fresh_until
        assert self.partitions
        loose = [entry for part in parts if part.topic_id != self._topic_id for entry in part.entries]
        placed, strays = place(loose, self.partitions, self._wraps)
        if strays:
            problem = f"topic {self.topic} has partitions 0 to {self.partitions - 1}, and the record names another"
            settle(strays, not_stored(BrokerError(ErrorCode.INVALID_PARTITIONS, problem), False))
        parts = [part for part in parts if part.topic_id == self._topic_id and part.entries]
        parts += [Part(entries, self.topic, self._topic_id, partition) for partition, entries in placed.items()]
        for part in first_of_each_partition(parts):
            part.stamp = part.stamp or Stamp(*self._identity, self._sequences.get(part.partition, 0))
        return parts

    async def send(self, parts: list[Part], settle: Settle) -> None:
        """Sends the next batch of each partition, and takes from the parts what it settles."""
        by_leader: defaultdict[Address, list[Part]] = defaultdict(list)
        troubles: list[LogbrokerError] = []
        for part in first_of_each_partition(parts):
            if leader := self._leaders.get(part.partition):
                by_leader[leader].append(part)
            else:
                troubles.append(UnavailableError(f"{TopicPartition(self.topic, part.partition)} has no leader"))

        @trio.lowlevel.enable_ki_protection
        async def send_to(leader: Address) -> None:
            try:
                troubles.extend(await self._request(leader, by_leader[leader], settle))
            except LogbrokerError as error:
                troubles.append(error)

        self._fresh_until, fresh_until = _STALE, self._fresh_until  # Should this be cancelled, look again.
        async with plain_nursery() as nursery:
            for leader in by_leader:
                nursery.start_soon(send_to, leader)
        if all(isinstance(trouble, TurnedAwayError) for trouble in troubles):
            self._fresh_until = fresh_until
        if troubles:
            raise troubles[0]

    async def until_reachable(self) -> None:
        """Returns once an attempt would get a clear answer. This risks no record, and raises nothing."""
        backoff = Backoff()
        while True:
            try:
                await self._look_up()
                if len(self._leaders) == self.partitions:
                    for leader in dict.fromkeys(self._leaders.values()):
                        await self._cluster.call(leader, ApiVersionsRequest())
                    return
            except LoginError as error:
                # The records are not at fault, so they keep their place until the password works again.
                log.warning("%s; trying again in %d s", error, LOGIN_REST_S)
                await trio.sleep(LOGIN_REST_S)
            except LogbrokerError as error:
                if self.is_final(error):
                    return
            self._fresh_until = _STALE
            await trio.sleep(backoff.next_pause_s())

    async def _look_up(self) -> None:
        if self.partitions and self._fresh_until == _STALE:
            self._cluster.change_informant()
        missing_since, self._missing_since, self._fresh_until = self._missing_since, None, _STALE
        await self._cluster.refresh([self.topic], create=True)
        try:
            topic = self._cluster.topic(self.topic)
        except BrokerError as error:
            if error.code in MISSING_TOPIC:
                self._missing_since = trio.current_time() if missing_since is None else missing_since
                self.partitions = None
            raise
        if not topic.partitions:
            raise UnavailableError(f"topic {self.topic} is not ready")
        if topic.topic_id != self._topic_id:
            self.retire_identity()
        self._topic_id, self.partitions, self._leaders = topic.topic_id, len(topic.partitions), {}
        for partition in range(self.partitions):
            try:
                self._leaders[partition] = self._cluster.leader(TopicPartition(self.topic, partition))
            except BrokerError:
                continue
        self._fresh_until = trio.current_time() + METADATA_MAX_AGE_S

    async def _request(self, leader: Address, parts: list[Part], settle: Settle) -> list[LogbrokerError]:
        await self._cluster.sit_out_throttle(leader, ProduceRequest)
        data = [ProduceRequest.Partition(part.partition, self._encode(part)) for part in parts]
        # A broker that holds the request must answer before our caller stops waiting, or the records are in doubt.
        left_s = trio.current_effective_deadline() - trio.current_time()
        timeout_ms = int(max(1, min(self._cluster.broker_timeout_ms, left_s * 600)))
        topics = [ProduceRequest.Topic(self.topic, partition_data=data)]
        request = ProduceRequest(acks=ACKS_ALL, timeout_ms=timeout_ms, topic_data=topics)
        try:
            partitions = [TopicPartition(self.topic, part.partition) for part in parts]
            reply = await self._cluster.call_leader(leader, partitions, request)
        except BaseException as error:
            for part in parts:
                part.in_doubt |= not isinstance(error, NOT_SENT)
            raise
        answers = {each.index: each for topic in reply.responses for each in topic.partition_responses}
        silence = ProduceResponse.Partition(error_code=ErrorCode.NETWORK_EXCEPTION)
        return [each for part in parts if (each := self._apply(part, answers.get(part.partition, silence), settle))]

    def _encode(self, part: Part) -> bytearray:
        assert part.stamp
        return build_batch([entry[0] for entry in part.next_batch], self._codec, *part.stamp)

    def _apply(self, part: Part, answer: ProduceResponse.Partition, settle: Settle) -> LogbrokerError | None:
        code, batch, subject = answer.error_code, part.next_batch, str(TopicPartition(self.topic, part.partition))
        assert part.stamp
        if code in (ErrorCode.NONE, ErrorCode.DUPLICATE_SEQUENCE_NUMBER):
            if part.stamp[:2] == self._identity:
                self._sequences[part.partition] = (part.stamp.sequence + len(batch)) % SEQUENCES
            settle(batch, Stored(self.topic, part.partition, -1 if code else answer.base_offset, self._where))
            part.entries, part.limit = part.entries[len(batch) :], min(2 * part.limit, SEQUENCES)
            part.stamp, part.in_doubt = None, False
            return None
        said = read_refusal(code, answer.error_message)
        error = TurnedAwayError(subject, said) if said else refusal(code, subject, answer.error_message, "write")
        if said and not said.is_about_size:
            return error
        if code in (*SEQUENCE_UNKNOWN, ErrorCode.INVALID_PRODUCER_EPOCH):
            self.retire_identity()  # The broker has forgotten the stamp. Better twice than never.
            part.stamp = None
            return UnavailableError(str(error))
        if not (said or code in TOO_LARGE or answer.record_errors):
            part.in_doubt |= code == ErrorCode.UNKNOWN_SERVER_ERROR or (error.retriable and code not in NEVER_WRITTEN)
            return error
        if part.in_doubt:
            self.retire_identity()
        if len(batch) > 1:
            part.limit = len(batch) // 2
        else:
            settle(batch, not_stored(error, part.in_doubt))
            part.entries = part.entries[1:]
        part.stamp, part.in_doubt = None, False
        return None
