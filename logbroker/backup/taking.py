"""`lb backup`: cuts and copies until one cut has been copied whole, and then makes that the folder's backup."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import msgspec
import trio

from logbroker.backup.copying import Copier
from logbroker.backup.cutting import Cut, open_cut, read_metadata
from logbroker.backup.destination import Destination
from logbroker.backup.entries import topics_in
from logbroker.backup.layout import BackupError, Copy, Manifest, PrivateDisk
from logbroker.client.cluster import Cluster
from logbroker.client.connection import Address
from logbroker.client.errors import LogbrokerError, has_code, is_transient
from logbroker.client.retry import Backoff, gave_up
from logbroker.metadata import model
from logbroker.partition.disk import Disk
from logbroker.partition.folder import PartitionId
from logbroker.wire.errors import ErrorCode
from logbroker.wire.schema import Uuid

MAX_FRESH_STARTS = 10
"""How often the time-out may begin again because a cut that was lost had got some copying done."""


class Taken(msgspec.Struct):
    manifest: Manifest
    copied_bytes: int
    dropped_topics: list[str]
    """Those that the earlier backup had, and that have been deleted since."""


async def take_backup(
    cluster: Cluster, path: Path, disk: Disk | None = None, on_progress: Callable[[int], None] = lambda _: None
) -> Taken:
    """`on_progress` is given the bytes copied so far. Raises BackupError, LogbrokerError and OSError."""
    disk = disk or PrivateDisk()
    with closing(await disk.offload(partial(Destination, disk, path))) as destination:
        earlier = topics_in(destination.manifest.metadata)
        await disk.offload(destination.sweep)
        try:
            run = _Run(cluster, destination, on_progress)
            manifest = await run.until_copied()
            await disk.offload(partial(destination.commit, manifest))
        finally:
            with trio.CancelScope(shield=True), suppress(OSError):  # The next run tries again.
                await disk.offload(destination.sweep)
    dropped = earlier.keys() - topics_in(manifest.metadata).keys()
    return Taken(manifest, run.copied_bytes, sorted(earlier[topic_id].name for topic_id in dropped))


class _Run:
    def __init__(self, cluster: Cluster, destination: Destination, on_progress: Callable[[int], None]) -> None:
        self.copied_bytes = 0
        self._cluster = cluster
        self._destination = destination
        self._on_progress = on_progress
        self._copies = {copy.partition: copy for copy in destination.manifest.partitions}
        self._deleted: set[Uuid] = set()

    async def until_copied(self) -> Manifest:
        backoff, fresh_starts = None, 0
        while True:
            copied_before = self.copied_bytes
            try:
                return await self._cut_and_copy()
            except LogbrokerError as error:
                if not is_transient(error):
                    raise
                if backoff is None or (self.copied_bytes > copied_before and fresh_starts < MAX_FRESH_STARTS):
                    backoff, fresh_starts = Backoff(), fresh_starts + 1
                if backoff.elapsed_s >= self._cluster.timeout_s:
                    raise gave_up(error, self._cluster.timeout_s) from error
            self._cluster.change_informant()
            await trio.sleep(backoff.next_pause_s())

    async def _cut_and_copy(self) -> Manifest:
        taken_ms = time.time_ns() // 1_000_000
        await self._cluster.refresh([])  # So that any broker can be asked, should the first one be lost.
        before = await read_metadata(self._cluster)
        await self._destination.disk.offload(partial(self._destination.accept, before))
        errors: list[Exception] = []

        async def copy_from(broker: Address) -> None:
            try:
                await self._copy_from(broker, cut)
            except LogbrokerError as error:
                errors.append(error)  # What the others copy meanwhile is kept for the next cut.
            except (BackupError, OSError) as error:
                errors.insert(0, error)
                nursery.cancel_scope.cancel()

        async with open_cut(self._cluster, before) as cut, trio.open_nursery() as nursery:
            for broker in cut.edges:
                nursery.start_soon(copy_from, broker)
        if errors:
            raise errors[0]
        return self._manifest(cut, taken_ms)

    async def _copy_from(self, broker: Address, cut: Cut) -> None:
        send = partial(self._cluster.call, broker)
        # Those that compaction waits for go first.
        for edge in sorted(
            cut.edges[broker], key=lambda e: (not cut.topics[e.topic_id].internal, not e.compacted_offset)
        ):
            partition = PartitionId(edge.topic_id, edge.index)
            copier = Copier(self._destination, send, cut, edge, self._copy_of(partition), self._note_bytes)
            try:
                await copier.run()
            except LogbrokerError as error:
                if not has_code(error, ErrorCode.UNKNOWN_TOPIC_ID):
                    raise
                self._deleted.add(edge.topic_id)
            finally:
                self._copies[partition] = copier.kept

    def _copy_of(self, partition: PartitionId) -> Copy:
        return self._copies.get(partition) or Copy(*partition)

    def _note_bytes(self, count: int) -> None:
        self.copied_bytes += count
        self._on_progress(self.copied_bytes)

    def _manifest(self, cut: Cut, taken_ms: int) -> Manifest:
        source, topics = cut.metadata, [topic for topic in cut.topics.values() if topic.id not in self._deleted]
        gone = {model.topic_key(topic.name) for topic in cut.topics.values() if topic.id in self._deleted}
        entries = {key: data for key, data in source.entries.items() if not (key in gone or key.startswith("brokers/"))}
        copies = (self._copy_of(PartitionId(topic.id, index)) for topic in topics for index in range(topic.partitions))
        return Manifest(source.cluster_id, taken_ms, source.revision, source.shared_store, entries, tuple(copies))
