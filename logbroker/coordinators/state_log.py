"""One partition of an internal topic, seen as the last value of each key. Compaction removes the others."""

from collections.abc import Callable, Iterable, Mapping

import trio

from logbroker.coordinators.machine import Key, Stored
from logbroker.coordinators.records import LastValues, decode_record, encode_key, encode_value
from logbroker.replication.leader import Leader
from logbroker.wire.batch import HEADER_BYTES, build_batch
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.schema import NewRecord

MAX_BYTES_PER_NAME = 32 * 2**20
_CHUNK_BYTES = 2**15
"""About a millisecond of work, after which other tasks get a turn."""


class StateLog:
    """Holds the live records in memory too. They are the machines' own immutable values, so that costs little."""

    def __init__(self, replica: Leader, wall_clock: Callable[[], int]) -> None:
        self._replica = replica
        self._wall_clock = wall_clock
        self._live: dict[str, dict[Key, tuple[Stored, int]]] = {}
        self._bytes_by_name: dict[str, int] = {}
        self._live_bytes = 0
        self.end_offset = 0
        """The offset after the last record that is reflected here."""

    def names(self) -> list[str]:
        return list(self._live)

    def records(self, name: str) -> dict[Key, Stored]:
        return {key: value for key, (value, _) in self._live.get(name, {}).items()}

    async def load(self, kinds: Mapping[str, type[Stored]]) -> None:
        """Reads what is below the high watermark. Raises KafkaError if any of it cannot be read."""
        with self._replica.log.holding_compaction():
            last_values = await self._read_last_values()
        for stored_key, stored_value in last_values.items():
            name, key, value = decode_record(stored_key, stored_value, kinds)
            before = self._live_bytes // _CHUNK_BYTES
            self._set(name, key, value, _size(stored_key, stored_value))
            if self._live_bytes // _CHUNK_BYTES > before:
                await trio.lowlevel.checkpoint()

    def append(self, name: str, records: Mapping[Key, Stored | None]) -> None:
        """Appends the records as one batch, or raises KafkaError with nothing changed."""
        encoded = [
            (encode_key(name, key), None if value is None else encode_value(value)) for key, value in records.items()
        ]
        sizes = [_size(*record) for record in encoded]
        live = self._live.get(name, {})
        growth = sum(sizes) - sum(live[key][1] for key in records if key in live)
        if self._bytes_by_name.get(name, 0) + growth > MAX_BYTES_PER_NAME:
            raise KafkaError(ErrorCode.MESSAGE_TOO_LARGE, f"{name!r} would store more than {MAX_BYTES_PER_NAME} bytes")
        self._write(encoded)
        for (key, value), size in zip(records.items(), sizes, strict=True):
            self._set(name, key, value, size)

    async def _read_last_values(self) -> dict[bytes, bytes]:
        last = LastValues()
        self.end_offset, high_watermark = self._replica.log_start_offset, self._replica.high_watermark
        while self.end_offset < high_watermark:
            data = await self._replica.read(self.end_offset, _CHUNK_BYTES)
            if not data:
                raise KafkaError(ErrorCode.CORRUPT_MESSAGE, f"offset {self.end_offset} is missing")
            last.note(data)
            self.end_offset = last.next_offset
            await trio.lowlevel.checkpoint()
        return last.by_key

    def _write(self, records: Iterable[tuple[bytes, bytes | None]]) -> None:
        now_ms = self._wall_clock()
        stamped: list[NewRecord] = [(now_ms, key, value, ()) for key, value in records]
        self.end_offset = self._replica.append_own(build_batch(stamped))

    def _set(self, name: str, key: Key, value: Stored | None, size: int) -> None:
        live = self._live.setdefault(name, {})
        growth = size - (live.pop(key)[1] if key in live else 0)
        self._live_bytes += growth
        self._bytes_by_name[name] = self._bytes_by_name.get(name, 0) + growth
        if value is not None:
            live[key] = value, size
        elif not live:
            del self._live[name], self._bytes_by_name[name]


def _size(key: bytes, value: bytes | None) -> int:
    """What a record adds to the live state, counted as if it had a batch to itself."""
    return 0 if value is None else HEADER_BYTES + len(key) + len(value)
