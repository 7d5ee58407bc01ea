"""The follower's side of replication: one connection to another broker, for all the partitions that it leads."""

import logging
from collections.abc import Callable
from typing import Protocol

import trio

from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import Broker, PartitionState
from logbroker.partition.folder import PartitionId
from logbroker.partition.rewinding import Prefix
from logbroker.partition.scanning import Damage
from logbroker.partition.space import FreeSpace
from logbroker.replication.peer_calls import Answer, Left, Nudge, Position, Replicate
from logbroker.replication.peer_connection import Dial, PeerConnection
from logbroker.replication.replica import Replica
from logbroker.wire.batch import CONTROL, split_batches
from logbroker.wire.codec import MalformedMessage
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.own import OwnResponse
from logbroker.wire.schema import Spliced

logger = logging.getLogger(__name__)

_GIVE_UP_S = 4
"""On a connection that has gone quiet. A new one may take another route."""
_FIRST_RETRY_S, _LAST_RETRY_S = 0.02, 0.5
_REFUSED_APPEND_RETRY_S = 1
_MAX_POSITIONS = 5000


class Rewind(Protocol):
    def __call__(self, replica: Replica, to: int | Prefix) -> None:
        """Takes the replica out of service at once, to be truncated to an offset or skipped past a prefix."""


