"""Many connections, each a consumer that waits for records."""

import resource
import time
from contextlib import ExitStack, closing
from functools import partial

from bench.growth.subject import Figures, Subject, Wire, expect, median_ms, produce_request, seconds
from logbroker.wire.batch import build_batch
from logbroker.wire.messages.cluster import MetadataRequest
from logbroker.wire.messages.fetch import FetchRequest

_FETCH_VERSION = 12
_AWAITED, _OTHER = "awaited", "other"


def measure(broker: Subject, count: int) -> Figures:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for topic in _AWAITED, _OTHER:
        broker.create(topic, 1)
    batch = build_batch([(time.time_ns() // 10**6, None, bytes(200), ())])
    wanted = FetchRequest.Topic(_AWAITED, partitions=[FetchRequest.Partition(partition_max_bytes=2**20)])
    fetch = FetchRequest(max_wait_ms=30_000, min_bytes=1, topics=[wanted])
    parked: dict[Wire, object] = {}

    def connect_all() -> None:
        for _ in range(count):
            wire = stack.enter_context(closing(broker.connect()))
            wire.call(MetadataRequest([]))
            parked[wire] = wire.send(fetch, _FETCH_VERSION)

    def wake_all() -> None:
        broker.produce(produce_request(_AWAITED, [0], batch))
        for wire, sent in parked.items():
            expect(len(wire.receive(sent).responses[0].partitions[0].records), len(batch), "the bytes fetched")

    with ExitStack() as stack:
        yield "Connect all, s", seconds(connect_all)
        elsewhere = partial(broker.produce, produce_request(_OTHER, [0], batch))
        yield "Produce to another topic, ms", median_ms(elsewhere, 500)
        yield from broker.idle()
        yield from broker.memory()
        yield "Deliver one record to all, ms", 1000 * seconds(wake_all)
