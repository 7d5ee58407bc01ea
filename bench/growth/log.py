"""One long partition."""

import time
from collections import deque
from random import Random

from bench.growth.subject import PRODUCE_VERSION, Figures, Subject, expect, median_ms, produce_request, seconds
from logbroker.wire.batch import build_batch, read_header, rewrite_header

_TOPIC = "long"
_RECORDS_PER_MB = 4784
_IN_FLIGHT = 16


def measure(broker: Subject, megabytes: int) -> Figures:
    broker.create(_TOPIC, 1)
    random, first_ms = Random(0), time.time_ns() // 10**6 - megabytes
    batch = memoryview(bytearray(build_batch([(0, None, random.randbytes(199), ()) for _ in range(_RECORDS_PER_MB)])))

    def write() -> None:
        """A batch of 1 MB for each millisecond of timestamps."""
        header, unanswered = read_header(batch), deque[object]()
        for number in range(megabytes):
            header.base_timestamp = header.max_timestamp = first_ms + number
            rewrite_header(header, batch)
            unanswered.append(broker.wire.send(produce_request(_TOPIC, [0], batch), PRODUCE_VERSION))
            while len(unanswered) > (_IN_FLIGHT if number + 1 < megabytes else 0):
                (answer,) = broker.wire.receive(unanswered.popleft()).responses[0].partition_responses
                expect(answer.error_code, 0, "producing")

    def seek() -> None:
        number = random.randrange(megabytes)
        expect(broker.offsets(_TOPIC, [0], first_ms + number), [number * _RECORDS_PER_MB], "the offset found")

    yield "Write, s", seconds(write)
    yield from broker.memory()
    yield from broker.restart(lambda: expect(broker.offsets(_TOPIC, [0]), [megabytes * _RECORDS_PER_MB], "the end"))
    yield "Seek by time, ms", median_ms(seek, 100)
