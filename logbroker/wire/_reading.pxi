# Reading and checking records and batches. Part of `_kernel.pyx`.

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
