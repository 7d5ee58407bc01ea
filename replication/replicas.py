"""The replicas on this broker. Each takes its role in the same step as the view of the metadata changes."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

import trio

from logbroker.metadata import model, settings
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import NOBODY, Broker, PartitionState, Topic
from logbroker.partition.folder import PartitionId
from logbroker.partition.rewinding import Prefix
from logbroker.partition.storage import Storage
from logbroker.replication.attention import Attention
from logbroker.replication.feed import Feed, Throttle
from logbroker.replication.follower import Follower
from logbroker.replication.leader import Leader, Surroundings
from logbroker.replication.peer_calls import HEARTBEAT_S
from logbroker.replication.peer_connection import Dial
from logbroker.replication.peers import Peers
from logbroker.replication.replica import Replica
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.figures import TopicCounts
from logbroker.wire.schema import Uuid

_SETTLE_TIMEOUT_S = 30


class Replicas:
    """`hosting` does the slow work of opening, rewinding and removing logs, which it finds in `chores`."""

    def __init__(self, cluster: Cluster, storage: Storage, dial: Dial) -> None:
        self.storage = storage
        self.hosted: dict[tuple[Uuid, int], Replica] = {}
        self.offline: dict[tuple[Uuid, int], Exception] = {}
        self.attention = Attention()
        self.chores: dict[PartitionId, int | Prefix | Exception | None] = {}
        """For each: where to rewind to, damage to repair, or None to see whether it belongs here."""
        self.has_chores = trio.Event()
        self.limit_retention: Callable[[PartitionId, int], int] = lambda _, offset: offset
        """As `Log.limit_retention`."""
        self.on_trim: Callable[[PartitionId, int], None] = lambda *_: None
        """Given the new log start offset of a partition that is led here."""
        self.peers = Peers(
            cluster, lambda node: Follower(node, cluster, dial, storage.space, self._rewind, self.attention.wake)
        )
        self._cluster = cluster
        self._counts: defaultdict[Uuid, TopicCounts] = defaultdict(TopicCounts)
        self._feeds: dict[int, Feed] = {}
        self._throttle = Throttle(lambda: int(settings.layers(cluster).value(settings.MOVE_RATE)))
        self._revision = -1
        self._changed = trio.Event()
        cluster.observers.append(self._observe)

    def leader(self, topic: Topic, index: int) -> Leader:
        """Raises KafkaError unless this broker leads the partition."""
        replica = self.hosted.get((topic.id, index))
        if replica and replica.leader and not replica.leader.closed:
            return replica.leader
        if not 0 <= index < topic.partitions:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"topic {topic.name!r} has no partition {index}")
        if (cause := self.offline.get((topic.id, index))) and self.who_leads(topic, index)[0] == self._cluster.node_id:
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, f"{topic.name}-{index} is offline: {cause}")
        if self.who_leads(topic, index)[0] == NOBODY:
            state = self._cluster.partition(topic.id, index)
            awaited = list(state.candidates or state.unsure)
            why = f"it waits for brokers {awaited}" if awaited else "no copy is known to be whole"
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER, f"{topic.name}-{index} has no leader: {why}")
        raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)

    def who_leads(self, topic: Topic, index: int) -> tuple[int, int]:
        """The leader, or NOBODY, and the leader epoch. A follower's word can be newer than our view."""
        replica = self.hosted.get((topic.id, index))
        if replica and replica.leader and replica.leader.deposed_by:
            return replica.leader.deposed_by
        state = self._cluster.partition(topic.id, index)
        return state.leader if self._cluster.leader_of(state) else NOBODY, state.leader_epoch

    def of_topic(self, topic: Topic) -> list[Replica]:
        return [replica for index in range(topic.partitions) if (replica := self.hosted.get((topic.id, index)))]

    def led(self, topic: Topic) -> list[Leader]:
        return [replica.leader for replica in self.of_topic(topic) if replica.leader and not replica.leader.closed]

    def counts_of(self, topic_id: Uuid) -> TopicCounts:
        """They last as long as the topic, through every change of leader."""
        return self._counts[topic_id]

    def is_offline(self, topic: Topic, index: int) -> bool:
        return (topic.id, index) in self.offline

    async def changed(self) -> None:
        await self._changed.wait()

    async def settled(self) -> None:
        """Waits, within a bound, until the replicas match the metadata as it is now."""
        revision = self._cluster.revision
        with trio.move_on_after(_SETTLE_TIMEOUT_S):
            while self._revision < revision:
                await self.changed()

    def announce(self, settled_revision: int = -1) -> None:
        self._revision = max(self._revision, settled_revision)
        self._changed.set()
        self._changed = trio.Event()

    def open_feed(self, follower: Broker) -> Feed:
        if not self._cluster.is_current(follower):
            raise KafkaError(ErrorCode.STALE_BROKER_EPOCH, f"another process is known as broker {follower.id}")
        if earlier := self._feeds.get(follower.id):
            earlier.close()  # What is still on its way over that connection is out of date.
        feed = self._feeds[follower.id] = Feed(follower, self._leader_of, self.storage, self._throttle)
        return feed

    def add(self, replica: Replica) -> None:
        self.hosted[replica.partition] = replica
        replica.log.limit_retention = lambda offset: self.limit_retention(replica.partition, offset)
        replica.log.on_failure = partial(self.attention.now, replica)
        replica.log.on_damage = partial(self._note_damage, replica)
        self._take_role(replica, replica.state)

    def drop(self, partition: PartitionId) -> None:
        self.offline.pop(partition, None)
        if replica := self.hosted.pop(partition, None):
            self._end_role(replica, replica.state)
            replica.log.on_failure = lambda: None
            self.attention.forget(replica)

    def ask_for(self, partition: PartitionId, chore: int | Prefix | Exception | None = None) -> None:
        if chore is not None or partition not in self.chores:
            self.chores[partition] = chore
        self.has_chores.set()

    def _note_damage(self, replica: Replica, damage: Exception) -> None:
        if len(replica.state.replicas) > 1 and self.hosted.get(replica.partition) is replica:
            replica.damage = damage
            self.ask_for(replica.partition, damage)

    def _leader_of(self, partition: PartitionId) -> Leader | None:
        replica = self.hosted.get(partition)
        return replica.leader if replica else None

    def _rewind(self, replica: Replica, to: int | Prefix) -> None:
        self.drop(replica.partition)
        self.ask_for(replica.partition, to)

    def _observe(self, keys: Iterable[str]) -> None:
        for feed in list(self._feeds.values()):
            if not self._cluster.is_current(feed.follower):  # It must not vouch for the process that replaced it.
                self._feeds.pop(feed.node).close()
        for key in keys:
            if key.startswith("partitions/"):
                self._observe_partition(PartitionId(*model.partition_of(key)), self._cluster.get(key, PartitionState))
            elif key.startswith(("brokers/", "settings/")):
                for replica in self.hosted.values():
                    self.attention.now(replica)
        self.attention.wake()
        self.has_chores.set()
        self.announce()

    def _observe_partition(self, partition: PartitionId, state: PartitionState | None) -> None:
        replica = self.hosted.get(partition)
        if state is None and partition.number == 0:
            self._counts.pop(partition[0], None)
        if replica and state and self._cluster.node_id in state.replicas:
            self._take_role(replica, state)
            if replica.damage:
                self.ask_for(partition, replica.damage)
        elif replica or (state and self._cluster.node_id in state.replicas) or partition in self.offline:
            if replica:
                replica.state = state or replica.state
                self.drop(partition)
            self.ask_for(partition)

    def _take_role(self, replica: Replica, state: PartitionState) -> None:
        leads = state.is_led_by(self._cluster.this_broker)
        if state.leader_epoch != replica.state.leader_epoch or leads != (replica.leader is not None):
            self._end_role(replica, state)
        replica.state = state
        if replica.leader:
            replica.leader.update(state, replica.minimum)
        elif leads:
            around = self._surroundings(replica)
            replica.leader = Leader(self.storage, replica.log, replica.partition.number, state, replica.minimum, around)
            replica.leader.counts = self.counts_of(replica.partition[0])
            around.has_news()
        # A damaged copy is about to be set aside, and must not be taken into the in-sync set again before that.
        elif replica.following == NOBODY and not replica.damage and state.leader not in (NOBODY, self._cluster.node_id):
            replica.following = state.leader
            self.peers[state.leader].follow(replica)
        self.attention.now(replica)

    def _end_role(self, replica: Replica, now_known: PartitionState) -> None:
        if replica.leader:
            replica.leader.close()
        if replica.following != NOBODY:
            self.peers[replica.following].leave(replica, now_known)
        replica.leader, replica.following, replica.leaderless_since = None, NOBODY, None

    def _surroundings(self, replica: Replica) -> Surroundings:
        def has_news() -> None:
            self.attention.soon(replica)
            for feed in self._feeds.values():
                feed.poke(replica.partition)

        def is_heard(node: int) -> bool:
            return node in self._feeds and trio.current_time() - self._feeds[node].heard_at < 3 * HEARTBEAT_S

        def is_trimmed() -> None:
            has_news()
            self.on_trim(replica.partition, replica.log.lost_before)

        needs_review, is_damaged = partial(self.attention.now, replica), partial(self._note_damage, replica)
        return Surroundings(has_news, needs_review, is_heard, is_damaged, self.announce, is_trimmed)