class Follower:
    """It stays connected even with nothing to follow, since that is how this broker knows that the other is alive."""

    def __init__(
        self, node: int, cluster: Cluster, dial: Dial, space: FreeSpace, rewind: Rewind, on_refused: Callable[[], None]
    ) -> None:
        self.node = node
        self.refused_incarnation: int | None = None
        """The process whose port was last found closed."""
        self._waiting_since: float | None = None
        self._cluster = cluster
        self._dial = dial
        self._space = space
        self._rewind = rewind
        self._on_refused = on_refused
        self._followed: dict[PartitionId, Replica] = {}
        self._unreported: dict[PartitionId, None] = {}
        self._left: dict[PartitionId, Left] = {}
        self._trimming: set[Replica] = set()
        self._has_news = trio.Event()
        self._parked = False
        self._patience = trio.CancelScope()
        self._connected_to: Broker | None = None

    def follow(self, replica: Replica) -> None:
        self._followed[replica.partition] = replica
        self._left.pop(replica.partition, None)
        self._report(replica)

    def leave(self, replica: Replica, now_known: PartitionState) -> None:
        del self._followed[replica.partition]
        self._unreported.pop(replica.partition, None)
        self._left[replica.partition] = Left(*replica.partition, now_known.leader, now_known.leader_epoch)
        self._has_news.set()

    def silence_s(self, broker: Broker, listening_since: float) -> float:
        """For how long that process has owed us a sign of life."""
        if (
            self._waiting_since is None
            or not self._connected_to
            or self._connected_to.incarnation != broker.incarnation
        ):
            return 0
        return trio.current_time() - max(self._waiting_since, listening_since)

    def notice_restart(self) -> None:
        """After a power cut nothing closes the old connection, so the metadata must."""
        broker, known = self._cluster.brokers.get(self.node), self._connected_to
        if broker and known and broker.incarnation != known.incarnation:
            self._patience.cancel()

    async def run(self) -> None:
        retry_s = _FIRST_RETRY_S
        async with trio.open_nursery() as self._chores:
            while True:
                while (broker := self._cluster.brokers.get(self.node)) is None:
                    await self._cluster.changed()
                if self._connected_to is None or self._connected_to.incarnation != broker.incarnation:
                    self._waiting_since, retry_s = None, _FIRST_RETRY_S
                self._connected_to, started = broker, trio.current_time()
                await self._connect_and_follow(broker)
                lasted = trio.current_time() - started > _LAST_RETRY_S
                retry_s = _FIRST_RETRY_S if lasted else min(2 * retry_s, _LAST_RETRY_S)
                await trio.sleep(retry_s)

    async def _connect_and_follow(self, broker: Broker) -> None:
        try:
            with trio.CancelScope() as self._patience:
                self._expect_bytes()
                stream = await self._dial(broker.host, broker.port)
                try:
                    connection = PeerConnection(stream, self._heard)
                    await connection.authenticate(self._cluster, self.node)
                    self.refused_incarnation = None
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(self._nudge, connection)
                        await self._follow(connection)
                finally:
                    await trio.aclose_forcefully(stream)
        except* ConnectionRefusedError:
            self.refused_incarnation = broker.incarnation
            self._on_refused()
        except* (OSError, trio.BrokenResourceError):
            pass  # The steward says so if it lasts.
        except* (KafkaError, MalformedMessage) as errors:
            # Either our start is not yet known there, or a connection that we gave up on has displaced this one.
            if errors.subgroup(lambda error: getattr(error, "code", None) == ErrorCode.STALE_BROKER_EPOCH) is None:
                logger.error(
                    "cannot follow broker %d at %s:%d: %r", self.node, broker.host, broker.port, errors.exceptions
                )
                self._waiting_since = -float("inf")

    def _expect_bytes(self) -> None:
        now = trio.current_time()
        self._waiting_since = now if self._waiting_since is None else self._waiting_since
        self._patience.deadline = now + _GIVE_UP_S

    def _heard(self) -> None:
        self._waiting_since = None
        self._expect_bytes()

    async def _follow(self, connection: PeerConnection) -> None:
        self._unreported = dict.fromkeys(self._followed)
        while True:
            self._waiting_since, self._patience.deadline, self._parked = None, float("inf"), False
            call = await self._next_call()
            self._expect_bytes()
            await connection.send(call)
            self._parked = True
            if self._unreported or self._left:
                self._has_news.set()
            self._apply(call.result(response := await connection.receive()), response)

    async def _nudge(self, connection: PeerConnection) -> None:
        while True:
            await self._has_news.wait()
            self._has_news = trio.Event()
            if self._parked and (self._unreported or self._left):
                self._parked = False
                await connection.send(Nudge())

    def _report(self, replica: Replica) -> None:
        if self._followed.get(replica.partition) is replica:
            self._unreported[replica.partition] = None
            self._has_news.set()

    async def _next_call(self) -> Replicate:
        unsafe = [replica for partition in self._unreported if not (replica := self._followed[partition]).can_report]
        for replica in unsafe:
            replica.log.sync_soon()
        for replica in unsafe:
            while not (replica.can_report or replica.log.failure or replica.following != self.node):
                await replica.log.next_sync()
        positions = []
        for partition in list(self._unreported)[:_MAX_POSITIONS]:
            replica = self._followed[partition]
            if replica.can_report and not replica.log.failure:
                epoch, start, cleaning = (
                    replica.state.leader_epoch,
                    replica.log.stored_start_offset,
                    replica.log.cleaning,
                )
                positions.append(Position(*partition, epoch, replica.end, start, cleaning.source, cleaning.repair))
            if replica.can_report or replica.log.failure:
                del self._unreported[partition]
        left = [self._left.pop(partition) for partition in list(self._left)[:_MAX_POSITIONS]]
        return Replicate(positions, left)

    def _apply(self, answers: list[Answer], response: OwnResponse) -> None:
        self._parked = False
        batches = iter(response.batches)
        for answer in answers:
            data = b"" if answer.arrivals is None else next(batches)
            assert not isinstance(data, Spliced)
            replica = self._followed.get(PartitionId(answer.topic_id, answer.index))
            if replica is None or replica.state.leader_epoch != answer.leader_epoch:
                continue
            if replica.log.end_offset != answer.offset:
                self._report(replica)
            elif answer.skip and answer.skip.repair != replica.log.cleaning.repair and replica.log.size:
                # As for damage, it gives up its place first, and its files are kept.
                what = "differs from the leader's copy, as one of them lost records in a repair; it ends"
                replica.log.on_damage(Damage(replica.log.folder, answer.offset, what))
            elif answer.skip:
                self._rewind(replica, answer.skip)
            elif answer.diverges:
                self._rewind(replica, replica.truncation_offset(answer.diverges))
            elif data and not answer.starts_segment and replica.log.has_just_rolled and not _rolls_itself(replica):
                self._rewind(replica, answer.offset)  # Drops the empty segment, which this leader never began.
            else:
                self._copy(replica, answer, memoryview(data))

    def _copy(self, replica: Replica, answer: Answer, data: memoryview) -> None:
        log = replica.log
        if answer.arrivals is not None:
            try:
                if not (replica.internal or _are_markers(data)):
                    self._space.take(len(data))
                log.append_copies(data, answer.leader_epoch, answer.arrivals, answer.starts_segment)
            except KafkaError as error:
                if not replica.is_stalled:
                    text = "%s cannot copy from broker %d, and will try again: %s"
                    logger.error(text, replica.title, self.node, error, extra=replica.facts | {"broker": self.node})
                replica.is_stalled = True
                self._chores.start_soon(self._report_later, replica)
                return
            replica.is_stalled = False
            self._report(replica)
        log.committed_offset = max(log.committed_offset, min(answer.high_watermark, log.end_offset))
        if log.stored_start_offset < answer.log_start_offset <= log.end_offset and replica not in self._trimming:
            self._trimming.add(replica)
            self._chores.start_soon(self._trim, replica, answer)

    async def _report_later(self, replica: Replica) -> None:
        await trio.sleep(_REFUSED_APPEND_RETRY_S)
        self._report(replica)

    async def _trim(self, replica: Replica, answer: Answer) -> None:
        try:
            may_roll = answer.log_start_offset == answer.first_offset
            await replica.log.trim(answer.log_start_offset, may_roll, answer.dropped_records)
        except OSError:
            await trio.sleep(_REFUSED_APPEND_RETRY_S)
        self._trimming.remove(replica)
        self._report(replica)


def _are_markers(batches: memoryview) -> bool:
    """They may use the disk's reserve, as they do on the leader. Otherwise a full disk would hold readers back too."""
    return all(header.attributes & CONTROL for header, _ in split_batches(batches))


def _rolls_itself(replica: Replica) -> bool:
    """To meet `max.compaction.lag.ms` even if no more records come."""
    compaction = replica.log.settings.compaction
    return compaction is not None and compaction.max_lag_ms is not None
