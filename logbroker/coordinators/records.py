"""The stored form of a coordinator's records. docs/groups.md describes it."""

from collections.abc import Mapping

import cbor2
import msgspec

from logbroker.coordinators.machine import Key, Stored
from logbroker.wire.errors import ErrorCode, KafkaError


def encode_key(name: str, key: Key) -> bytes:
    # No version here: a newer value must replace an older one, and compaction compares the bytes of keys.
    return cbor2.dumps((name, *key))


def encode_value(value: Stored) -> bytes:
    return cbor2.dumps((value.version, msgspec.to_builtins(value, builtin_types=(bytes,))))


def decode_record(key: bytes, value: bytes, kinds: Mapping[str, type[Stored]]) -> tuple[str, Key, Stored]:
    """Raises CORRUPT_MESSAGE for a record that it does not understand: skipping that would lose it for good."""
    try:
        name, kind, *rest = cbor2.loads(key)
        version, fields = cbor2.loads(value)
        if kind not in kinds or version > kinds[kind].version:
            raise ValueError(f"version {version} of {kind!r} needs a newer logbroker")
        return name, (kind, *rest), msgspec.convert(fields, kinds[kind], builtin_types=(bytes,))
    except (cbor2.CBORError, msgspec.ValidationError, ValueError, TypeError) as error:
        raise KafkaError(ErrorCode.CORRUPT_MESSAGE, f"a stored record cannot be read: {error}") from None
