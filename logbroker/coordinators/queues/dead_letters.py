"""Writing dying jobs to the dead-letter topic. Only then are they settled, so a crash in between writes one twice."""

from collections.abc import Callable, Iterable

from logbroker.coordinators.queues.peer_calls import Bury, Peers
from logbroker.coordinators.queues.runs import Run, State
from logbroker.coordinators.queues.source import Source
from logbroker.metadata import queues
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import NOBODY, Queue
from logbroker.partition.validation import read_sole_header
from logbroker.replication.replicas import Replicas
from logbroker.wire import jobs as names
from logbroker.wire import kernel
from logbroker.wire.batch import (
    MAX_DECOMPRESSED_BYTES,
    NO_PRODUCER,
    build_batch,
    crc_matches,
    read_records,
    records_bytes,
    split_batches,
)
from logbroker.wire.compression import Codec, OutputTooLarge
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.schema import NewRecord

_BATCH_OFFSETS = 512
_BATCH_BYTES = 2**19


def check_letters(batch: bytes) -> None:
    """Raises KafkaError unless another broker's batch is such as we build. It is stored with no other check."""
    header = read_sole_header(view := memoryview(batch))
    offsets = [record[0] for record in read_records(header, view)]
    if (
        (header.attributes, header.producer_id) != (Codec.LZ4, NO_PRODUCER)
        or not 0 < len(offsets) == header.record_count == header.next_offset
        or (header.base_offset, offsets) != (0, list(range(len(offsets))))
    ):
        raise KafkaError(ErrorCode.INVALID_RECORD, "that is not a batch of dead letters")


def writes_in_each(dead: Iterable[tuple[int, bytes]]) -> list[int]:
    """Checks the jobs that a client wants revived, and says how many writes each stands for. Raises KafkaError."""
    counts, room_bytes = [], MAX_DECOMPRESSED_BYTES
    for offset, batch in dead:
        try:
            ((header, view),) = split_batches(batch)
            if offset < 0 or header.size != len(batch) or not crc_matches(header, view):
                raise ValueError
            kernel.check_records(data := records_bytes(header, view, room_bytes), 1)
        except ValueError:
            raise KafkaError(ErrorCode.INVALID_REQUEST, "a job to revive needs an offset and one record") from None
        except OutputTooLarge:
            message = f"the jobs of one call decompress to at most {MAX_DECOMPRESSED_BYTES:,} bytes"
            raise KafkaError(ErrorCode.MESSAGE_TOO_LARGE, message) from None
        room_bytes -= len(data)
        counts.append(names.number_in(kernel.parse_records(data, 0, 0)[0][4], names.COUNT) or 0)
    return counts


class Undertaker:
    def __init__(self, cluster: Cluster, replicas: Replicas, peers: Peers, wall_clock: Callable[[], int]) -> None:
        self._cluster = cluster
        self._replicas = replicas
        self._peers = peers
        self._wall_clock = wall_clock

    async def bury_some(self, queue: Queue, source: Source) -> None:
        """Raises KafkaError, and can then be tried again."""
        jobs = source.current()
        if (head := jobs.runs.head(State.DYING)) is None:
            return
        dying = [run for run in jobs.runs.between(head.first, head.first + _BATCH_OFFSETS) if run.state == State.DYING]
        await source.stored(source.mark())  # Or a job that has its dead letter could be handed out again.
        letters, covered, size_bytes = [], [], 0
        while dying and size_bytes < _BATCH_BYTES:
            run = dying.pop(0)
            if (chunk := await source.fetch(jobs, run.first)) is None:
                raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, f"offset {run.first} cannot be read")
            part = run.cut(run.first, max(run.first, chunk.reach(run.first, _BATCH_BYTES, run.size)))
            if part.last < run.last:
                dying.insert(0, run.cut(part.last + 1, run.last))
            for offset, record in chunk.records_of(part):
                letters.append(self._letter(queue, source, part, offset, record))
                size_bytes += _size_of(letters[-1])
            covered.append(part)
        if letters:
            await self._append(queue, source, letters)
            self._count(queue, source, len(letters))
        for run in covered:
            jobs.note_buried(run.first, run.last)
        source.mark()

    def _count(self, queue: Queue, source: Source, letters: int) -> None:
        counts = source.leader.counts.dead_letters
        for name in counts.keys() - self._cluster.queues.keys():
            del counts[name]
        counts[queue.name] = counts.get(queue.name, 0) + letters

    def _letter(self, queue: Queue, source: Source, run: Run, offset: int, record: NewRecord) -> NewRecord:
        timestamp_ms, key, value, headers = record
        facts = {
            names.DEAD_QUEUE: queue.name,
            names.DEAD_TOPIC: source.topic.name,
            names.DEAD_TOPIC_ID: source.topic.id.hex(),
            names.DEAD_PARTITION: source.leader.index,
            names.DEAD_OFFSET: offset,
            names.DEAD_TIMESTAMP: timestamp_ms,
            names.DEAD_ATTEMPTS: run.attempts,
            names.DEAD_ERROR: run.note.decode(errors="replace"),
        }
        own = (header for header in headers if not header[0].startswith(names.DEAD_PREFIX))
        return self._wall_clock(), key, value, (*own, *((name, str(fact).encode()) for name, fact in facts.items()))

    async def _append(self, queue: Queue, source: Source, letters: list[NewRecord]) -> None:
        topic = await queues.dead_letter_topic(self._cluster, queue)
        for step in range(topic.partitions):
            index = (source.leader.index + step) % topic.partitions
            if (node := self._replicas.who_leads(topic, index)[0]) != NOBODY:
                return await self._peers.ask(node, Bury(topic.id, index, bytes(build_batch(letters, Codec.LZ4))))
        raise KafkaError(ErrorCode.LEADER_NOT_AVAILABLE, f"topic {topic.name} has no leader")


def _size_of(record: NewRecord) -> int:
    _, key, value, headers = record
    return 16 + len(key or b"") + len(value or b"") + sum(len(name) + len(content or b"") for name, content in headers)
