"""The compiled kernel against its Python twin, and both against outside readers and writers."""

from array import array
from time import time_ns

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.partitioner import murmur2 as outside_murmur2
from kafka.record.default_records import DefaultRecordBatch

from logbroker.wire import _kernel, kernel, python_kernel
from logbroker.wire.batch import build_batch, place, read_header

optional_bytes = st.none() | st.binary(max_size=200)
headers = st.lists(st.tuples(st.text(max_size=4), optional_bytes), max_size=3).map(tuple)
records = st.lists(st.tuples(st.integers(-(2**61), 2**61), optional_bytes, optional_bytes, headers), min_size=1)
either_kernel = pytest.mark.parametrize("chosen", [_kernel, python_kernel], ids=["compiled", "python"])


@st.composite
def mangled(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(0, 2))):
        at = draw(st.integers(0, len(data)))
        odd = st.sampled_from([b"\x01", b"\x03", b"\xff" * 4 + b"\x0f", b"\xff" * 4 + b"\x1f", b"\xff" * 9 + b"\x02"])
        data[at : at + draw(st.integers(0, 2))] = draw(st.binary(max_size=2) | odd)
    return bytes(data)


def assert_twins_agree(name, *arguments):
    def outcome(chosen):
        try:
            return getattr(chosen, name)(*arguments)
        except ValueError as error:
            return str(error)

    assert outcome(_kernel) == outcome(python_kernel)


def test_the_compiled_kernel_is_the_one_in_use():
    assert kernel.COMPILED
    assert kernel.check_records is _kernel.check_records


@either_kernel
@given(records)
def test_what_is_built_parses_back(chosen, given_records):
    base = given_records[0][0]
    data = chosen.build_records(given_records, base)
    assert data == python_kernel.build_records(given_records, base)
    assert chosen.parse_records(data, 10, base) == [(10 + i, *record) for i, record in enumerate(given_records)]
    deltas = [record[0] - base for record in given_records]
    null_key = any(record[1] is None for record in given_records)
    assert chosen.check_records(data, len(given_records)) == (min(deltas), max(deltas), null_key)


