"""Reading a disk that may have bad sectors, or be mounted read-only."""

import errno
import os
from itertools import pairwise
from pathlib import Path

from logbroker.partition.disk import LocalDisk, LocalFile

_BLOCK_BYTES = 4096


class PatientFile(LocalFile):
    """A block that cannot be read comes as ones, which no check passes and no crash leaves."""

    def read(self, position: int, size: int) -> bytes:
        try:
            return super().read(position, size)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
        stop = min(position + size, self.size())
        if stop <= (edge := position - position % _BLOCK_BYTES + _BLOCK_BYTES):
            return b"\xff" * (stop - position)
        edges = [position, *range(edge, stop, _BLOCK_BYTES), stop]
        return b"".join(self.read(start, end - start) for start, end in pairwise(edges))


class PatientDisk(LocalDisk):
    """Only a file that is opened with `create` can be written."""

    def open(self, path: Path, create: bool = False) -> LocalFile:
        return super().open(path, create) if create else PatientFile(os.open(path, os.O_RDONLY))
