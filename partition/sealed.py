"""Small files that are replaced whole: versioned CBOR, then its CRC32C."""

from contextlib import closing
from pathlib import Path
from typing import TypeVar

from logbroker.partition.disk import Disk
from logbroker.wire import cbor
from logbroker.wire.checksum import crc32c

T = TypeVar("T")


def _seal(body: bytes) -> bytes:
    return crc32c(body).to_bytes(4, "big")


def write_sealed(disk: Disk, path: Path, value: object, version: int) -> None:
    write_packed(disk, path, cbor.pack(value, version))


def write_packed(disk: Disk, path: Path, body: bytes) -> None:
    """Durable on return. A crash leaves the old file or the new one."""
    draft = path.with_suffix(".new")
    with closing(disk.open(draft, create=True)) as file:
        file.truncate(0)
        file.write(0, body + _seal(body))
        file.sync()
    disk.rename(draft, path)
    disk.sync_folder(path.parent)


def read_sealed(disk: Disk, path: Path, kind: type[T], version: int) -> T | None:
    """None if there is no such file. Raises ValueError if it is damaged, and NewerFormat."""
    try:
        with closing(disk.open(path)) as file:
            data = file.read(0, file.size())
    except FileNotFoundError:
        return None
    if _seal(data[:-4]) != data[-4:]:
        raise ValueError("its checksum is wrong")
    return cbor.unpack(data[:-4], kind, version)
