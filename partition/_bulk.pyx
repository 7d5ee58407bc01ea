# cython: language_level=3, boundscheck=False, wraparound=False
"""The compiled half of `bulk.py`, for Linux. Each function gives an errno for each item, or 0."""

from cpython.bytes cimport PyBytes_AS_STRING
from libc.errno cimport EINTR, EINVAL, ENOSYS, EPERM, errno
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free
from posix.unistd cimport fdatasync, pwrite

cdef extern from "<fcntl.h>" nogil:
    enum: SYNC_FILE_RANGE_WRITE
    int sync_file_range(int, int64_t, int64_t, unsigned int)

cdef struct Item:
    int descriptor
    int error
    int64_t position
    int64_t size
    const char* data


cdef Item* new_items(Py_ssize_t count) except NULL:
    cdef Item* items = <Item*>calloc(count + 1, sizeof(Item))
    if items == NULL:
        raise MemoryError
    return items


cdef void begin_writing(Item* item) noexcept nogil:
    # Without a flag to wait, this leaves the file's write errors for the sync to find.
    if sync_file_range(item.descriptor, 0, 0, SYNC_FILE_RANGE_WRITE) and errno not in (EINTR, EINVAL, ENOSYS, EPERM):
        item.error = errno


cdef void sync_one(Item* item) noexcept nogil:
    while not item.error and fdatasync(item.descriptor):
        if errno != EINTR:
            item.error = errno


cdef void write_one(Item* item) noexcept nogil:
    cdef int64_t done = 0, written
    while not item.error and done < item.size:
        written = pwrite(item.descriptor, item.data + done, item.size - done, item.position + done)
        if written >= 0:
            done += written
        elif errno != EINTR:
            item.error = errno


def sync_each(tuple descriptors):
    cdef Py_ssize_t count = len(descriptors), at
    cdef Item* items = new_items(count)
    try:
        for at in range(count):
            items[at].descriptor = descriptors[at]
        with nogil:
            for at in range(count if count > 1 else 0):
                begin_writing(&items[at])
            for at in range(count):
                sync_one(&items[at])
        return [items[at].error for at in range(count)]
    finally:
        free(items)


def write_each(tuple writes):
    cdef Py_ssize_t count = len(writes), at
    cdef Item* items = new_items(count)
    cdef bytes data
    try:
        for at in range(count):
            items[at].descriptor, items[at].position, data = <tuple?>writes[at]
            items[at].size, items[at].data = len(data), PyBytes_AS_STRING(data)
        with nogil:
            for at in range(count):
                if at and items[at].descriptor == items[at - 1].descriptor:
                    items[at].error = items[at - 1].error
                write_one(&items[at])
        return [items[at].error for at in range(count)]
    finally:
        free(items)
