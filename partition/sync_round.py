"""What a thread does to make several logs durable: sync their segments and folders, and then mark their indexes."""

import errno
from collections.abc import Sequence
from pathlib import Path

import msgspec

from logbroker.partition import bulk
from logbroker.partition.files import Lease, OpenFiles
from logbroker.partition.segment import Segment, SegmentView

_MOST_AT_ONCE = 64
_INDEXES_SHARE = 1 / 16
"""Of the files that may be open."""


class SyncJob(msgspec.Struct):
    """Covers exactly what was written to one log before it was made."""

    leases: list[Lease]
    folders: tuple[Path, ...]
    views: dict[Segment, SegmentView]
    end_offset: int
    sync_error: OSError | None = None
    index_error: OSError | None = None

    @property
    def postponed(self) -> bool:
        """A folder could not even be opened. No sync has failed, so trying again is safe."""
        return self.sync_error is not None and self.sync_error.errno in (errno.EMFILE, errno.ENFILE)


def run(files: OpenFiles, jobs: Sequence[SyncJob]) -> None:
    """Blocks. Each job gets its own errors."""
    leases = [(job, lease) for job in jobs for lease in job.leases]
    for (job, _), error in zip(leases, bulk.sync_each([lease.file for _, lease in leases]), strict=True):
        job.sync_error = job.sync_error or error
    _sync_folders(files, jobs)
    views = [(job, view) for job in jobs if not job.sync_error for view in job.views.values()]
    step = max(1, min(_MOST_AT_ONCE, int(files.capacity * _INDEXES_SHARE)))
    for start in range(0, len(views), step):
        _store_indexes(files, views[start : start + step])


def _sync_folders(files: OpenFiles, jobs: Sequence[SyncJob]) -> None:
    """Every name was made before the round began, so a parent that the logs share needs only one sync."""
    errors: dict[Path, OSError | None] = {}
    for job in jobs:
        for folder in job.folders:
            if job.sync_error:
                break
            if folder not in errors:
                try:
                    files.disk.sync_folder(folder)
                    errors[folder] = None
                except OSError as error:
                    errors[folder] = error
            job.sync_error = errors[folder]


def _store_indexes(files: OpenFiles, views: Sequence[tuple[SyncJob, SegmentView]]) -> None:
    leases: list[Lease] = []
    writes: list[bulk.Write] = []
    owners: list[SyncJob] = []
    try:
        for job, view in views:
            try:
                leases.append(lease := files.lease(view.index_path, create=True))
            except OSError as refusal:
                job.index_error = refusal
                continue
            for position, data in view.index_writes():
                writes.append((lease.file, position, data))
                owners.append(job)
        for job, error in zip(owners, bulk.write_each(writes), strict=True):
            job.index_error = job.index_error or error
    finally:
        for lease in leases:
            lease.release()
