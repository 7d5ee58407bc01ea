"""The leader's side of replication: what one follower is sent, for all the partitions that it follows here."""

import math
from collections.abc import Callable
from functools import partial

import msgspec
import trio

from logbroker.metadata.model import Broker, LogEnd
from logbroker.partition.cleaning import Edition
from logbroker.partition.folder import PartitionId
from logbroker.partition.reading import ColdReader, HotReader, Slice, needs_thread
from logbroker.partition.scanning import Damage
from logbroker.partition.storage import Storage
from logbroker.replication.leader import Leader
from logbroker.replication.peer_calls import HEARTBEAT_S, Answer, Position, Replicate
from logbroker.replication.progress import UNKNOWN
from logbroker.wire.errors import ErrorCode, KafkaError

_REPLY_BYTES = 8 * 2**20
_PARTITION_BYTES = 2 * 2**20
_REPLY_PRODUCERS = 50_000


class Throttle:
    """Paces the copying to replicas that a move is adding, over all of them."""

    def __init__(self, bytes_per_s: Callable[[], int]) -> None:
        self._bytes_per_s = bytes_per_s
        self._credit_bytes = 0.0
        self._counted_at = -math.inf

    def allowance(self) -> int:
        now, rate = trio.current_time(), self._bytes_per_s()
        self._credit_bytes = min(self._credit_bytes + (now - self._counted_at) * rate, 2 * HEARTBEAT_S * rate)
        self._counted_at = now
        return max(0, int(self._credit_bytes))

    def spend(self, size: int) -> None:
        self._credit_bytes -= size


class _Read(msgspec.Struct):
    partition: PartitionId
    leader: Leader
    answer: Answer
    reader: HotReader | ColdReader
    throttled: bool
    found: Slice | None = None
    error: OSError | Damage | None = None


