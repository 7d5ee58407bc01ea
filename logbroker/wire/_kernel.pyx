# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""The compiled kernel. `python_kernel` states each function's contract, and tests hold the two equal."""

cimport cython
from cpython.buffer cimport PyBUF_READ
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_Clear
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.ref cimport PyObject, Py_XDECREF
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy

from crc32c import crc32c

cdef extern from "Python.h":
    PyObject* decode_or_null "PyUnicode_DecodeUTF8"(const char*, Py_ssize_t, const char*)

cdef enum:
    HEADER_BYTES = 61
    CRC_START = 21
    RELEASE_GIL_BYTES = 32768
    MAX_ITEMS = 1_000_000

cdef enum Fault:
    OK
    BROKEN
    WRONG_OFFSET
    HEADER_KEY
    TOO_FEW
    TOO_MANY
    CROWDED

FAULTS = (
    None,
    "a record's fields do not match its length",
    "record offsets do not count up from 0",
    "a header key is not UTF-8",
    "the batch holds fewer records than it says",
    "the batch holds more than the records it counts",
    f"a batch has at most {MAX_ITEMS:,} records and headers together",
)

cdef struct Cursor:
    const uint8_t* at
    const uint8_t* end

cdef struct Span:
    const uint8_t* start
    int64_t size  # -1 is null.

cdef struct Record:
    int64_t timestamp_delta
    int64_t offset_delta
    Span key
    Span value
    int64_t header_count
    Cursor headers

cdef struct Summary:
    int64_t least
    int64_t greatest
    bint null_key


cdef inline Cursor cursor_over(const uint8_t[::1] data) noexcept:
    cdef Cursor cursor
    cursor.at = &data[0]
    cursor.end = cursor.at + data.shape[0]
    return cursor


cdef inline bint read_varint(Cursor* cursor, int bits, int64_t* value) noexcept nogil:
    cdef uint64_t raw = 0, byte
    cdef int shift = 0
    while cursor.at < cursor.end:
        byte = cursor.at[0]
        cursor.at += 1
        if bits - shift < 7 and byte >> (bits - shift):
            return False
        raw |= (byte & 0x7F) << shift
        if byte < 0x80:
            value[0] = <int64_t>(raw >> 1) ^ -<int64_t>(raw & 1)
            return True
        shift += 7
    return False


cdef inline bint read_span(Cursor* cursor, Span* span) noexcept nogil:
    if not read_varint(cursor, 32, &span.size) or span.size < -1 or span.size > cursor.end - cursor.at:
        return False
    span.start = cursor.at
    if span.size > 0:
        cursor.at += span.size
    return True


cdef inline bint read_record(Cursor* cursor, Record* record) noexcept nogil:
    """Reads a record whose every length, those of its headers too, fits exactly."""
    cdef Span body, name, value
    cdef Cursor inside
    if not read_span(cursor, &body) or body.size < 1:
        return False
    inside.at = body.start + 1  # Past the attributes, which are unused.
    inside.end = body.start + body.size
    if not (
        read_varint(&inside, 64, &record.timestamp_delta)
        and read_varint(&inside, 32, &record.offset_delta)
        and read_span(&inside, &record.key)
        and read_span(&inside, &record.value)
        and read_varint(&inside, 32, &record.header_count)
        and record.header_count >= 0
    ):
        return False
    record.headers = inside
    for _ in range(record.header_count):
        if not read_span(&inside, &name) or name.size < 0 or not read_span(&inside, &value):
            return False
    return inside.at == inside.end


cdef bint is_utf8(Span text) noexcept nogil:
    cdef int64_t index
    cdef PyObject* decoded
    for index in range(text.size):
        if text.start[index] >= 0x80:
            with gil:
                decoded = decode_or_null(<const char*>text.start, text.size, NULL)
                if decoded == NULL:
                    PyErr_Clear()
                    return False
                Py_XDECREF(decoded)
                return True
    return True


