"""A coordinator's part: where its groups stand, and what they lose to a trim."""

from collections.abc import Callable

from logbroker.coordinators.groups.classic import Classic
from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.joining import CONSUMER_PROTOCOL_TYPE
from logbroker.coordinators.lag.peer_calls import FindReaders, NoteTrims, Position, Reader, Readers
from logbroker.coordinators.lag.trail import motion
from logbroker.coordinators.machine import Turn
from logbroker.coordinators.runtime import Runtime
from logbroker.metadata.cluster import Cluster
from logbroker.replication.replicas import Replicas
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.schema import Uuid
from logbroker.wire.topic_names import GROUPS_TOPIC


class GroupReaders:
    def __init__(
        self, cluster: Cluster, replicas: Replicas, groups: Runtime[Group], wall_clock: Callable[[], int]
    ) -> None:
        self._cluster = cluster
        self._replicas = replicas
        self._groups = groups
        self._wall_clock = wall_clock

    async def find(self, call: FindReaders) -> Readers:
        def view(name: str, group: Group) -> Reader | None:
            return self._reader(name, group) if group.is_consumer_group and call.group in (None, name) else None

        coordinated = self._coordinated()
        results = await self._groups.survey(view)
        return Readers([each for each in await results() if each], self._still(coordinated))

    async def note_trims(self, call: NoteTrims) -> list[int]:
        starts: dict[Uuid, dict[int, int]] = {}
        for topic_id, index, offset in call.log_start_offsets:
            starts.setdefault(topic_id, {})[index] = offset

        def note(group: Group, turn: Turn) -> None:
            for topic_id in [topic_id for topic_id in group.offsets.by_topic if topic_id in starts]:
                for index, offset in starts[topic_id].items():
                    group.offsets.note_trim(turn, topic_id, index, offset)

        def find(name: str, group: Group) -> None:
            if not starts.keys().isdisjoint(group.offsets.by_topic):
                names.append(name)

        names: list[str] = []
        coordinated = self._coordinated()
        await self._groups.survey(find)  # Its wait for a sync is skipped, as that would let later commits in first.
        for reply in await self._groups.submit_each((name, note) for name in names):
            await reply.result()
        return self._still(coordinated)

    def _reader(self, name: str, group: Group) -> Reader:
        now_ms, membership, committed = self._wall_clock(), group.membership, group.offsets.by_topic
        # One that only keeps offsets here reads the partitions that it picks. Members share out whole topics.
        reads_whole_topics = not isinstance(membership, Classic) or membership.protocol_type == CONSUMER_PROTOCOL_TYPE
        names = (membership.subscribed_topics() or ()) if reads_whole_topics else ()
        subscribed = [topic.id for name in sorted(names) if (topic := self._cluster.topics.get(name))]
        unstarted = Position(-1, motion(((membership.stored_ms or now_ms, 0),), now_ms))
        topics = {}
        for topic_id in dict.fromkeys([*committed, *subscribed]):
            if topic := self._cluster.topics_by_id.get(topic_id):
                topics[topic_id] = dict.fromkeys(range(topic.partitions if reads_whole_topics else 0), unstarted) | {
                    index: Position(
                        at.offset, motion(at.trail or ((at.committed_ms, 0),), now_ms), at.lost, at.lost_before
                    )
                    for index, at in committed.get(topic_id, {}).items()
                }
        return Reader(name, len(membership.members), topics)

    def _coordinated(self) -> list[int]:
        topic = self._cluster.topics.get(GROUPS_TOPIC)
        return [leader.index for leader in self._replicas.led(topic)] if topic else []

    def _still(self, coordinated: list[int]) -> list[int]:
        if coordinated != self._coordinated():
            raise KafkaError(ErrorCode.NOT_COORDINATOR, "groups moved while they were being listed")
        return coordinated
