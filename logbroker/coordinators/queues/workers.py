"""Workers, their requests for jobs, and the connections that they live and die with."""

from collections.abc import Callable, Set
from hashlib import blake2b
from typing import TypeAlias

import msgspec
import trio

from logbroker.coordinators.queues.jobs import Jobs
from logbroker.coordinators.queues.runs import Run
from logbroker.coordinators.queues.source import Source
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.schema import Uuid

MAX_WORKERS_PER_CONNECTION = 100
MAX_ID_CHARS = 255
MAX_TAKE_JOBS = 10_000
MAX_TAKE_BYTES = 8 * 2**20
MAX_TAKE_WAIT_S = 300

Partition: TypeAlias = tuple[Uuid, int]


def token_of(worker_id: str) -> bytes:
    """What a lock remembers of its worker."""
    return blake2b(worker_id.encode(errors="replace"), digest_size=12).digest()


class Worker(msgspec.Struct, eq=False):
    id: str
    token: bytes
    presence: "Presence"
    reads: Set[Partition] | None = None
    """None is all of the queue's."""
    session_epoch: int = 0
    """Kept here for Kafka's share sessions; the desk does not look at it."""
    may_read: Callable[[str], bool] | None = None
    """Whether its user has the right to a topic's jobs."""

    def takes_from(self, source: Source) -> bool:
        is_wanted = self.reads is None or source.partition in self.reads
        return is_wanted and (self.may_read is None or self.may_read(source.topic.name))


class Delivery(msgspec.Struct):
    """Jobs of one partition: each run, and a batch that holds just its records."""

    source: Source
    mark: tuple[Jobs, int]
    parts: list[tuple[Run, bytearray]] = []
    began_s: float = msgspec.field(default_factory=trio.current_time)

    @property
    def runs(self) -> list[Run]:
        return [run for run, _ in self.parts]

    @property
    def size(self) -> int:
        return sum(len(batch) for _, batch in self.parts)

    @property
    def records(self) -> bytes:
        return b"".join(batch for _, batch in self.parts)

    @property
    def attempts(self) -> list[tuple[int, int, int]]:
        return [(run.first, run.last, run.attempts) for run, _ in self.parts]


class Take:
    """A request for jobs. The desk fills it and ends it; the handler then awaits `result`."""

    def __init__(
        self,
        worker: Worker,
        max_jobs: int,
        max_bytes: int,
        wait_s: float,
        keep_locked: Callable[[Delivery], bool],
        take_back: Callable[[Delivery], None],
    ) -> None:
        self.worker = worker
        self.jobs_left = min(max_jobs, MAX_TAKE_JOBS)
        self.bytes_left = max(1, min(max_bytes, MAX_TAKE_BYTES))
        self.deadline_s = trio.current_time() + min(wait_s, MAX_TAKE_WAIT_S)
        self.deliveries: dict[Jobs, Delivery] = {}
        self.ended = trio.Event()
        self._keep_locked = keep_locked
        self._take_back = take_back
        self._presence = worker.presence
        self._presence.takes[self] = None
        if self.jobs_left <= 0 or self._presence.is_hurried:
            self.ended.set()

    @property
    def wants_more(self) -> bool:
        return self.jobs_left > 0 and self.bytes_left > 0 and not self.ended.is_set()

    def add(self, source: Source, run: Run, batch: bytearray) -> None:
        mark = source.mark()
        delivery = self.deliveries.setdefault(mark[0], Delivery(source, mark))
        delivery.mark = mark
        delivery.parts.append((run, batch))
        self.jobs_left -= run.size
        self.bytes_left -= len(batch)

    async def result(self) -> list[Delivery]:
        """Those whose attempts are durably counted. The rest go back, as all do if this is cancelled."""
        try:
            await self.ended.wait()
            stored = [each for each in list(self.deliveries.values()) if await _is_stored(each)]
            # Meanwhile the worker may have been dismissed, or the jobs have gone to another.
            stored = [each for each in filter(self._keep_locked, stored) if self.deliveries.pop(each.mark[0], None)]
        finally:
            self.abandon()
        for delivery in stored:
            delivery.parts.sort(key=lambda part: part[0].first)
            for run, batch in delivery.parts:
                delivery.source.leader.counts.note_out(run.size, len(batch))
        return stored

    def abandon(self) -> None:
        self.ended.set()
        self._presence.takes.pop(self, None)
        while self.deliveries:
            self._take_back(self.deliveries.popitem()[1])


async def _is_stored(delivery: Delivery) -> bool:
    try:
        await delivery.source.stored(delivery.mark)
    except KafkaError:
        return False
    return True


class Presence:
    """One connection's workers."""

    def __init__(self) -> None:
        self.takes: dict[Take, None] = {}
        self.workers: dict[Worker, Callable[[Worker], None]] = {}
        """Each with what dismisses it."""
        self.is_hurried = False

    def check_room(self, worker_id: str) -> None:
        if not 0 < len(worker_id) <= MAX_ID_CHARS:
            raise KafkaError(ErrorCode.INVALID_REQUEST, f"a worker's id has 1 to {MAX_ID_CHARS} characters")
        if len(self.workers) >= MAX_WORKERS_PER_CONNECTION:
            message = f"a connection carries at most {MAX_WORKERS_PER_CONNECTION} workers"
            raise KafkaError(ErrorCode.SHARE_SESSION_LIMIT_REACHED, message)

    def hurry(self) -> None:
        """The broker is stopping. Its workers are not, so they keep their locks."""
        self.is_hurried = True
        for take in self.takes:
            take.ended.set()

    def close(self) -> None:
        for take in list(self.takes):
            take.abandon()
        if not self.is_hurried:
            for worker, dismiss in list(self.workers.items()):
                dismiss(worker)
