"""Our own calls about queues. Unless one says otherwise, any broker takes it."""

from typing import Annotated, Literal, TypeAlias

import msgspec

from logbroker.wire.jobs import Verdict
from logbroker.wire.own import OwnCall
from logbroker.wire.schema import Uuid

# A queue's settings. `logbroker.metadata.queue_settings` declares their limits and defaults.
ATTEMPTS = "share.delivery.count.limit"
VISIBILITY_MS = "share.record.lock.duration.ms"
START = "share.auto.offset.reset"
DEAD_LETTER = "errors.deadletterqueue.topic.name"
RETRY_AFTER_MS = "lb.retry.after.ms"
MAX_RETRY_AFTER_MS = "lb.retry.after.max.ms"
MATCH = "lb.match"
COMBINE_MS = "lb.combine.ms"
RATE = "lb.rate"
HEAVY_FAN_OUT = "lb.fan.out.heavy"
MAX_WAITING = "lb.max.waiting"

MAX_CALL_BYTES = 2**20
"""Of `SettleJobs`, and of the calls that list a queue's topics."""

JobState: TypeAlias = Literal["waiting", "delayed", "running", "settled"]


class QueueSpec(msgspec.Struct):
    name: str
    id: Uuid
    lanes: list[str]
    """The highest first."""
    subscribed: list[str]
    """Other topics that Kafka share consumers have asked for. Together they make one more lane, the lowest."""
    settings: dict[str, str]
    """Every one, with the defaults filled in."""
    redriven: list[tuple[Uuid, int, int]]
    """For partitions of the dead-letter topic, by its id: the offset before which all has been sent back."""


class CreateQueue(OwnCall[QueueSpec]):
    """It also creates the topics that are missing. With no `lanes`, the queue gets one of its own name."""

    name = "queue.create"
    queue: str
    lanes: list[str] = []
    settings: dict[str, str] = {}
    exist_ok: bool = False


class AlterQueue(OwnCall[QueueSpec]):
    name = "queue.alter"
    queue: str
    lanes: list[str] | None = None
    settings: dict[str, str | None] = {}
    """None puts one back to its default."""


class DeleteQueue(OwnCall[None]):
    """Its topics stay. It is refused while the queue has workers."""

    name = "queue.delete"
    queue: str


class FindQueues(OwnCall[list[QueueSpec]]):
    name = "queue.find"
    queue: str | None = None
    """None is all. One that is missing gives GROUP_ID_NOT_FOUND."""


class PartitionLoad(msgspec.Struct, frozen=True):
    topic: str
    partition: int
    start_offset: int
    """All before it is settled."""
    waiting: int
    """Could be handed out now. Delayed and combined jobs count here until the broker has read that far."""
    delayed: int
    running: int
    dying: int
    """On their way to the dead-letter topic."""


class QueueLoad(msgspec.Struct):
    partitions: list[PartitionLoad]
    unavailable: list[tuple[str, int]]
    """The partitions for which no broker could speak."""
    workers: list[str]
    jobs_per_s: float
    """Handed out, over the last few seconds."""


class MeasureQueue(OwnCall[QueueLoad]):
    name = "queue.measure"
    queue: str
    stored: bool = False
    """Gives start offsets that no crash can take back."""


class Place(msgspec.Struct, frozen=True):
    state: JobState
    ahead: int = 0
    wait_s: float | None = 0
    """None if the queue is not moving."""
    closed: str | None = None
    """The reason, if the job's topic is closed. The job keeps its place."""


class FindPlace(OwnCall[Place]):
    name = "queue.place"
    queue: str
    topic: str
    partition: int
    offset: int


class Handout(msgspec.Struct, array_like=True):
    """Jobs of one partition. Their records are in the reply's `batches`, at the same index as this."""

    topic: str
    topic_id: Uuid
    partition: int
    attempts: list[tuple[int, int, int]]
    """First offset, last offset, and which attempt this is for those."""


class Taken(msgspec.Struct):
    handouts: list[Handout]
    lock_ms: int
    max_attempts: int


class TakeJobs(OwnCall[Taken]):
    """Gets jobs of the partitions that this broker leads, waiting up to `wait_ms` for the first.

    The worker's jobs on this broker are freed when the connection of its latest `TakeJobs` closes, so one with
    `max_jobs=0` serves to keep that connection from being closed as idle.
    """

    name = "queue.take"
    queue: str
    worker: str
    max_jobs: int
    wait_ms: int = 0
    max_bytes: int = 2**31
    """The first job comes whatever its size."""
    detached: bool = False
    """The worker is forgotten with the reply, and its jobs stay locked until they are settled or their locks lapse."""


class Acknowledgement(msgspec.Struct, array_like=True, frozen=True):
    first: int
    last: int
    verdict: Verdict
    error: str = ""
    attempt: int = 0
    """Unless it is 0, no other attempt is meant: a late or repeated verdict may find the same worker on a newer one."""


class SettleJobs(OwnCall[list[int]]):
    """For the partitions' leader, on any connection. Gives an error code for each entry once that is durable.

    INVALID_RECORD_STATE means that the worker does not hold the job, perhaps because an earlier try of this call got
    through. A lock outlives a change of leader, so a retriable code is worth a retry.
    """

    name = "queue.settle"
    queue: str
    worker: str
    entries: list[tuple[Uuid, int, Acknowledgement]]


class ReviveJobs(OwnCall[None]):
    """For the partition's leader. Makes settled jobs wait again at their old offsets, with no attempts used.

    It is safe to repeat while they wait or run. It takes all or none. THROTTLING_QUOTA_EXCEEDED means that workers must
    catch up first, which a call with no jobs also tells. MESSAGE_TOO_LARGE means that the log has lost the records and
    the queue cannot keep them.
    """

    name = "queue.revive"
    queue: str
    topic_id: Uuid
    partition: int
    jobs: Annotated[list[tuple[int, bytes]], msgspec.Meta(max_length=10_000)]
    """Each offset, with a batch that holds just the job's record, in case retention has removed it."""


class NoteRedriven(OwnCall[None]):
    """Moves `QueueSpec.redriven` forward, and never back."""

    name = "queue.note_redriven"
    queue: str
    topic_id: Uuid
    partition: int
    offset: int
