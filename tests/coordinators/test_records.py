"""The stored format, which data folders of every earlier release depend on."""

import cbor2
import pytest

from logbroker.coordinators.groups.stored import (
    GENERATION_KEY,
    KINDS,
    Committed,
    ConsumerMember,
    Epochs,
    Generation,
    Holding,
    Member,
    ShareMember,
    Target,
    offset_key,
)
from logbroker.coordinators.records import decode_record, encode_key, encode_value
from logbroker.coordinators.runtime import partition_for
from logbroker.wire.errors import KafkaError
from tests.coordinators.story import ORDERS

OFFSET_KEY = b"\x84\x61g\x66offset\x50" + ORDERS + b"\x18\x64"


def test_an_offset_is_stored_as_documented():
    assert encode_key("g", offset_key(ORDERS, 100)) == OFFSET_KEY
    assert cbor2.loads(encode_value(Committed(7, 99))) == [1, {"offset": 7, "committed_ms": 99}]
    whole = {"offset": 7, "committed_ms": 99, "leader_epoch": 3, "metadata": "m", "retention_ms": 5}
    assert cbor2.loads(encode_value(Committed(7, 99, 3, "m", 5))) == [1, whole]


def test_a_generation_is_stored_as_documented():
    member = {"id": "m", "instance_id": None, "client_id": "c", "client_host": "h", "assignment": b"\xff"}
    member |= {"session_timeout_ms": 1, "rebalance_timeout_ms": 2, "protocols": [["range", b"\xfe"]]}
    fields = {"generation": 4, "protocol_type": "consumer", "protocol": "range", "leader": "m", "stored_ms": 9}
    value = cbor2.dumps([1, fields | {"members": [member]}])
    members = (Member("m", None, "c", "h", 1, 2, (("range", b"\xfe"),), b"\xff"),)
    expected = ("g", GENERATION_KEY, Generation(4, "consumer", "range", "m", members, 9))
    assert decode_record(b"\x82\x61g\x67classic", value, KINDS) == expected


@pytest.mark.parametrize(
    ("key", "fields", "value"),
    [
        (["consumer"], {"epoch": 3, "assignment_epoch": 2, "topics_hash": b"h", "stored_ms": 9}, Epochs(3, 2, b"h", 9)),
        (
            ["share-member", "m"],
            {"id": "m", "client_id": "c", "client_host": "h", "topics": ["t"], "assigned": {ORDERS: 4}}
            | {"epoch": 2, "previous_epoch": 1, "rack_id": "r"},
            ShareMember("m", "c", "h", ("t",), {ORDERS: 4}, 2, 1, "r"),
        ),
        (["consumer-target", "m"], {"partitions": {ORDERS: [0, 1]}}, Target({ORDERS: (0, 1)})),
        (["consumer-holding", "m"], {"epoch": 3, "previous_epoch": 2}, Holding(3, 2)),
        (
            ["consumer-holding", "m"],
            {"epoch": 3, "previous_epoch": 2, "assigned": {ORDERS: {0: 2}}, "revoking": {ORDERS: {1: 3}}},
            Holding(3, 2, {ORDERS: {0: 2}}, {ORDERS: {1: 3}}),
        ),
        (
            ["consumer-member", "m"],
            {"id": "m", "client_id": "c", "client_host": "h", "session_timeout_ms": 1, "rebalance_timeout_ms": 2}
            | {"instance_id": "i", "rack_id": "r", "topics": ["t"], "pattern": "p", "assignor": "range"}
            | {"protocols": [["range", b"\xfe"]]},
            ConsumerMember("m", "c", "h", 1, 2, "i", "r", ("t",), "p", "range", (("range", b"\xfe"),)),
        ),
    ],
)
def test_a_group_is_stored_as_documented(key, fields, value):
    assert cbor2.loads(encode_value(value)) == [1, fields]
    assert decode_record(cbor2.dumps(["g", *key]), cbor2.dumps([1, fields]), KINDS) == ("g", tuple(key), value)


def test_a_field_from_a_newer_release_is_ignored():
    value = cbor2.dumps([1, {"offset": 7, "committed_ms": 99, "colour": "red"}])
    assert decode_record(OFFSET_KEY, value, KINDS) == ("g", offset_key(ORDERS, 100), Committed(7, 99))


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        (OFFSET_KEY, cbor2.dumps([2, {}]), "it is in format 2"),
        (cbor2.dumps(["g", "novel"]), cbor2.dumps([1, {}]), "does not know the kind 'novel'"),
        (OFFSET_KEY, cbor2.dumps([1, {"offset": "seven"}]), "cannot be read"),
        (b"", b"", "cannot be read"),
        (b"\x01", b"\x01", "cannot be read"),
    ],
)
def test_a_record_that_is_not_understood_is_not_skipped(key, value, reason):
    with pytest.raises(KafkaError, match=reason):
        decode_record(key, value, KINDS)


def test_a_name_goes_to_the_partition_of_its_crc32c():
    check_value = 0xE3069283  # Published with the algorithm, for these nine digits.
    assert [partition_for("123456789", count) for count in (16, 50)] == [check_value % 16, check_value % 50]
