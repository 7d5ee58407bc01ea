"""The stored form of a coordinator's records. docs/groups.md describes it."""

from collections.abc import Mapping

import cbor2

from logbroker.coordinators.machine import Key, Stored
from logbroker.wire import cbor
from logbroker.wire.errors import ErrorCode, KafkaError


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