class Feed:
    def __init__(
        self, follower: Broker, leader_of: Callable[[PartitionId], Leader | None], storage: Storage, throttle: Throttle
    ) -> None:
        self.follower = follower
        self.node = follower.id
        self.heard_at = trio.current_time()
        self._leader_of = leader_of
        self._storage = storage
        self._throttle = throttle
        self._positions: dict[PartitionId, Position] = {}
        self._due: dict[PartitionId, None] = {}
        self._due_next_call: dict[PartitionId, None] = {}
        self._told_high_watermark: dict[PartitionId, int] = {}
        """For the partitions whose follower has more than it knows to be committed."""
        self._woken = trio.Event()
        self._nudged = self._closed = False

    def poke(self, partition: PartitionId) -> None:
        """Says that there may be news for the follower."""
        if partition in self._positions:
            self._due[partition] = None
            self._woken.set()

    def nudge(self) -> None:
        self._nudged = True
        self._woken.set()

    def close(self) -> None:
        self._closed = True
        for partition in list(self._positions):
            self._forget(partition)

    def take(self, call: Replicate) -> None:
        if self._closed:
            raise KafkaError(ErrorCode.STALE_BROKER_EPOCH, "another connection has taken this one's place")
        self.heard_at, self._nudged = trio.current_time(), False
        for left in call.left:
            self._forget(partition := PartitionId(left.topic_id, left.index))
            if leader := self._leader_of(partition):
                leader.hear_of(left.leader, left.leader_epoch)
        self._due |= self._due_next_call
        self._due_next_call = {}
        for position in call.positions:
            self._positions[partition := PartitionId(position.topic_id, position.index)] = position
            self._due[partition] = None

    async def answers(self) -> tuple[list[Answer], list[Slice]]:
        """Waits until there is something to say, or for a heartbeat's time."""
        deadline = trio.current_time() + HEARTBEAT_S
        while True:
            self._woken = trio.Event()
            answers, reads = self._look()
            slices = await self._read(reads, answers) if reads else []
            if answers or self._nudged or trio.current_time() >= deadline:
                return answers + self._high_watermarks(), slices
            with trio.move_on_at(deadline):
                await self._woken.wait()

    def _forget(self, partition: PartitionId) -> None:
        self._positions.pop(partition, None)
        self._told_high_watermark.pop(partition, None)
        if leader := self._leader_of(partition):
            leader.note_position(self.node, UNKNOWN, 0)

    def _current(self, partition: PartitionId) -> tuple[Leader, Position] | None:
        """None until both sides are at one epoch. Becoming leader pokes, and the follower reports a new epoch."""
        position, leader = self._positions.get(partition), self._leader_of(partition)
        if position and leader and leader.leader_epoch == position.leader_epoch and not leader.closed:
            return (leader, position) if self.node in leader.followers.progress else None
        return None

    def _look(self) -> tuple[list[Answer], list[_Read]]:
        answers, reads = [], []
        due, self._due, producers_room = self._due, {}, _REPLY_PRODUCERS
        for partition in due:
            if (current := self._current(partition)) is None:
                continue
            if producers_room <= 0:
                self._due[partition] = None
                continue
            leader, position = current
            log, (last_epoch, offset) = leader.log, position.end
            shared = LogEnd(*leader.end_of_epoch(last_epoch))
            differs = position.repair != log.cleaning.repair
            starts_afresh = differs or offset < log.first_offset or _is_overtaken(leader, position)
            if log.settings.compaction:
                leader.copiers.note(self.node, log.first_offset if starts_afresh else offset, trio.current_time())
            if starts_afresh or shared.epoch < last_epoch or shared.offset < offset:
                answers.append(answer := _answer(leader, position))
                del self._positions[partition]
                if starts_afresh:
                    answer.skip = log.prefix(log.first_offset, _edition(leader))
                    producers_room -= len(answer.skip.producers)
                else:
                    answer.diverges = shared
                continue
            leader.note_position(self.node, offset, position.log_start_offset)
            self._told_high_watermark.setdefault(partition, UNKNOWN)
            if offset < log.end_offset:
                throttled = self.node in leader.state.adding and not leader.followers.is_counted(self.node)
                reader = log.reader(offset, log.end_offset)
                reads.append(_Read(partition, leader, _answer(leader, position), reader, throttled))
            elif position.log_start_offset < log.start_offset:
                answers.append(_answer(leader, position))
        return answers, reads

    async def _read(self, reads: list[_Read], answers: list[Answer]) -> list[Slice]:
        work = partial(_share_out, reads, self._throttle.allowance())
        if needs_thread((read.reader, _PARTITION_BYTES) for read in reads):
            await self._storage.read(work)
        else:
            work()
        slices = []
        for read in reads:
            if read.error and not read.leader.closed and read.answer.offset >= read.leader.log.first_offset:
                read.leader.report_read_error(read.error)
            if read.found is None or self._positions.pop(read.partition, None) is None:
                self._due_next_call[read.partition] = None
                continue
            if read.throttled:
                self._throttle.spend(read.found.size)
            answers.append(read.answer)
            slices.append(read.found)
        return slices

    def _high_watermarks(self) -> list[Answer]:
        """These ride along: a follower needs one only to start from, should it come to lead."""
        answers = []
        for partition, told in list(self._told_high_watermark.items()):
            current = self._current(partition)
            if current and current[0].high_watermark > told:
                answers.append(_answer(*current))
                self._told_high_watermark[partition] = current[0].high_watermark
            if current is None or current[0].high_watermark >= current[1].end.offset:
                del self._told_high_watermark[partition]
        return answers


def _edition(leader: Leader) -> Edition:
    return Edition(leader.leader_epoch, leader.log.generation)


def _is_overtaken(leader: Leader, position: Position) -> bool:
    """Whether going on from there could begin in mid-batch, or miss a tombstone or marker for what it already has."""
    return position.end.offset < leader.log.cleaning.compacted_offset and position.source != _edition(leader)


def _answer(leader: Leader, position: Position) -> Answer:
    log = leader.log
    return Answer(
        position.topic_id,
        position.index,
        leader.leader_epoch,
        position.end.offset,
        leader.high_watermark,
        log.start_offset,
        log.first_offset,
        dropped_records=log.dropped_records,
    )


def _share_out(reads: list[_Read], allowance: int) -> None:
    room = _REPLY_BYTES
    for read in reads:
        if (budget := min(room, _PARTITION_BYTES, allowance if read.throttled else room)) <= 0:
            continue
        try:
            if found := read.reader.find(budget, at_least_one=True):
                read.answer.arrivals, read.answer.starts_segment = read.reader.arrivals(found), found.position == 0
                read.found = found
                room -= found.size
                allowance -= found.size if read.throttled else 0
        except (OSError, Damage) as error:
            read.error = error
