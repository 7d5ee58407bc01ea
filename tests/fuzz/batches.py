"""Record batches: the compiled kernel against its Python twin, and the checks that a produced batch must pass.

An input is a byte of flags, four small arguments, and a batch.
"""

from array import array
from contextlib import suppress
from dataclasses import replace

from logbroker.partition.validation import check_batch, read_sole_header
from logbroker.wire import kernel, python_kernel
from logbroker.wire.batch import (
    HEADER_BYTES,
    TRANSACTIONAL,
    build_batch,
    read_header,
    read_records,
    records_bytes,
    rewrite_header,
    split_batches,
)
from logbroker.wire.compression import Codec, OutputTooLarge, compress
from logbroker.wire.errors import KafkaError
from tests.support.logs import settings_with

REPAIR, COMPRESS, LARGE, KEYS_REQUIRED, APPEND_TIME = (1 << bit for bit in range(5))
NOW_MS = 1_800_000_000_000
MAX_BYTES = 2**16
SETTINGS = settings_with()
# Past the size from which the kernel lets go of the GIL.
LARGE_RECORD = python_kernel.build_records([(0, b"large", bytes(2**15), ())], 0)


def seeds():
    records = [
        (NOW_MS, b"key", b"value", (("name", b"text"), ("é", None))),
        (NOW_MS - 5, None, b"", ()),
        (NOW_MS + 70_000, b"a key of over eight bytes", b"v" * 200, ()),
        (NOW_MS, b"key", None, ()),
    ]
    for codec in Codec:
        yield bytes([REPAIR, 4, 0, 0, 0]) + build_batch(records, codec)
        plain = build_batch(records[:1], flags=codec | TRANSACTIONAL, producer_id=7, producer_epoch=0, base_sequence=0)
        yield bytes([REPAIR | COMPRESS, 1, 0, 2, 3]) + plain
    block = compress(Codec.SNAPPY, build_batch(records)[HEADER_BYTES:])
    xerial = b"\x82SNAPPY\0" + (1).to_bytes(4) * 2 + len(block).to_bytes(4) + block
    yield bytes([REPAIR, 4, 0, 0, 0]) + build_batch(records, Codec.SNAPPY)[:HEADER_BYTES] + xerial
    yield bytes([REPAIR | LARGE | KEYS_REQUIRED, 2, 1, 1, 1]) + build_batch(records)
    yield bytes([APPEND_TIME, 2, 1, 1, 9]) + build_batch(records) * 2


def run(data):
    flags, arguments, batch = data[:1], data[1:5], bytearray(data[5:])
    if len(batch) < HEADER_BYTES:
        return
    flags, header = flags[0], read_header(batch)
    if flags & COMPRESS and header.codec <= max(Codec):
        batch[HEADER_BYTES:] = compress(Codec(header.codec), bytes(batch[HEADER_BYTES:]))
    if flags & REPAIR:
        header.length = len(batch) - 12
        rewrite_header(header, memoryview(batch))
    view = alone(batch)
    agree(lambda k: k.walk_batches(view, header.base_offset, header.base_offset % 2**62 + 99, header.leader_epoch))
    try:
        records = bytes(records_bytes(header, view, MAX_BYTES))
    except (ValueError, OutputTooLarge):
        pass
    else:
        compare_twins(header, LARGE_RECORD + records if flags & LARGE else records, *arguments)
        with suppress(KafkaError):
            for each in split_batches(view):
                read_records(*each)
    produce(view, flags)


def alone(data):
    """A copy that ends where its allocation does. `bytes` has a spare byte, which would hide a read just past it."""
    view = memoryview(array("B", [0]) * len(data))
    view[:] = data
    return view


def agree(use):
    """Returns what both kernels gave, or None if both refused in the same words."""
    outcomes = []
    for chosen in (kernel, python_kernel):
        try:
            outcomes.append((use(chosen), None))
        except ValueError as error:
            outcomes.append((None, str(error)))
    assert outcomes[0] == outcomes[1]
    return outcomes[0][0]


def compare_twins(header, records, capacity, first, first_tombstone, shift):
    view, base = alone(records), header.base_offset % 2**62

    def compact(chosen):
        keys = chosen.KeyMap(capacity, bytes(16))
        return keys.note(view, base, base + first), keys.sift(view, base, base + first, base + first_tombstone)

    agree(lambda k: k.check_records(view, header.record_count))
    agree(lambda k: k.find_timestamp(view, first, header.max_timestamp))
    agree(lambda k: k.partition_of(records[:shift], 2**31 - 1))
    agree(compact)
    if index := agree(lambda k: k.index_records(view, base, header.base_timestamp, shift)):
        agree(lambda k: k.renumber_records(view, array("q", index[1])))
    agree(lambda k: k.renumber_records(view, array("q", [header.max_timestamp, header.base_timestamp])))
    if parsed := agree(lambda k: k.parse_records(view, base, 0)):
        if all(abs(record[1]) < 2**62 for record in parsed):
            agree(lambda k: k.shift_records(records, shift, header.base_timestamp // 2))
        built = agree(lambda k: k.build_records([record[1:] for record in parsed], 0))
        assert [record[1:] for record in kernel.parse_records(built, 0, 0)] == [record[1:] for record in parsed]
    else:
        agree(lambda k: k.shift_records(records, shift, 0))


def produce(batch, flags):
    """What the broker would store, a consumer must be able to read."""
    settings = replace(SETTINGS, keys_required=bool(flags & KEYS_REQUIRED), log_append_time=bool(flags & APPEND_TIME))
    try:
        check_batch(read_sole_header(batch), batch, settings, NOW_MS, MAX_BYTES)
    except (KafkaError, OutputTooLarge):
        return
    header = read_header(batch)
    records = read_records(header, batch)
    assert [record[0] for record in records] == list(range(header.next_offset))
    assert header.max_timestamp == max(-1, *(record[1] for record in records))
    assert not settings.keys_required or all(record[2] is not None for record in records)
    assert kernel.walk_batches(batch, 0, 2**62, header.leader_epoch) == (len(batch), len(records))