cdef Fault summarize(Cursor cursor, int64_t count, Summary* summary) noexcept nogil:
    cdef Record record
    cdef Span name, value
    cdef int64_t index, items = 0
    for index in range(count):
        if cursor.at == cursor.end:
            return TOO_FEW
        if not read_record(&cursor, &record):
            return BROKEN
        if record.offset_delta != index:
            return WRONG_OFFSET
        items += 1 + record.header_count
        if items > MAX_ITEMS:
            return CROWDED
        for _ in range(record.header_count):
            read_span(&record.headers, &name)
            read_span(&record.headers, &value)
            if not is_utf8(name):
                return HEADER_KEY
        summary.least = min(summary.least, record.timestamp_delta)
        summary.greatest = max(summary.greatest, record.timestamp_delta)
        summary.null_key |= record.key.size < 0
    return OK if cursor.at == cursor.end else TOO_MANY


def check_records(const uint8_t[::1] data, int64_t count):
    cdef Summary summary = Summary(INT64_MAX, INT64_MIN, False)
    cdef Cursor cursor = cursor_over(data)
    cdef Fault fault
    if data.shape[0] < RELEASE_GIL_BYTES:
        fault = summarize(cursor, count, &summary)
    else:
        with nogil:
            fault = summarize(cursor, count, &summary)
    if fault != OK:
        raise ValueError(FAULTS[<int>fault])
    return summary.least, summary.greatest, summary.null_key


def find_timestamp(const uint8_t[::1] data, int64_t offset_delta, int64_t timestamp_delta):
    cdef Cursor cursor = cursor_over(data)
    cdef Record record
    while cursor.at < cursor.end:
        if not read_record(&cursor, &record):
            raise ValueError(FAULTS[<int>BROKEN])
        if record.offset_delta >= offset_delta and record.timestamp_delta >= timestamp_delta:
            return record.offset_delta, record.timestamp_delta
    return None


cdef inline object to_bytes(Span span):
    return None if span.size < 0 else PyBytes_FromStringAndSize(<const char*>span.start, span.size)


def parse_records(const uint8_t[::1] data, base_offset, base_timestamp):
    cdef Cursor cursor = cursor_over(data)
    cdef Record record
    cdef Span name, value
    cdef list records = []
    while cursor.at < cursor.end:
        if not read_record(&cursor, &record):
            raise ValueError(FAULTS[<int>BROKEN])
        headers = ()
        if record.header_count:
            pairs = []
            for _ in range(record.header_count):
                read_span(&record.headers, &name)
                read_span(&record.headers, &value)
                pairs.append((PyUnicode_DecodeUTF8(<const char*>name.start, name.size, "replace"), to_bytes(value)))
            headers = tuple(pairs)
        records.append((
            base_offset + record.offset_delta,
            base_timestamp + record.timestamp_delta,
            to_bytes(record.key),
            to_bytes(record.value),
            headers,
        ))
    return records


cdef inline int64_t put_varint(uint8_t* out, int64_t at, int64_t value) noexcept:
    """Like the other `put` functions, returns the new position, and only measures when `out` is null."""
    cdef uint64_t raw = (<uint64_t>value << 1) ^ <uint64_t>(value >> 63)
    while raw >= 0x80:
        if out:
            out[at] = <uint8_t>(raw | 0x80)
        raw >>= 7
        at += 1
    if out:
        out[at] = <uint8_t>raw
    return at + 1


cdef inline int64_t put_span(uint8_t* out, int64_t at, const char* start, int64_t size) noexcept:
    at = put_varint(out, at, size)
    if out:
        memcpy(out + at, start, size)
    return at + size


cdef inline int64_t put_bytes(uint8_t* out, int64_t at, bytes value) except -1:
    return put_varint(out, at, -1) if value is None else put_span(out, at, PyBytes_AS_STRING(value), len(value))


