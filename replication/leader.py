"""One partition for one epoch of this broker's leadership: appends, the high watermark, and those who wait for it."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import trio

from logbroker.metadata.model import PartitionState
from logbroker.partition import validation
from logbroker.partition.log import Log
from logbroker.partition.producers import StoredBatch
from logbroker.partition.reading import HotReader
from logbroker.partition.scanning import Damage, is_damage
from logbroker.partition.storage import Storage
from logbroker.replication import rules
from logbroker.replication.admission import Gate, admit, admit_producer
from logbroker.replication.progress import Copiers, Followers, Progress
from logbroker.replication.read_errors import ReadErrors
from logbroker.wire.batch import BatchHeader, read_header
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.figures import TopicCounts
from logbroker.wire.markers import Marker, build_marker

HANDOVER_PAUSE_S = 1.5
_FOLLOWERS_TIMEOUT_S = 20
_INLINE_READ_BYTES = 2**20


class Surroundings(NamedTuple):
    """What a leader asks of the rest of its broker."""

    has_news: Callable[[], None]
    """For the followers."""
    needs_review: Callable[[], None]
    is_heard: Callable[[int], bool]
    """Whether that broker has just now been following this one."""
    is_damaged: Callable[[Exception], None]
    is_deposed: Callable[[], None]
    is_trimmed: Callable[[], None]


class Leader:
    """Once closed, its high watermark stays put: a waiting write cannot succeed through another epoch's records."""

    def __init__(
        self, storage: Storage, log: Log, index: int, state: PartitionState, minimum: int, around: Surroundings
    ) -> None:
        self.storage = storage
        self.log = log
        self.index = index
        self.state = state
        self.leader_epoch = state.leader_epoch
        self.epoch_start_offset = log.end_offset
        self.high_watermark = log.committed_offset
        self.safe_offset = log.safe_offset
        """How far this broker's own copy has got, which is what `acks=1` waits for."""
        self.followers = Followers(state.leader, state, trio.current_time())
        self.copiers = Copiers()
        self.handover_began: float | None = None
        """For a moment from then, writes are refused, so that those in flight can finish."""
        self.own_progress = Progress()
        self.began = trio.current_time()
        self.cannot_write = False
        """Its disk refused the last write."""
        self.counts = TopicCounts()
        """`Replicas` puts the whole topic's here."""
        self.deposed_by: tuple[int, int] | None = None
        self.closed = False
        self.watchers: dict[Callable[[], object], None] = {}
        """Each is called when the high watermark or the log start offset moves, or when a wait for that should end."""
        self.own_watchers: dict[Callable[[], object], None] = {}
        """The same, for `safe_offset`."""
        self._read_errors = ReadErrors()
        self._minimum = minimum
        self._around = around
        log.on_sync, log.on_trim, log.applies_retention = self._advance, self._note_trim, True
        log.limit_compaction = lambda: self.copiers.hindmost_offset(trio.current_time())
        self._advance()

    @property
    def log_start_offset(self) -> int:
        return self.log.start_offset

    @property
    def log_end_offset(self) -> int:
        return self.log.end_offset

    @property
    def stable_offset(self) -> int:
        """The last stable offset: a reader of committed transactions stops before it."""
        return max(self.log.start_offset, self.log.transactions.stable_offset(self.high_watermark))

    def update(self, state: PartitionState, minimum: int) -> None:
        """Call at each write to the partition's state within this epoch."""
        self.state = state
        self.followers.update(state, trio.current_time())
        self.reconsider(minimum)

    def reconsider(self, minimum: int) -> None:
        self._minimum = minimum
        self._advance()
        self._wake()

    def close(self) -> None:
        if not self.closed:
            self.closed, self.log.applies_retention = True, False
            self.log.on_sync = self.log.on_trim = lambda: None
            self.copiers = Copiers()
            self._wake()

    def hear_of(self, leader: int, leader_epoch: int) -> None:
        """Takes a follower's word for a later epoch, which this broker may be cut off from learning of."""
        if leader_epoch > self.leader_epoch:
            self.deposed_by = leader, leader_epoch
            self.close()
            self._around.is_deposed()

    def note_position(self, node: int, position: int, log_start_offset: int) -> None:
        if (progress := self.followers.progress.get(node)) is None:
            return
        trimmed = log_start_offset > progress.log_start_offset
        progress.position, progress.log_start_offset = position, log_start_offset
        self._advance()
        if trimmed:
            self._wake()
        if node not in self.state.in_sync or position < 0:
            self._around.needs_review()

    def review_followers(self, available: Collection[int], now: float, listening_since: float) -> set[int]:
        self.own_progress.position = self.log.safe_offset
        self.own_progress.observe(self.log.end_offset, now)
        must_have = max(self.high_watermark, self.epoch_start_offset)
        members = self.followers.review(self.log.end_offset, must_have, available, now, listening_since)
        self._advance()
        return members

    def end_of_epoch(self, epoch: int) -> tuple[int, int]:
        """As `Epochs.end_of`, counting this epoch even if it has no records yet."""
        epochs = self.log.epochs.noting(self.leader_epoch, self.log.end_offset)
        return epochs.end_of(epoch, self.log.end_offset)

    def check_caught_up(self) -> None:
        """A new leader's high watermark may trail what the old one showed, so it must not be given as the end."""
        if self.high_watermark < self.epoch_start_offset:
            raise KafkaError(ErrorCode.OFFSET_NOT_AVAILABLE)

    def report_read_error(self, error: OSError | Damage) -> KafkaError:
        if self.closed:  # The files may have been changed under the read.
            return KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        refusal = self._read_errors.report(error)
        if is_damage(error) and len(self.state.replicas) > 1:
            self._around.is_damaged(error)
            if len(self.state.candidates) > 1:
                return KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, "this copy is damaged, and another will take over")
        return refusal

    def check_epoch(self, client_epoch: int) -> None:
        """Fences a client whose idea of the leader epoch, if it has one, is not ours."""
        if client_epoch not in (-1, self.leader_epoch):
            behind = client_epoch < self.leader_epoch
            raise KafkaError(ErrorCode.FENCED_LEADER_EPOCH if behind else ErrorCode.UNKNOWN_LEADER_EPOCH)

    async def append(
        self,
        header: BatchHeader,
        batch: memoryview,
        refused_sequence: int | None,
        acks_all: bool = True,
        gate: Gate | None = None,
        serial: int | None = None,
    ) -> StoredBatch:
        """Checks and stores a client's batch, or finds the copy that is stored. Wait for `committed` either way.

        A transaction's first batch needs the `serial` under which its coordinator has listed this partition.
        """
        # Before any limit: refusing the retry of a stored batch would tell the producer that it was not stored.
        if duplicate := self.log.producers.find_duplicate(header):
            validation.check_crc(header, batch)
            return duplicate
        await admit(self.storage, self.log.settings, header, batch)
        try:
            while True:
                await self.storage.syncer.wait_for_room()
                # No wait lies between here and the write. The same batch may have come on another connection meanwhile.
                if self.closed:
                    raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
                if duplicate := self.log.producers.find_duplicate(header):
                    return duplicate
                self._check_takes_writes(acks_all)
                if header.producer_id >= 0:
                    self.log.producers.check_order(header, refused_sequence)
                    if self.log.producers.get(header.producer_id) is None:
                        admit_producer(self.storage, self.log.producers)
                    may_begin = serial is not None and not self.log.producers.has_ended(header.producer_id, serial)
                    self.log.transactions.check(header, may_begin)
                if gate is None or gate.lets_in():
                    break
                await gate.wait()
        finally:
            if gate:
                gate.leave()
        self._write(header, batch, may_use_reserve=False)
        return StoredBatch(header.base_sequence, header.record_count, header.base_offset, header.max_timestamp)

    def append_own(self, batch: bytearray, may_use_reserve: bool = True) -> int:
        """Stores a batch that the broker built, and returns the offset after it."""
        self._check_takes_writes(acks_all=True)
        self._write(read_header(batch), memoryview(batch), may_use_reserve)
        self.storage.syncer.hurry(self.log)
        return self.log.end_offset

    def append_marker(self, marker: Marker) -> int:
        """As `append_own`. It is written once, however often and however late it is asked for."""
        if self.log.producers.has_ended(marker.producer_id, marker.serial) and not self.closed:
            return self.log.end_offset
        return self.append_own(build_marker(marker, self.storage.wall_clock()))

    def is_committed(self, next_offset: int) -> bool:
        """Whether all before `next_offset` is. KafkaError says not to wait: it may or may not be stored."""
        if self.high_watermark >= next_offset:
            return True
        if len(self.state.in_sync) < self._minimum and not self.closed:
            raise KafkaError(ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND, self._too_few())
        self._check_worth_waiting()
        return False

    def is_safe_here(self, next_offset: int) -> bool:
        """As `is_committed`, for this broker's copy alone."""
        if self.safe_offset >= next_offset:
            return True
        self._check_worth_waiting()
        return False

    async def committed(self, next_offset: int) -> None:
        """Waits for `is_committed`."""
        while not self.is_committed(next_offset):
            await self._moved()

    async def read(self, offset: int, max_bytes: int) -> bytes:
        """Whole committed batches from the one that holds `offset`, at least one if there is any."""
        self.check_in_range(offset)
        return (await self.read_timed(offset, max_bytes))[0] if offset < self.high_watermark else b""

    async def read_timed(self, offset: int, max_bytes: int) -> tuple[bytes, list[tuple[int, int]]]:
        """As `read`, for a committed offset. It also gives offsets, each with the arrival time from there on."""
        self.check_in_range(offset)
        if offset >= self.high_watermark:
            raise KafkaError(ErrorCode.OFFSET_NOT_AVAILABLE)
        reader = self.log.reader(offset, self.high_watermark)

        def read() -> tuple[bytes, list[tuple[int, int]]]:
            found = reader.find(max_bytes, at_least_one=True)
            assert found is not None
            return found.read(), reader.arrivals(found)

        try:
            is_quick = isinstance(reader, HotReader) and reader.size_within(max_bytes) <= _INLINE_READ_BYTES
            return read() if is_quick else await self.storage.read(read)
        except (OSError, Damage) as error:
            self.check_in_range(offset)
            raise self.report_read_error(error) from error

    def check_in_range(self, offset: int) -> None:
        if self.closed:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        if offset > self.log.end_offset:
            self._check_unrivalled()
        if not self.log.start_offset <= offset <= self.log.end_offset:
            message = f"offset {offset} is outside {self.log.start_offset} to {self.high_watermark}"
            raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE, message)

    async def trim(self, offset: int, unprocessed: int = 0) -> None:
        """Drops the committed records before `offset`, durably. `unprocessed` is added to `Log.dropped_records`."""
        if offset > self.high_watermark:
            self.check_caught_up()
            self._check_unrivalled()
        if not 0 <= offset <= self.high_watermark:
            message = f"cannot trim to offset {offset}: the partition ends at {self.high_watermark}"
            raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE, message)
        self._check_all_candidates_in_sync(ErrorCode.NOT_ENOUGH_REPLICAS)
        try:
            await self.log.trim(offset, dropped_records=self.log.dropped_records + unprocessed)
        except OSError as error:
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, f"the trim failed: {error.strerror or error}") from error
        # Or the records would come back with the next leader.
        with trio.move_on_after(_FOLLOWERS_TIMEOUT_S):
            while any(follower.log_start_offset < offset for follower in self.followers.counted):
                self._check_worth_waiting()
                await self._moved()
            return self._check_all_candidates_in_sync(ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND)
        raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, "the trim has not reached every in-sync replica")

    def _check_worth_waiting(self) -> None:
        if self.closed or self.log.failure:
            cause = "the partition is no longer led here" if self.closed else self.log.failure
            raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, f"the records may or may not be stored: {cause}")

    async def _moved(self) -> None:
        moved = trio.Event()
        self.watchers[moved.set] = None
        try:
            await moved.wait()
        finally:
            del self.watchers[moved.set]

    def _check_all_candidates_in_sync(self, code: ErrorCode) -> None:
        if self.state.eligible:
            raise KafkaError(code, self._too_few())

    def _check_unrivalled(self) -> None:
        """Before calling an offset too high: if another broker has taken over, it may well have that offset."""
        if not all(self._around.is_heard(node) for node in self.state.candidates if node != self.state.leader):
            raise KafkaError(ErrorCode.OFFSET_NOT_AVAILABLE)

    def _too_few(self) -> str:
        return f"only brokers {list(self.state.in_sync)} are in sync, and min.insync.replicas is {self._minimum}"

    def _check_takes_writes(self, acks_all: bool) -> None:
        began = self.handover_began
        if self.closed or (began is not None and trio.current_time() - began < HANDOVER_PAUSE_S):
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        if acks_all and len(self.state.in_sync) < self._minimum:
            raise KafkaError(ErrorCode.NOT_ENOUGH_REPLICAS, self._too_few())

    def _write(self, header: BatchHeader, batch: memoryview, may_use_reserve: bool) -> None:
        try:
            if not may_use_reserve:
                self.storage.space.take(len(batch))
            self.log.append(header, batch, self.leader_epoch)
        except KafkaError:
            self.cannot_write = True
            self._around.needs_review()
            raise
        self.cannot_write = False
        self.counts.note_in(header.record_count, len(batch))
        if self.followers.progress:
            self._around.has_news()
        if not self.log.settings.sync_always:
            self._advance()

    def _advance(self) -> None:
        if self.closed:
            return
        log = self.log
        if log.safe_offset > self.safe_offset:
            self.safe_offset = log.safe_offset
            for watcher in self.own_watchers:
                watcher()
        positions = [log.safe_offset, *(follower.position for follower in self.followers.counted)]
        reached = rules.high_watermark(self.state, self._minimum, positions, self.high_watermark)
        if reached > self.high_watermark or log.failure:
            self.high_watermark = log.committed_offset = reached
            self._wake()
            if self.handover_began is not None and reached == log.end_offset:
                self._around.needs_review()

    def _note_trim(self) -> None:
        self._around.is_trimmed()
        self._wake()

    def _wake(self) -> None:
        for watcher in (*self.watchers, *self.own_watchers):
            watcher()
