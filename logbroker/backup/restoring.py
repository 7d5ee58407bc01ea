"""`lb restore`: writes a backup's batches into new logs, as a follower would, and gives them new metadata."""

import shutil
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from random import SystemRandom

import msgspec
from msgspec.structs import replace

from logbroker.backup.entries import check_covered
from logbroker.backup.layout import (
    NOT_OURS,
    BackupError,
    Copy,
    Manifest,
    Piece,
    PrivateDisk,
    check_unchanged,
    piece_path,
    read_whole_manifest,
)
from logbroker.backup.pieces import Frame, Gap, read_piece
from logbroker.backup.rehoming import NODE_ID, NewMetadata
from logbroker.backup.settling import Settler
from logbroker.client.background import plain_nursery
from logbroker.coordinators.records import LastValues
from logbroker.metadata.ids import new_uuid
from logbroker.metadata.sqlite import STORE_FILE
from logbroker.metadata.store import StoreError
from logbroker.partition.disk import Disk, LocalDisk, make_folders
from logbroker.partition.folder import UNFINISHED_RESTORE, DataFolder, UnusableFolder
from logbroker.partition.log import Log
from logbroker.partition.rewinding import Prefix
from logbroker.partition.storage import Storage, WantedLog
from logbroker.replication.log_settings import log_settings
from logbroker.wire.batch import read_header
from logbroker.wire.errors import KafkaError
from logbroker.wire.topic_names import GROUPS_TOPIC, TRANSACTIONS_TOPIC

_OPEN_FILES = 64
_LOGS_AT_ONCE = 256


class Restored(msgspec.Struct):
    manifest: Manifest
    cluster_id: str
    aborted_transactions: int
    expired_topics: list[str]
    """Those with records that are past `retention.ms` by now."""


async def restore(
    source: Path,
    data_dir: Path,
    keep_expired: bool = False,
    on_progress: Callable[[int], None] = lambda _: None,
    wall_clock: Callable[[], int] = lambda: time.time_ns() // 1_000_000,
) -> Restored:
    """Raises BackupError and OSError, and then leaves `data_dir` empty. A broker refuses what a crash leaves."""
    disk, manifest = LocalDisk(), read_whole_manifest(PrivateDisk(), source)
    check_covered(manifest)
    metadata = NewMetadata(manifest, wall_clock(), SystemRandom())
    with _new_folder(disk, data_dir) as folder, closing(Storage(disk, folder, wall_clock, _OPEN_FILES)) as storage:
        replay = _Replay(source, manifest, metadata, storage, on_progress)
        async with plain_nursery() as nursery:
            nursery.start_soon(storage.syncer.run)
            await replay.run()
            nursery.cancel_scope.cancel()
        expired = [topic for topic in metadata.topics.values() if topic.name in replay.expired]
        for topic in expired if keep_expired else ():
            metadata.keep_for_ever(topic)
        try:
            await metadata.store(data_dir / STORE_FILE)
        except StoreError as error:
            raise BackupError(f"cannot write to {data_dir}: {error}") from None
        folder.bind(replace(folder.identity, cluster_id=metadata.identity.id, node_id=NODE_ID))
    return Restored(manifest, metadata.identity.id, len(replay.settler.aborted), sorted(replay.expired))


@contextmanager
def _new_folder(disk: Disk, path: Path) -> Iterator[DataFolder]:
    make_folders(disk, path.absolute())
    mark, advice = path / UNFINISHED_RESTORE, "Give a new or empty --data-dir. Nothing in this one was changed."
    if UNFINISHED_RESTORE in (names := set(disk.names(path)) - {NOT_OURS}):
        raise BackupError(f"a restore into {path} is under way, or was interrupted", "If it was, empty that folder.")
    if names:
        raise BackupError(f"{path} is not empty", advice)
    mark.touch(exist_ok=False)
    disk.sync_folder(path)
    try:
        folder = DataFolder(disk, path, new_uuid(SystemRandom()), restoring=True)
    except UnusableFolder as error:
        mark.unlink()
        raise BackupError(str(error), error.advice) from None
    with closing(folder):
        try:
            yield folder
        except BaseException:
            with suppress(OSError):  # The mark then stays.
                for made in (path / name for name in disk.names(path) if name not in (NOT_OURS, mark.name)):
                    (shutil.rmtree if made.is_dir() else Path.unlink)(made)
                disk.sync_folder(path)
                mark.unlink()
            raise
        mark.unlink()
        disk.sync_folder(path)


