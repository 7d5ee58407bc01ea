"""A broker's part in a backup: cutting the logs that it leads, and keeping them readable up to that cut."""

from contextlib import ExitStack, suppress
from functools import partial

import msgspec
import trio

from logbroker.coordinators.transactions.pauses import Pauses
from logbroker.metadata import model
from logbroker.metadata.cluster import Cluster, encode
from logbroker.metadata.model import Topic
from logbroker.partition.folder import PartitionId
from logbroker.partition.reading import ColdReader, HotReader
from logbroker.partition.scanning import Damage
from logbroker.replication.leader import Leader
from logbroker.replication.replicas import Replicas
from logbroker.wire.backup_calls import MAX_PAUSE_S, Edge, Metadata, Stage, Stretch, Tip
from logbroker.wire.batch import COMPACTED, read_header
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.topic_names import TRANSACTIONS_TOPIC

MAX_CUTS = 16
IDLE_S = 60
"""After which a cut is forgotten, and its logs are compacted again."""
READ_BYTES = 4 * 2**20
_COMMIT_PATIENCE_S = 8
"""Long enough for a follower that lags to be dropped."""
_YIELD_EVERY_PARTITIONS = 1000


class _Held(msgspec.Struct):
    leader: Leader
    end_offset: int
    generation: int
    compaction: ExitStack


class _Cut(msgspec.Struct):
    life: trio.CancelScope = msgspec.field(default_factory=trio.CancelScope)
    held: dict[PartitionId, _Held] = {}


class Cuts:
    """Every call raises KafkaError. One that is retriable means that the backup must make a new cut."""

    def __init__(self, cluster: Cluster, replicas: Replicas, pauses: Pauses) -> None:
        self._cluster = cluster
        self._replicas = replicas
        self._pauses = pauses
        self._cuts: dict[bytes, _Cut] = {}
        self._nursery: trio.Nursery

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as self._nursery:
            task_status.started()
            await trio.sleep_forever()

    async def metadata(self) -> Metadata:
        cluster, storage = self._cluster, self._replicas.storage
        if is_shared := storage.folder.identity.shared_store:
            try:  # A write that changes nothing, after which the view cannot be behind.
                await cluster.change(lambda: {model.CLUSTER_KEY: cluster.get(model.CLUSTER_KEY, model.ClusterIdentity)})
            except KafkaError:
                raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, f"broker {cluster.node_id} cannot reach etcd") from None
        values, revision = cluster.entries(), cluster.revision
        del values[model.CLUSTER_KEY]
        entries = await storage.read(lambda: {key: encode(value) for key, value in values.items()})
        return Metadata(cluster.id or "", revision, is_shared, entries)

    async def begin(self, token: bytes) -> None:
        if token not in self._cuts:
            if len(self._cuts) >= MAX_CUTS:
                raise KafkaError(ErrorCode.POLICY_VIOLATION, f"{MAX_CUTS} backups are under way already")
            cut = self._cuts[token] = _Cut()
            self._nursery.start_soon(self._keep, token, cut)
        self._find(token)
        await self._replicas.settled()
        await _await_commits(
            [leader for topic in self._cluster.topics.values() for leader in self._replicas.led(topic)]
        )

    async def cut(self, token: bytes, stage: Stage) -> list[Edge]:
        cut, topics = self._find(token), [each for each in self._cluster.topics.values() if _stage_of(each) == stage]
        led = [(topic, leader) for topic in topics for leader in self._replicas.led(topic)]
        if stage == "transactions":
            self._pauses.begin(token, MAX_PAUSE_S)
            # A transaction that finished before the pause must be seen to have, as its producer's next may begin.
            await _await_commits([leader for _, leader in led])
        edges: list[Edge] = []
        for topic, leader in led:
            if len(edges) % _YIELD_EVERY_PARTITIONS == 0:
                await trio.lowlevel.checkpoint()
                cut = self._find(token)
            edges.append(_hold(cut, topic, leader))
        return edges

    def resume_commits(self, token: bytes) -> None:
        if not self._pauses.end(token):
            raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, f"the cut took more than {MAX_PAUSE_S} s")

    async def compare(self, token: bytes, partition: PartitionId, tip: Tip) -> bool:
        held = self._held(token, partition)
        epoch, epoch_end = held.leader.end_of_epoch(tip.leader_epoch)
        if epoch < tip.leader_epoch or min(epoch_end, held.end_offset) < tip.next_offset:
            return False
        if tip.crc is None or tip.base_offset >= tip.next_offset:
            return True
        # A sole replica keeps its epoch through a restart, even one that has lost records.
        _, batch = await self._read(held, tip.base_offset, max_bytes=1)
        if not batch or (header := read_header(batch)).attributes & COMPACTED:
            return True
        return Tip(header.base_offset, header.next_offset, header.leader_epoch, header.crc) == tip

    async def read(self, token: bytes, partition: PartitionId, offset: int) -> tuple[Stretch, bytes]:
        held = self._held(token, partition)
        if offset >= held.end_offset:
            self._find(token).held.pop(partition).compaction.close()
            return Stretch(), b""
        log = held.leader.log
        if offset < log.cleaning.compacted_offset and log.generation != held.generation:
            raise KafkaError(ErrorCode.OFFSET_NOT_AVAILABLE, "compaction was changing the log as it was cut")
        return await self._read(held, offset, READ_BYTES)

    def end(self, token: bytes) -> None:
        if cut := self._cuts.pop(token, None):
            cut.life.cancel()
            self._pauses.end(token)
            for held in cut.held.values():
                held.compaction.close()

    async def _keep(self, token: bytes, cut: _Cut) -> None:
        with cut.life:
            await trio.sleep_forever()
        if self._cuts.get(token) is cut:
            self.end(token)

    def _find(self, token: bytes) -> _Cut:
        if (cut := self._cuts.get(token)) is None:
            message = f"broker {self._cluster.node_id} has restarted, or heard nothing of this backup for {IDLE_S} s"
            raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, message)
        cut.life.deadline = trio.current_time() + IDLE_S
        return cut

    def _held(self, token: bytes, partition: PartitionId) -> _Held:
        # In this order: a broker that has made the cut had the topic, and so knows that it was deleted.
        if (held := self._find(token).held.get(partition)) is None:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        self._cluster.topic_by_id(partition.topic_id)
        if held.leader.closed:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        return held

    async def _read(self, held: _Held, offset: int, max_bytes: int) -> tuple[Stretch, bytes]:
        log = held.leader.log
        if offset >= log.start_offset:
            reader = log.reader(offset, held.end_offset)
            try:
                return await self._replicas.storage.read(partial(_read_stretch, reader, max_bytes))
            except (OSError, Damage) as error:
                if offset >= log.start_offset:
                    raise held.leader.report_read_error(error) from error
        return Stretch(trimmed_to=log.start_offset), b""


