"""What the next start must know of this run, however it ends."""

import logging

import msgspec

from logbroker.partition.disk import Disk
from logbroker.partition.folder import FORMAT_VERSION, DataFolder, PartitionId
from logbroker.partition.sealed import read_sealed, write_sealed
from logbroker.wire.schema import Uuid

logger = logging.getLogger(__name__)


class LastRun(msgspec.Struct, frozen=True):
    boot_id: str = ""
    relaxed_topics: tuple[Uuid, ...] | None = ()
    """Those that may have had records acknowledged and not yet synced. None is any."""
    stamp: int = 0
    """This node's entry in the metadata store has had this stamp."""
    revision: int = 0
    """Topics, partitions and nodes had got this far in the store when the broker last had to stop because of it."""
    repaired: tuple[PartitionId, ...] = ()
    """Those that have lost records in a repair, of which the cluster has yet to be told."""


def read_last_run(disk: Disk, folder: DataFolder) -> LastRun:
    try:
        return read_sealed(disk, folder.path / "last-run", LastRun, FORMAT_VERSION) or LastRun()
    except ValueError as error:
        logger.error(
            "%s is damaged (%s); assuming a power cut. `lb verify` checks the rest", folder.path / "last-run", error
        )
        return LastRun(relaxed_topics=None)


def write_last_run(disk: Disk, folder: DataFolder, run: LastRun) -> None:
    write_sealed(disk, folder.path / "last-run", run, FORMAT_VERSION)
