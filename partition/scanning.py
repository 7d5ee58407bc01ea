"""Reading batches back from a segment file, trusting none that has not been checked. Everything here blocks."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from logbroker.partition.disk import File
from logbroker.wire import kernel
from logbroker.wire.batch import HEADER_BYTES, MAX_BATCH_BYTES, BatchHeader, read_header
from logbroker.wire.compression import OutputTooLarge
from logbroker.wire.errors import ErrorCode, KafkaError

CHUNK_BYTES = 256 * 1024
REPAIR_ADVICE = "Stop the broker and run `lb verify DIR --repair` on its data folder; see docs/repair.md."
_ANY_OFFSET = 2**63 - 1


class Damage(Exception):
    """Bytes that were once synced are no longer what was written."""

    def __init__(self, path: Path, offset: int, what: str = "is damaged") -> None:
        super().__init__(f"{path} {what} at offset {offset}")
        self.offset = offset


def is_damage(error: Exception) -> bool:
    """Whether stored bytes are gone for good. A bad sector shows as an I/O error."""
    return isinstance(error, Damage) or (isinstance(error, OSError) and error.errno == errno.EIO)


@contextmanager
def parsing(path: Path, header: BatchHeader) -> Iterator[None]:
    """For a block that looks inside a stored batch. A good CRC does not show that its records can be read."""
    try:
        yield
    except (ValueError, OverflowError, OutputTooLarge):
        raise Damage(path, header.base_offset) from None


def header_at(file: File, position: int, end_position: int) -> BatchHeader | None:
    """The header there, if the batch that it describes could fit. Nothing else is checked."""
    data = file.read(position, HEADER_BYTES)
    if len(data) < HEADER_BYTES:
        return None
    header = read_header(data)
    return header if HEADER_BYTES <= header.size <= min(end_position - position, MAX_BATCH_BYTES) else None


def checked_headers(data: memoryview, offset: int, least_epoch: int, greatest_epoch: int) -> list[BatchHeader]:
    """Of batches from another log, which must be intact, go on from `offset`, and have rising epochs in that range."""
    headers, at = [], 0
    while at < len(data):
        epoch = read_header(data, at).leader_epoch if len(data) - at >= HEADER_BYTES else -1
        size, offset = kernel.walk_batches(data[at:], offset, _ANY_OFFSET, epoch)
        if not size or not max(0, least_epoch) <= epoch <= greatest_epoch:
            raise KafkaError(ErrorCode.CORRUPT_MESSAGE, f"the batch for offset {offset} is damaged or out of place")
        least_epoch, end = epoch, at + size
        while at < end:
            headers.append(header := read_header(data, at))
            at += header.size
    return headers


def intact_batches(
    file: File, position: int, offset: int, end_position: int
) -> Iterator[tuple[BatchHeader, memoryview]]:
    """Each batch from `position`, where `offset` must be, until `end_position` or the first that is not intact."""
    while first := header_at(file, position, end_position):
        chunk = memoryview(file.read(position, min(max(first.size, CHUNK_BYTES), end_position - position)))
        size, offset = kernel.walk_batches(chunk, offset, _ANY_OFFSET, first.leader_epoch)
        if not size:
            return
        position += size
        at = 0
        while at < size:
            header = read_header(chunk, at)
            yield header, chunk[at : at + header.size]
            at += header.size
