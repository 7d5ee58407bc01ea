import json
import unicodedata

import cbor2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from logbroker import Record
from logbroker.client.values import CBOR, JSON, TEXT
from logbroker.tools.options import parse_settings
from logbroker.tools.rendering import as_json, as_text


def record(value, headers=(), key=None, timestamp_ms=0):
    return Record("t", 0, 0, timestamp_ms, key, value, headers)


@pytest.mark.parametrize(
    ("value", "headers", "line"),
    [
        (b"a\tb [bold]", (), "a\tb [bold]"),
        ("é\x1b[2J\n\u202e".encode(), TEXT, "é\\u001b[2J\\u000a\\u202e"),
        (b"\xff", (), "\\xff"),
        (None, (), "null"),
        (b'{\n  "n": 1.10\n}', JSON, '{"n":1.10}'),
        (cbor2.dumps({"n": [1, "\x9b"]}), CBOR, '{"n":[1,"\\u009b"]}'),
        (
            cbor2.dumps({1: float("nan"), None: cbor2.CBORTag(99, b"\xff")}),
            CBOR,
            '{"1":"NaN","null":{"tag":99,"value":"/w=="}}',
        ),
    ],
)
def test_a_value_as_a_line(value, headers, line):
    assert as_text(record(value, headers)).decode() == line


def test_json_output_keeps_bytes_that_are_not_text():
    shown = json.loads(as_json(record(b"\xff", (("h", b"\xfe"), ("h", None)), key=b"k")))
    assert (shown["key"], shown["value_base64"], shown["timestamp"]) == ("k", "/w==", "1970-01-01T00:00:00.000Z")
    assert shown["headers"] == [{"name": "h", "value_base64": "/g=="}, {"name": "h", "value": None}]


def test_cbor_that_stands_for_gigabytes_is_shown_as_its_bytes():
    value = []
    for _ in range(60):
        value = [value, value]
    assert "value_base64" in json.loads(as_json(record(cbor2.dumps(value, value_sharing=True), CBOR)))


def test_only_a_missing_timestamp_is_null():
    times = [json.loads(as_json(record(b"", timestamp_ms=each)))["timestamp"] for each in (-1, -1000)]
    assert times == [None, "1969-12-31T23:59:59.000Z"]


contents = st.binary() | st.text().map(str.encode) | st.text().map(cbor2.dumps) | st.none()


@given(contents, st.sampled_from([(), TEXT, JSON, CBOR]), contents, st.integers(-(2**63), 2**63 - 1))
def test_any_record_is_one_line_with_no_control_character(value, headers, key, timestamp_ms):
    given_record = record(value, headers, key, timestamp_ms)
    for line in (as_text(given_record).decode().replace("\t", ""), as_json(given_record).decode()):
        assert "Cc" not in map(unicodedata.category, line)
    assert json.loads(as_json(given_record))["topic"] == "t"


def test_settings_take_durations_and_sizes():
    pairs = ["a.ms=1.5s", "b.ms=-1", "c.bytes=64MB", "d.bytes=2 kib", "e=7d"]
    assert parse_settings(pairs) == {"a.ms": "1500", "b.ms": "-1", "c.bytes": "64000000", "d.bytes": "2048", "e": "7d"}
