"""The disk reserve. Producers are refused before the disk is quite full, so that there is room to get out again."""

from pathlib import Path

from logbroker.partition.disk import Disk
from logbroker.wire.errors import ErrorCode, KafkaError

MAX_RESERVE_BYTES = 128 * 2**20
_LOOK_EVERY_BYTES = 2**20


def _reserve_bytes(total_bytes: int) -> int:
    return min(MAX_RESERVE_BYTES, total_bytes // 20)


def room_for_compaction(disk: Disk, folder: Path) -> int:
    """It may use half of the reserve, since it is one of the ways out."""
    total, free = disk.space(folder)
    return free - _reserve_bytes(total) // 2


class FreeSpace:
    """The reserve is left for committed offsets, checkpoints, and the metadata change that deletes a topic."""

    def __init__(self, disk: Disk, folder: Path) -> None:
        self._disk = disk
        self._folder = folder
        self._allowance = 0

    def take(self, size: int) -> None:
        if size > self._allowance:
            reserve, free = self._reserve_and_free()
            spare = free - reserve
            if size > spare:
                raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, f"the broker's disk is full ({free} bytes free)")
            self._allowance = max(size, min(spare // 2, _LOOK_EVERY_BYTES))
        self._allowance -= size

    def reserve_per_free_byte(self) -> float:
        """It rises as the disk fills, to 1 where producers are refused. Raises OSError."""
        reserve, free = self._reserve_and_free()
        return reserve / max(free, 1)

    def _reserve_and_free(self) -> tuple[int, int]:
        total, free = self._disk.space(self._folder)
        return _reserve_bytes(total), free
