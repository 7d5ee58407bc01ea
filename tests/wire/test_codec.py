"""Our codec against kio's, an independent one generated from Kafka's own definitions."""

import dataclasses
import datetime
import enum
import importlib
import io
import pkgutil
import re
import uuid

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kio.serial import entity_reader, entity_writer

from logbroker.wire import codec, frames, messages
from logbroker.wire.errors import ErrorCode
from logbroker.wire.layout import Array, Nested, Sized, slots
from logbroker.wire.messages.cluster import ApiVersionsRequest, MetadataRequest
from logbroker.wire.messages.consumer_groups import ConsumerGroupHeartbeatRequest
from logbroker.wire.messages.groups import DeleteGroupsRequest, DeleteGroupsResponse, HeartbeatRequest
from logbroker.wire.messages.produce import ProduceRequest
from logbroker.wire.messages.transactions import TxnOffsetCommitRequest, TxnOffsetCommitResponse
from logbroker.wire.schema import Request, response_type

for module in pkgutil.iter_modules(messages.__path__, f"{messages.__name__}."):
    importlib.import_module(module.name)

REQUESTS = sorted((r for r in Request.__subclasses__() if messages.__name__ in r.__module__), key=lambda r: r.api.key)
EVERY_VERSION = [
    (message, version, request.api.is_flexible(version))
    for request in REQUESTS
    for message in (request, response_type(request))
    for version in range(request.api.oldest, request.api.newest + 1)
]
# kio has no definition of these yet. The differential test sends them to real Kafka.
NEWER_THAN_KIO = {(ApiVersionsRequest, 5), (response_type(ApiVersionsRequest), 5)}
NEWER_THAN_KIO |= {(DeleteGroupsRequest, 3), (DeleteGroupsResponse, 3)}
NEWER_THAN_KIO |= {(TxnOffsetCommitRequest, 6), (TxnOffsetCommitResponse, 6)}
RENAMED_SINCE_KIO = {(TxnOffsetCommitRequest, "generation_id_or_member_epoch"): "generation_id"}


def case_id(value):
    return getattr(value, "__name__", None)


def kio_class(message, version):
    family, side = re.fullmatch(r"(.*)(Request|Response)", message.__name__).groups()
    package = re.sub(r"(?<!^)(?=[A-Z])", "_", family).lower()
    return getattr(importlib.import_module(f"kio.schema.{package}.v{version}.{side.lower()}"), message.__name__)


def kafkas_slots(message, version):
    return [slot for slot in slots(message, version) if slot.present and not slot.name.startswith("lb_")]


def values(shape, version, name):
    match shape:
        case Sized(content, nullable):
            found = st.text(max_size=5) | st.just("é" * 70) if content is str else st.binary(max_size=140)
        case Array(element, nullable):
            found = st.lists(values(element, version, name), max_size=2)
        case Nested(message, nullable):
            fields = {slot.name: slot_values(slot, version) for slot in kafkas_slots(message, version)}
            found = st.builds(message, **fields)
        case _:
            return fixed_values(shape.format, name)
    return st.none() | found if nullable else found


def slot_values(slot, version):
    found = values(slot.shape, version, slot.name)
    if slot.tag is None:
        return found
    if isinstance(slot.shape, Nested):  # kio leaves out a tagged structure that holds only defaults.
        found = found.filter(lambda value: value != type(value)())
    return st.just(slot.default) | found


def fixed_values(format, name):
    if format == "?":
        return st.booleans()
    if format == "d":
        return st.floats(allow_nan=False, allow_infinity=False)
    if format == "16s":
        return st.binary(min_size=16, max_size=16)
    # kio reads these two kinds into richer types, which cannot hold every number.
    if name.endswith("error_code"):
        return st.sampled_from([int(code) for code in ErrorCode if code < 120])
    if name in ("log_append_time_ms", "transaction_start_time_ms"):
        times = st.integers(0, 2**31).map(lambda seconds: seconds * 1000)
        return st.just(-1) | times if name == "log_append_time_ms" else times
    bound = 2 ** ({"b": 8, "h": 16, "i": 32, "q": 32 if name.endswith("_ms") else 64}[format] - 1)
    return st.integers(-bound, bound - 1)


def plain(value):
    if isinstance(value, datetime.timedelta):
        return value // datetime.timedelta(milliseconds=1)
    if isinstance(value, datetime.datetime):
        return round(value.timestamp() * 1000)
    if isinstance(value, uuid.UUID):
        return value.bytes
    return value.value if isinstance(value, enum.Enum) else value