def _stage_of(topic: Topic) -> Stage:
    return "transactions" if topic.name == TRANSACTIONS_TOPIC else "positions" if topic.internal else "records"


def _hold(cut: _Cut, topic: Topic, leader: Leader) -> Edge:
    log, partition = leader.log, PartitionId(topic.id, leader.index)
    if leader.closed or leader.high_watermark < leader.epoch_start_offset:
        message = f"the leader of {topic.name}-{leader.index} cannot tell how much is committed, until more replicas do"
        raise KafkaError(ErrorCode.OFFSET_NOT_AVAILABLE, message)
    if earlier := cut.held.get(partition):
        earlier.compaction.close()
    # Or a key's last record before the cut could give way to one after it.
    compaction = ExitStack()
    compaction.enter_context(log.holding_compaction())
    cut.held[partition] = _Held(leader, leader.high_watermark, log.generation, compaction)
    return Edge(
        *partition,
        leader.leader_epoch,
        log.start_offset,
        leader.high_watermark,
        log.cleaning.compacted_offset,
        log.size,
        log.blank_offsets,
        log.dropped_records,
        log.cleaning.repair.time_ms if log.cleaning.repair else None,
    )


def _read_stretch(reader: HotReader | ColdReader, max_bytes: int) -> tuple[Stretch, bytes]:
    found = reader.find(max_bytes, at_least_one=True)
    assert found is not None
    return Stretch(reader.arrivals(found), found.position == 0), found.read()


async def _await_commits(leaders: list[Leader]) -> None:
    with trio.move_on_after(_COMMIT_PATIENCE_S):
        for leader, end_offset in [(leader, leader.log_end_offset) for leader in leaders]:
            with suppress(KafkaError):  # It has too few replicas to commit any more, or is no longer led here.
                await leader.committed(end_offset)
        return
    raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, f"records took more than {_COMMIT_PATIENCE_S} s to be committed")