cdef inline int64_t put_fields(uint8_t* out, int64_t at, bytes key, bytes value, tuple headers) except -1:
    """It takes only what cannot change and runs no Python code, so what is written is what was measured."""
    cdef tuple header
    cdef const char* text
    cdef Py_ssize_t size
    at = put_varint(out, put_bytes(out, put_bytes(out, at, key), value), len(headers))
    for header in headers:
        name, content = header
        text = PyUnicode_AsUTF8AndSize(name, &size)
        at = put_bytes(out, put_span(out, at, text, size), content)
    return at


@cython.final
cdef class Packer:
    cdef uint8_t* out
    cdef int64_t size, capacity
    cdef readonly int64_t count, base_timestamp, max_timestamp

    def __cinit__(self, int64_t base_timestamp):
        self.base_timestamp, self.max_timestamp = base_timestamp, INT64_MIN

    def __dealloc__(self):
        free(self.out)

    cpdef int64_t add(self, tuple record) except -1:
        cdef int64_t timestamp, delta, body_size, at
        cdef bytes key, value
        cdef tuple headers
        timestamp, key, value, headers = record
        delta = <int64_t>(<uint64_t>timestamp - <uint64_t>self.base_timestamp)
        body_size = put_fields(NULL, put_varint(NULL, put_varint(NULL, 1, delta), self.count), key, value, headers)
        self.make_room(put_varint(NULL, self.size, body_size) + body_size)
        at = put_varint(self.out, self.size, body_size)
        self.out[at] = 0  # The attributes, which are unused.
        at = put_varint(self.out, put_varint(self.out, at + 1, delta), self.count)
        self.size = put_fields(self.out, at, key, value, headers)
        self.max_timestamp = max(self.max_timestamp, timestamp)
        self.count += 1
        return self.count - 1

    cpdef bytes data(self):
        return PyBytes_FromStringAndSize(<const char*>self.out, self.size)

    cdef inline int make_room(self, int64_t size) except -1:
        cdef void* grown
        if size > self.capacity:
            size = max(size, self.capacity + self.capacity // 2)
            grown = realloc(self.out, size)
            if grown == NULL:
                raise MemoryError
            self.out, self.capacity = <uint8_t*>grown, size
        return 0


def build_records(records, int64_t base_timestamp):
    cdef Packer packer = Packer(base_timestamp)
    for record in records:
        packer.add(record)
    return packer.data()


cdef inline uint32_t read_uint32(const uint8_t* at) noexcept nogil:
    return <uint32_t>at[0] << 24 | <uint32_t>at[1] << 16 | <uint32_t>at[2] << 8 | at[3]


def walk_batches(const uint8_t[::1] data, int64_t offset, int64_t stop_offset, int32_t leader_epoch):
    cdef Cursor cursor = cursor_over(data)
    cdef const uint8_t* batch = cursor.at
    cdef int64_t size, last_delta
    while cursor.end - batch >= HEADER_BYTES and 0 <= offset < stop_offset:
        size = 12 + <int64_t><int32_t>read_uint32(batch + 8)
        last_delta = <int32_t>read_uint32(batch + 23)
        if (
            <int64_t>(<uint64_t>read_uint32(batch) << 32 | read_uint32(batch + 4)) != offset
            or not HEADER_BYTES <= size <= cursor.end - batch
            or <int32_t>read_uint32(batch + 12) != leader_epoch
            or batch[16] != 2
            or not 0 <= last_delta < stop_offset - offset
            or crc32c(PyMemoryView_FromMemory(<char*>batch + CRC_START, size - CRC_START, PyBUF_READ))
            != read_uint32(batch + 17)
        ):
            break
        batch += size
        offset += last_delta + 1
    return batch - cursor.at, offset


cdef inline uint64_t little_endian(const uint8_t* at, int64_t size) noexcept nogil:
    cdef uint64_t word = 0
    cdef int64_t index
    for index in range(size):
        word |= <uint64_t>at[index] << (8 * index)
    return word


cpdef uint32_t murmur2(bytes key) except? 0:
    cdef uint32_t m = 0x5BD1E995U, word
    cdef Py_ssize_t size = len(key), whole = size & ~3, at
    cdef const uint8_t* data = key
    cdef uint32_t h = 0x9747B28CU ^ <uint32_t>size
    for at in range(0, whole, 4):
        word = <uint32_t>little_endian(data + at, 4) * m
        h = (h * m) ^ ((word ^ word >> 24) * m)
    if whole < size:
        h = (h ^ <uint32_t>little_endian(data + whole, size - whole)) * m
    h = (h ^ h >> 13) * m
    return h ^ h >> 15


def partition_of(bytes key, int32_t partitions):
    if partitions < 1:
        raise ValueError("a topic has at least one partition")
    return <int32_t>(murmur2(key) & 0x7FFFFFFF) % partitions


cdef struct Digest:
    uint64_t low
    uint64_t high

cdef struct Slot:
    Digest digest
    int64_t next_offset  # 0 in a free slot.

cdef struct Sifted:
    int64_t size
    int64_t count
    int64_t least
    int64_t greatest
    int64_t last_tombstone


cdef inline uint64_t rotate(uint64_t word, int bits) noexcept nogil:
    return word << bits | word >> (64 - bits)


cdef inline void sip_rounds(uint64_t* v, int count) noexcept nogil:
    for _ in range(count):
        v[0] += v[1]
        v[2] += v[3]
        v[1] = rotate(v[1], 13) ^ v[0]
        v[3] = rotate(v[3], 16) ^ v[2]
        v[0] = rotate(v[0], 32) + v[3]
        v[2] += v[1]
        v[1] = rotate(v[1], 17) ^ v[2]
        v[3] = rotate(v[3], 21) ^ v[0]
        v[2] = rotate(v[2], 32)


cdef inline void sip_absorb(uint64_t* v, uint64_t word) noexcept nogil:
    v[3] ^= word
    sip_rounds(v, 2)
    v[0] ^= word


cdef Digest digest_of(Digest secret, Span key) noexcept nogil:
    """SipHash-2-4 with 128 bits of output. Without the secret, nobody can choose keys that collide."""
    cdef uint64_t v[4]
    cdef Digest digest
    cdef int64_t at = 0
    v[0] = secret.low ^ 0x736F6D6570736575ULL
    v[1] = secret.high ^ 0x646F72616E646F6DULL ^ 0xEE
    v[2] = secret.low ^ 0x6C7967656E657261ULL
    v[3] = secret.high ^ 0x7465646279746573ULL
    while at + 8 <= key.size:
        sip_absorb(v, little_endian(key.start + at, 8))
        at += 8
    sip_absorb(v, little_endian(key.start + at, key.size - at) | <uint64_t>key.size << 56)
    v[2] ^= 0xEE
    sip_rounds(v, 4)
    digest.low = v[0] ^ v[1] ^ v[2] ^ v[3]
    v[1] ^= 0xDD
    sip_rounds(v, 4)
    digest.high = v[0] ^ v[1] ^ v[2] ^ v[3]
    return digest


cdef class KeyMap:
    cdef Slot* slots
    cdef uint64_t slot_count
    cdef int64_t room
    cdef Digest secret

    def __cinit__(self, int32_t capacity, bytes secret):
        if capacity < 1 or len(secret) != 16:
            raise ValueError("a key map needs room for a key, and a secret of 16 bytes")
        self.secret = Digest(little_endian(secret, 8), little_endian(<const uint8_t*>secret + 8, 8))
        self.room = capacity
        self.slot_count = self.room + self.room // 3 + 1
        self.slots = <Slot*>calloc(self.slot_count, sizeof(Slot))
        if self.slots == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.slots)

    def digest(self, bytes key):
        """Only here, so that the hash can be tested against its published values."""
        cdef Digest digest = digest_of(self.secret, Span(key, len(key)))
        return int(digest.low).to_bytes(8, "little") + int(digest.high).to_bytes(8, "little")

    cdef inline Slot* find(self, Digest digest) noexcept nogil:
        """The key's slot, or the free one that it would take."""
        cdef Slot* slot = self.slots + digest.low % self.slot_count
        while slot.next_offset and (slot.digest.low != digest.low or slot.digest.high != digest.high):
            slot += 1
            if slot == self.slots + self.slot_count:
                slot = self.slots
        return slot

    cdef Fault note_all(self, Cursor cursor, int64_t base_offset, int64_t first, int64_t* unfit) noexcept nogil:
        cdef Record record
        cdef Digest digest
        cdef Slot* slot
        cdef int64_t offset
        while cursor.at < cursor.end:
            if not read_record(&cursor, &record):
                return BROKEN
            offset = base_offset + record.offset_delta
            if record.key.size < 0 or offset < first:
                continue
            digest = digest_of(self.secret, record.key)
            slot = self.find(digest)
            if not slot.next_offset:
                if not self.room:
                    unfit[0] = offset
                    break
                self.room -= 1
                slot.digest = digest
            slot.next_offset = offset + 1
        return OK

    def note(self, const uint8_t[::1] data, int64_t base_offset, int64_t first_offset):
        cdef Cursor cursor = cursor_over(data)
        cdef int64_t unfit = -1
        cdef Fault fault
        if data.shape[0] < RELEASE_GIL_BYTES:
            fault = self.note_all(cursor, base_offset, first_offset, &unfit)
        else:
            with nogil:
                fault = self.note_all(cursor, base_offset, first_offset, &unfit)
        if fault != OK:
            raise ValueError(FAULTS[<int>fault])
        return None if unfit < 0 else unfit

    cdef Fault sift_all(
        self, Cursor cursor, int64_t base_offset, int64_t first, int64_t first_tombstone, char* out, Sifted* sifted
    ) noexcept nogil:
        cdef Record record
        cdef const uint8_t* start
        cdef int64_t offset
        while cursor.at < cursor.end:
            start = cursor.at
            if not read_record(&cursor, &record):
                return BROKEN
            offset = base_offset + record.offset_delta
            if offset < first:
                continue
            if record.key.size >= 0:
                if self.find(digest_of(self.secret, record.key)).next_offset > offset + 1:
                    continue
                if record.value.size < 0:
                    if offset < first_tombstone:
                        continue
                    sifted.last_tombstone = offset
            memcpy(out + sifted.size, start, cursor.at - start)
            sifted.size += cursor.at - start
            sifted.count += 1
            sifted.least = min(sifted.least, record.timestamp_delta)
            sifted.greatest = max(sifted.greatest, record.timestamp_delta)
        return OK

    def sift(self, const uint8_t[::1] data, int64_t base_offset, int64_t first_offset, int64_t first_tombstone):
        cdef Cursor cursor = cursor_over(data)
        cdef Sifted sifted = Sifted(0, 0, INT64_MAX, INT64_MIN, -1)
        cdef bytes kept = PyBytes_FromStringAndSize(NULL, data.shape[0])
        cdef char* out = PyBytes_AS_STRING(kept)
        cdef Fault fault
        if data.shape[0] < RELEASE_GIL_BYTES:
            fault = self.sift_all(cursor, base_offset, first_offset, first_tombstone, out, &sifted)
        else:
            with nogil:
                fault = self.sift_all(cursor, base_offset, first_offset, first_tombstone, out, &sifted)
        if fault != OK:
            raise ValueError(FAULTS[<int>fault])
        return kept[: sifted.size], sifted.count, sifted.least, sifted.greatest, sifted.last_tombstone