def assert_same(ours, theirs, version):
    if isinstance(ours, msgspec.Struct):
        present = kafkas_slots(type(ours), version)
        their_names = {field.name.rstrip("_").removesuffix("_ms"): field.name for field in dataclasses.fields(theirs)}
        names = [RENAMED_SINCE_KIO.get((type(ours), slot.name), slot.name.removesuffix("_ms")) for slot in present]
        assert names == list(their_names)
        for slot, name in zip(present, names, strict=True):
            mine, other = getattr(ours, slot.name), getattr(theirs, their_names[name])
            if not (slot.tag is not None and mine is None):  # Absent; the comparison of bytes covers it.
                assert_same(mine, other, version)
    elif isinstance(ours, list):
        for mine, other in zip(ours, theirs, strict=True):
            assert_same(mine, other, version)
    elif theirs is None:
        assert ours in (None, bytes(16), -1)  # kio's word for no id and for no time.
    else:
        assert ours == plain(theirs)


@pytest.mark.parametrize(("message", "version", "flexible"), EVERY_VERSION, ids=case_id)
def test_every_version_is_what_kio_reads_and_writes(message, version, flexible):
    @settings(max_examples=15)
    @given(values(Nested(message, False), version, ""))
    def check(ours):
        data = codec.encode(ours, version, flexible)
        assert codec.decode(message, version, flexible, data) == ours
        if (message, version) not in NEWER_THAN_KIO:
            their_class = kio_class(message, version)
            theirs, size = entity_reader(their_class)(data, 0)
            assert size == len(data)
            assert_same(ours, theirs, version)
            entity_writer(their_class)(rewritten := io.BytesIO(), theirs)
            assert rewritten.getvalue() == data

    check()


@pytest.mark.parametrize(("message", "version"), sorted(NEWER_THAN_KIO, key=str), ids=case_id)
def test_only_versions_that_kio_lacks_are_excused(message, version):
    with pytest.raises(ModuleNotFoundError):
        kio_class(message, version)


@settings(max_examples=500)
@given(st.data())
def test_mangled_bytes_decode_or_are_called_malformed(data):
    message, version, flexible = data.draw(st.sampled_from(EVERY_VERSION))
    whole = codec.encode(data.draw(values(Nested(message, False), version, "")), version, flexible)
    if whole:
        at = data.draw(st.integers(0, len(whole) - 1))
        with pytest.raises(codec.MalformedMessage):
            codec.decode(message, version, flexible, whole[:at])
        mangled = whole[:at] + data.draw(st.binary(min_size=1, max_size=6)) + whole[at + 1 :]
        try:
            assert isinstance(codec.decode(message, version, flexible, mangled), message)
        except codec.MalformedMessage as error:
            assert message.__name__ in str(error)  # noqa: PT017 - either outcome is right; any other error is not.


def test_unknown_tagged_fields_are_skipped():
    request = HeartbeatRequest("group", 3, "member")
    data = codec.encode(request, 4, True)[:-1] + b"\x02" + b"\x05\x03abc" + b"\xc8\x01\x00"
    assert codec.decode(HeartbeatRequest, 4, True, data) == request


def test_our_own_session_timeout_is_one_more_tagged_field():
    request = ConsumerGroupHeartbeatRequest("group", lb_session_timeout_ms=7000)
    without = codec.encode(ConsumerGroupHeartbeatRequest("group"), 1, True)
    data = without[:-1] + b"\x01" + b"\xc2\x98\x01" + b"\x04" + (7000).to_bytes(4)
    assert codec.encode(request, 1, True) == data
    assert codec.decode(ConsumerGroupHeartbeatRequest, 1, True, data) == request


def test_an_array_cannot_claim_more_than_the_bytes_left():
    with pytest.raises(codec.MalformedMessage, match="a length of 2147483647 with 0 bytes left"):
        codec.decode(MetadataRequest, 1, False, b"\x7f\xff\xff\xff")


def test_the_elements_of_one_request_are_limited():
    def read(count):
        frame = memoryview(frames.write_request(DeleteGroupsRequest([""] * count), 2, 0, ""))[4:]
        return frames.read_counted_request(DeleteGroupsRequest, frames.read_request_header(frame), frame)[0]

    assert len(read(200_000).groups_names) == 200_000
    with pytest.raises(codec.MalformedMessage, match="more than 200,000 elements"):
        read(200_001)


def test_batches_are_a_view_into_the_frame():
    topic = ProduceRequest.Topic("t", partition_data=[ProduceRequest.Partition(0, b"batch")])
    frame = bytearray(codec.encode(ProduceRequest(topic_data=[topic]), 9, True))
    assert codec.decode(ProduceRequest, 9, True, frame).topic_data[0].partition_data[0].records.obj is frame