@either_kernel
@given(optional_bytes, optional_bytes)
def test_a_record_added_now_has_the_present_time(chosen, key, value):
    packer = chosen.Packer(began_ms := time_ns() // 10**6)
    assert packer.add_now(key, value) == 0
    assert began_ms <= packer.max_timestamp <= time_ns() // 10**6
    assert packer.data() == python_kernel.build_records([(packer.max_timestamp, key, value, ())], began_ms)


@given(records)
def test_an_outside_client_reads_what_is_built(given_records):
    batch = DefaultRecordBatch(bytes(build_batch(given_records)))
    assert batch.validate_crc()
    assert [(r.timestamp, r.key, r.value, tuple(r.headers)) for r in batch] == given_records


@settings(max_examples=1000)
@given(st.data(), records, st.integers(-1, 1))
def test_the_twins_agree_on_mangled_records(data, given_records, miscount):
    broken = data.draw(mangled(python_kernel.build_records(given_records, 0)))
    assert_twins_agree("check_records", broken, len(given_records) + miscount)
    assert_twins_agree("parse_records", broken, 5, 7)
    assert_twins_agree("find_timestamp", broken, miscount, given_records[-1][0])


@settings(max_examples=300)
@given(st.data(), st.lists(st.integers(1, 3), max_size=4), st.integers(0, 14), st.integers(0, 1))
def test_the_twins_agree_on_mangled_logs(data, counts, stop_offset, epoch):
    log, offset = bytearray(), 2
    for count in counts:
        batch = build_batch([(0, None, b"v", ())] * count)
        place(read_header(batch), memoryview(batch), offset, leader_epoch=0)
        log, offset = log + batch, offset + count
    assert _kernel.walk_batches(log, 2, 99, 0) == (len(log), offset)
    assert_twins_agree("walk_batches", data.draw(mangled(log)), 2, stop_offset, epoch)


@either_kernel
def test_a_walk_notices_any_flipped_bit(chosen):
    batch = build_batch([(0, b"key", b"value", ())])
    place(read_header(batch), memoryview(batch), 40, leader_epoch=3)
    for bit in range(8 * len(batch)):
        flipped = bytearray(batch)
        flipped[bit // 8] ^= 1 << bit % 8
        assert chosen.walk_batches(flipped + bytes(300), 40, 99, 3) == (0, 40)


@either_kernel
def test_a_large_batch_is_checked_to_its_last_header(chosen):
    data = chosen.build_records([(0, b"k", bytes(100_000), (("é", None),))], 0)
    assert chosen.check_records(data, 1) == (0, 0, False)
    with pytest.raises(ValueError, match="not UTF-8"):
        chosen.check_records(data.replace("é".encode(), b"\xc3\x28"), 1)


def test_the_compiled_builder_takes_no_timestamp_that_could_change_between_its_passes():
    class Shifting:
        def __index__(self):
            return 1

    with pytest.raises(TypeError):
        _kernel.build_records([(Shifting(), None, None, ())], 0)


@either_kernel
@given(st.binary(max_size=40))
def test_murmur2_is_kafkas(chosen, key):
    assert chosen.murmur2(key) == outside_murmur2(key)


few_keys = st.none() | st.sampled_from([b"", b"a", b"a\0", b"12345678", b"123456789", b"x" * 40_000])
keyed_records = st.lists(st.tuples(st.integers(-(2**61), 2**61), few_keys, optional_bytes, headers), max_size=12)


@either_kernel
@given(keyed_records, st.integers(1, 6), st.integers(100, 104), st.integers(100, 112))
def test_sifting_keeps_the_last_of_each_key_that_fits(chosen, given_records, capacity, first, first_tombstone):
    data, keys = chosen.build_records(given_records, 0), chosen.KeyMap(capacity, bytes(16))
    stored, last, unfit = chosen.parse_records(data, 100, 0)[first - 100 :], {}, None
    for offset, _, key, _, _ in stored:
        if key is not None and key not in last and len(last) == capacity:
            unfit = offset
            break
        last |= {} if key is None else {key: offset}
    assert keys.note(data, 100, first) == unfit
    expected = [r for r in stored if r[0] >= last.get(r[2], 0)]
    expected = [r for r in expected if r[2] is None or r[3] is not None or r[0] >= first_tombstone]
    kept, count, least, greatest, last_tombstone = keys.sift(data, 100, first, first_tombstone)
    assert (chosen.parse_records(kept, 100, 0), count) == (expected, len(expected))
    assert not expected or (least, greatest) == (min(r[1] for r in expected), max(r[1] for r in expected))
    assert last_tombstone == max((r[0] for r in expected if r[2] is not None and r[3] is None), default=-1)


@either_kernel
@given(records, st.integers(0, 2**30), st.integers(-(2**61), 2**61))
def test_shifted_records_are_the_same_under_another_base(chosen, given_records, offsets, timestamps):
    data = chosen.build_records(given_records, 0)
    shifted = chosen.shift_records(data, offsets, timestamps)
    assert chosen.parse_records(shifted, -offsets, -timestamps) == chosen.parse_records(data, 0, 0)


@given(keyed_records.flatmap(lambda given_records: mangled(python_kernel.build_records(given_records, 0))))
def test_the_twins_sift_and_shift_broken_records_alike(data):
    def outcome(chosen):
        keys = chosen.KeyMap(3, bytes(16))
        try:
            return keys.note(data, 0, 0), keys.sift(data, 0, 0, 2)
        except ValueError as error:
            return str(error)

    assert outcome(_kernel) == outcome(python_kernel)
    assert_twins_agree("shift_records", data, 5, 0)


@either_kernel
@given(records, records, st.integers(0, 5))
def test_records_of_two_batches_are_indexed_and_cut_into_one(chosen, first, second, skipped):
    data, (offsets, timestamps, starts) = b"", (columns := (array("q"), array("q"), array("q", [0])))
    for part, base_offset in ((first, 10), (second, 1000)):
        encoded = chosen.build_records(part, part[-1][0])
        index = chosen.index_records(encoded, base_offset, part[-1][0], len(data))
        for column, more in zip(columns, index, strict=True):
            column.frombytes(more)
        data += encoded
    assert [*offsets] == [*range(10, 10 + len(first)), *range(1000, 1000 + len(second))]
    kept = (first + second)[(skipped := min(skipped, len(first))) :]
    cut = chosen.renumber_records(data[starts[skipped] :], timestamps[skipped:])
    assert cut == python_kernel.build_records(kept, kept[0][0])


@settings(max_examples=300)
@given(st.data(), records, st.lists(st.integers(-(2**63), 2**63 - 1), max_size=4))
def test_the_twins_index_and_renumber_broken_records_alike(data, given_records, timestamps):
    broken = data.draw(mangled(python_kernel.build_records(given_records, 0)))
    assert_twins_agree("index_records", broken, 2**63 - 2, 2**63 - 1, 7)
    assert_twins_agree("renumber_records", broken, array("q", timestamps))


def test_keys_are_hashed_by_siphash_with_128_bits():
    keys = _kernel.KeyMap(1, bytes(range(16)))
    assert keys.digest(b"").hex() == "a3817f04ba25a8e66df67214c7550293"
    assert keys.digest(b"\0").hex() == "da87c1d86b99af44347659119b22fc45"
    assert keys.digest(bytes(range(15))).hex() == "5493e99933b0a8117e08ec0f97cfc3d9"