class _Replay:
    def __init__(
        self,
        source: Path,
        manifest: Manifest,
        metadata: NewMetadata,
        storage: Storage,
        on_progress: Callable[[int], None],
    ) -> None:
        self.settler = Settler(metadata.take_producer_id, storage.wall_clock())
        self.expired: set[str] = set()
        self._source = source
        self._source_disk = PrivateDisk()
        self._manifest = manifest
        self._metadata = metadata
        self._storage = storage
        self._on_progress = on_progress
        self._bytes = 0

    async def run(self) -> None:
        topics = self._metadata.topics
        copies = sorted(self._manifest.partitions, key=lambda copy: topics[copy.topic_id].name != TRANSACTIONS_TOPIC)
        for at in range(0, len(copies), _LOGS_AT_ONCE):  # Each opening rewrites the folder's inventory.
            some = copies[at : at + _LOGS_AT_ONCE]
            for copy, log in zip(some, await self._open(some), strict=True):
                try:
                    await self._fill(copy, log)
                except KafkaError as error:
                    raise BackupError(f"cannot restore {self._title(copy)}: {error.message}") from None
                await self._storage.close_log(copy.partition)

    async def _open(self, copies: list[Copy]) -> list[Log]:
        metadata, wanted, logs = self._metadata, {}, []
        for copy in copies:
            settings = log_settings(metadata.layers(metadata.topics[copy.topic_id]))
            wanted[copy.partition] = WantedLog(settings, metadata.leader_epochs[copy.partition])
        for log in (await self._storage.open(wanted)).values():
            if isinstance(log, Exception):
                raise log
            logs.append(log)
        return logs

    async def _fill(self, copy: Copy, log: Log) -> None:
        name, epoch = self._metadata.topics[copy.topic_id].name, self._metadata.leader_epochs[copy.partition]
        if first_offset := copy.pieces[0].first_offset if copy.pieces else copy.end_offset:
            await self._storage.skip_to(copy.partition, Prefix(first_offset, (), {}))
            (log,) = await self._open([copy])
        state = LastValues()
        for piece in copy.pieces:
            with closing(self._frames(copy, piece)) as frames:
                while frame := await self._storage.disk.offload(partial(next, frames, None)):
                    log.append_copies(frame.batches, epoch, frame.notes.arrivals, frame.notes.starts_segment)
                    if name in (TRANSACTIONS_TOPIC, GROUPS_TOPIC):
                        state.note(frame.batches)
                    self._bytes += len(frame.batches)
                    self._on_progress(self._bytes)
                    await self._storage.syncer.wait_for_room()
            log.committed_offset = log.end_offset
            await log.checkpoint()
        if log.end_offset != copy.end_offset:
            raise BackupError(f"{self._source} lacks offsets of {self._title(copy)} from {log.end_offset} on")
        if name == TRANSACTIONS_TOPIC:
            endings = self.settler.for_transactions(state)
        else:
            endings = (
                self.settler.for_groups(state)
                if name == GROUPS_TOPIC
                else self.settler.for_records(copy.partition, log)
            )
        for batch in endings:
            log.append(read_header(batch), memoryview(batch), epoch)
        log.committed_offset = log.end_offset
        await log.trim(copy.start_offset)
        log.blank_offsets, log.dropped_records = copy.blank_offsets, copy.dropped_records
        await log.checkpoint(always=True)
        await log.flush()  # A checkpoint says nothing of a log that has failed.
        if self._has_expired(log):
            self.expired.add(name)

    def _has_expired(self, log: Log) -> bool:
        oldest, limit_ms = log.segments()[0].end, log.settings.retention_ms
        return (
            limit_ms is not None and oldest.position > 0 and self._storage.wall_clock() - oldest.arrival_ms > limit_ms
        )

    def _frames(self, copy: Copy, piece: Piece) -> Generator[Frame, None, None]:
        path = piece_path(self._source, copy.partition, piece)
        for each in read_piece(self._source_disk, path, piece):
            if isinstance(each, Gap):
                check_unchanged(self._source_disk, self._source, self._manifest)
                offsets = f"offsets {each.offsets.start} to {each.offsets.stop - 1} of {self._title(copy)}"
                advice = "Nothing was restored. `lb verify` lists all the damage; use another backup."
                raise BackupError(f"{path} {each.problem}, which costs {offsets}", advice)
            yield each

    def _title(self, copy: Copy) -> str:
        return f"topic {self._metadata.topics[copy.topic_id].name}, partition {copy.index}"
