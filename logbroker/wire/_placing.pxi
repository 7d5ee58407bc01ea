# A key's partition. Part of `_kernel.pyx`.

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