cdef int64_t put_shifted(uint8_t* out, Cursor cursor, int64_t offsets, int64_t timestamps) except -1:
    cdef Span body
    cdef Cursor rest
    cdef int64_t at = 0, timestamp_delta, offset_delta, size
    while cursor.at < cursor.end:
        if not read_span(&cursor, &body) or body.size < 1:
            raise ValueError(FAULTS[<int>BROKEN])
        rest = Cursor(body.start + 1, body.start + body.size)
        if not (read_varint(&rest, 64, &timestamp_delta) and read_varint(&rest, 32, &offset_delta)):
            raise ValueError(FAULTS[<int>BROKEN])
        timestamp_delta = <int64_t>(<uint64_t>timestamp_delta + <uint64_t>timestamps)
        offset_delta += offsets
        size = rest.end - rest.at
        at = put_varint(out, at, put_varint(NULL, put_varint(NULL, 1, timestamp_delta), offset_delta) + size)
        if out:
            out[at] = body.start[0]
        at = put_varint(out, put_varint(out, at + 1, timestamp_delta), offset_delta)
        if out:
            memcpy(out + at, rest.at, size)
        at += size
    return at


def shift_records(bytes data not None, int32_t offsets, int64_t timestamps):
    cdef Cursor cursor = Cursor(data, <const uint8_t*>data + len(data))
    out = PyBytes_FromStringAndSize(NULL, put_shifted(NULL, cursor, offsets, timestamps))
    put_shifted(<uint8_t*>PyBytes_AS_STRING(out), cursor, offsets, timestamps)
    return out


