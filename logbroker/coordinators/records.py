"""The stored form of a coordinator's records. docs/groups.md describes it."""

from collections.abc import Mapping

import cbor2

from logbroker.coordinators.machine import Key, Stored
from logbroker.wire import cbor
from logbroker.wire.batch import read_records, split_batches
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.schema import Buffer


class LastValues:
    """Of one partition of an internal topic, as they are stored."""

    def __init__(self) -> None:
        self.by_key: dict[bytes, bytes] = {}
        self.next_offset = 0

    def note(self, batches: Buffer) -> None:
        """Raises KafkaError for a batch that cannot be read."""
        for header, batch in split_batches(batches):
            for _, _, key, value, _ in read_records(header, batch):
                if value is None:
                    self.by_key.pop(key or b"", None)
                else:
                    self.by_key[key or b""] = value
            self.next_offset = header.next_offset

    def by_name(self, kinds: Mapping[str, type[Stored]]) -> dict[str, dict[Key, Stored]]:
        """Raises as `decode_record` does."""
        found: dict[str, dict[Key, Stored]] = {}
        for record in self.by_key.items():
            name, key, value = decode_record(*record, kinds)
            found.setdefault(name, {})[key] = value
        return found


def encode_key(name: str, key: Key) -> bytes:
    # No version here: a newer value must replace an older one, and compaction compares the bytes of keys.
    return cbor2.dumps((name, *key))


def encode_value(value: Stored) -> bytes:
    return cbor.pack(value, value.version)


def decode_record(key: bytes, value: bytes, kinds: Mapping[str, type[Stored]]) -> tuple[str, Key, Stored]:
    """Raises CORRUPT_MESSAGE for a record that it does not understand: skipping that would lose it for good."""
    try:
        name, kind, *rest = cbor2.loads(key)
        if kind not in kinds:
            raise ValueError(f"this release does not know the kind {kind!r}")
        return name, (kind, *rest), cbor.unpack(value, kinds[kind], kinds[kind].version)
    except (cbor2.CBORDecodeError, cbor.NewerFormat, ValueError, TypeError) as error:
        raise KafkaError(ErrorCode.CORRUPT_MESSAGE, f"a stored record cannot be read: {error}") from None
