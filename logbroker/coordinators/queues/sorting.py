"""Which of a log's records are jobs for a queue, and of what kind. No I/O."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b

from logbroker.coordinators.queues.chunk import Chunk
from logbroker.coordinators.queues.jobs import Arrival
from logbroker.coordinators.queues.policy import Policy
from logbroker.wire.jobs import CALL, NOT_BEFORE, key_matcher, number_in
from logbroker.wire.schema import StoredRecord


def arrivals_in(chunk: Chunk, first: int, last: int, policy: Policy) -> Iterator[Arrival]:
    starts = [0, *(offset for offset, _ in chunk.arrivals[1:])]
    for start, stop, (_, arrived_ms) in zip(starts, [*starts[1:], last + 1], chunk.arrivals, strict=True):
        if not (offsets := chunk.offsets_between(max(first, start), min(last, stop - 1))):
            continue
        if _are_plain(chunk, offsets, policy):
            yield Arrival(offsets[0], offsets[-1], arrived_ms)
            continue
        for offset, _, key, _, headers in matching(chunk.between(offsets[0], offsets[-1]), policy):
            not_before_ms = number_in(headers, NOT_BEFORE)
            # Somebody's delay or call would be lost in another's job.
            if policy.combine_ms and key is not None and not_before_ms is None and CALL not in dict(headers):
                yield Arrival(offset, offset, arrived_ms, key=blake2b(key, digest_size=16).digest())
            else:
                yield Arrival(offset, offset, arrived_ms, not_before_ms or 0)


def matching(records: list[StoredRecord], policy: Policy) -> list[StoredRecord]:
    if not policy.match:
        return records
    fits = key_matcher(policy.match)
    return [record for record in records if fits(record[2])]


def _are_plain(chunk: Chunk, offsets: Sequence[int], policy: Policy) -> bool:
    if policy.match or policy.combine_ms or offsets[-1] - offsets[0] >= len(offsets):
        return False
    return not chunk.mentions(NOT_BEFORE, offsets[0], offsets[-1])