def index_records(const uint8_t[::1] data, int64_t base_offset, int64_t base_timestamp, int64_t position):
    cdef Cursor cursor = cursor_over(data)
    cdef Span body
    cdef Record record
    cdef int64_t count = 0, index
    while cursor.at < cursor.end and read_span(&cursor, &body):
        count += 1
    cdef bytes offsets = PyBytes_FromStringAndSize(NULL, 8 * count)
    cdef bytes timestamps = PyBytes_FromStringAndSize(NULL, 8 * count)
    cdef bytes ends = PyBytes_FromStringAndSize(NULL, 8 * count)
    cursor = cursor_over(data)
    for index in range(count):
        if not read_record(&cursor, &record):
            raise ValueError(FAULTS[<int>BROKEN])
        put_sum(offsets, index, base_offset, record.offset_delta)
        put_sum(timestamps, index, base_timestamp, record.timestamp_delta)
        put_sum(ends, index, position, cursor.at - &data[0])
    if cursor.at < cursor.end:
        raise ValueError(FAULTS[<int>BROKEN])
    return offsets, timestamps, ends


cdef inline void put_sum(bytes column, int64_t index, int64_t base, int64_t delta) noexcept:
    cdef uint64_t total = <uint64_t>base + <uint64_t>delta
    memcpy(PyBytes_AS_STRING(column) + 8 * index, &total, 8)


def renumber_records(const uint8_t[::1] data, const int64_t[::1] timestamps):
    cdef Cursor cursor = cursor_over(data), rest
    cdef Span body
    cdef int64_t index, at = 0, old, delta, size
    # A record's length and its two deltas can grow by 4, 9 and 4 bytes.
    cdef bytearray room = bytearray(data.shape[0] + 17 * timestamps.shape[0])
    cdef uint8_t* out = room
    for index in range(timestamps.shape[0]):
        if not read_span(&cursor, &body) or body.size < 1:
            raise ValueError(FAULTS[<int>BROKEN])
        rest = Cursor(body.start + 1, body.start + body.size)
        if not (read_varint(&rest, 64, &old) and read_varint(&rest, 32, &old)):
            raise ValueError(FAULTS[<int>BROKEN])
        delta, size = <int64_t>(<uint64_t>timestamps[index] - <uint64_t>timestamps[0]), rest.end - rest.at
        at = put_varint(out, at, put_varint(NULL, put_varint(NULL, 1, delta), index) + size)
        out[at] = body.start[0]
        at = put_varint(out, put_varint(out, at + 1, delta), index)
        memcpy(out + at, rest.at, size)
        at += size
    del room[at:]
    return room
