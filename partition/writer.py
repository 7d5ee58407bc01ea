"""A log's way to the disk: writes on the event loop, and the syncs that follow them in a thread."""

from pathlib import Path

from logbroker.partition.files import Lease, OpenFiles
from logbroker.partition.segment import Segment
from logbroker.partition.sync_round import SyncJob


class UnknownContents(Exception):
    """A write failed and could not be taken back."""


class Writer:
    def __init__(self, files: OpenFiles, folder: Path, segments: list[Segment]) -> None:
        self._files = files
        self._folder = folder
        # A file stays open until it is synced: the kernel may forget a write error once nobody has it open.
        self._unsynced: dict[Segment, Lease] = {}
        self._unindexed = dict.fromkeys(segment for segment in segments if segment.unstored_entries)
        self._unsynced_folders: tuple[Path, ...] = (folder, folder.parent)

    def create(self, base_offset: int) -> Segment:
        segment = Segment(self._folder, base_offset)
        self._files.lease(segment.path, create=True).release()
        self.note_new_name()
        return segment

    def note_new_name(self) -> None:
        self._unsynced_folders = self._unsynced_folders or (self._folder,)

    def write(self, segment: Segment, batch: memoryview) -> None:
        """Raises OSError with the segment as it was, or UnknownContents."""
        if (lease := self._unsynced.get(segment)) is None:
            lease = self._unsynced[segment] = self._files.lease(segment.path)
        try:
            lease.file.write(segment.size, batch)
        except OSError:
            try:
                lease.file.truncate(segment.size)
            except OSError as error:
                raise UnknownContents(error.strerror) from error
            raise

    def begin_sync(self, end_offset: int) -> SyncJob:
        views = {segment: segment.view() for segment in self._unindexed | self._unsynced}
        job = SyncJob(list(self._unsynced.values()), self._unsynced_folders, views, end_offset)
        self._unsynced, self._unindexed, self._unsynced_folders = {}, {}, ()
        return job

    def finish_sync(self, job: SyncJob) -> None:
        for lease in job.leases:
            lease.release()
        if job.postponed:
            self._unsynced_folders = (self._folder, self._folder.parent)
        if job.index_error or job.postponed:
            self._unindexed = dict.fromkeys(job.views)
        elif not job.sync_error:
            for segment, view in job.views.items():
                segment.index_stored(view)

    def forget(self, segment: Segment) -> None:
        self._unindexed.pop(segment, None)

    def abandon(self) -> None:
        for lease in self._unsynced.values():
            lease.release()
        self._unsynced, self._unindexed, self._unsynced_folders = {}, {}, ()
