# Encoding records, and giving encoded ones other offsets. Part of `_kernel.pyx`.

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
        timestamp, key, value, headers = record
        return self.put(timestamp, key, value, headers)

    def add_now(self, bytes key, bytes value):
        cdef timespec now
        clock_gettime(CLOCK_REALTIME, &now)
        return self.put(<int64_t>now.tv_sec * 1000 + now.tv_nsec // 1_000_000, key, value, ())

    cdef int64_t put(self, int64_t timestamp, bytes key, bytes value, tuple headers) except -1:
        cdef int64_t delta, body_size, at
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
