# The last offset of each key, and the records that survive. Part of `_kernel.pyx`.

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
