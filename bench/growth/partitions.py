"""One topic of many partitions."""

import time
from functools import partial

from bench.growth.subject import Figures, Subject, expect, median_ms, produce_request, seconds
from logbroker.wire.batch import build_batch
from logbroker.wire.messages.cluster import MetadataRequest
from logbroker.wire.messages.topics import DeleteTopicsRequest

_TOPIC = "wide"
_SINGLES, _ROUNDS = 200, 2


def measure(broker: Subject, count: int) -> Figures:
    yield "Create, s", seconds(partial(broker.create, _TOPIC, count))
    yield from broker.idle()
    yield from metadata(broker, count)
    batch = build_batch([(time.time_ns() // 10**6, None, bytes(200), ())])
    to_one, to_all = (partial(broker.produce, produce_request(_TOPIC, range(n), batch)) for n in (1, count))
    yield "Produce a record to one, ms", median_ms(to_one, _SINGLES)
    yield "Produce a record to each, ms", median_ms(to_all, _ROUNDS)
    yield from broker.memory()
    ends = [_ROUNDS + _SINGLES] + [_ROUNDS] * (count - 1)
    yield from broker.restart(lambda: expect(broker.offsets(_TOPIC, range(count)), ends, "the end offsets"))
    yield "Delete, s", seconds(lambda: broker.wire.call(DeleteTopicsRequest([DeleteTopicsRequest.Topic(_TOPIC)])))
    expect(list((broker.data_dir / "partitions").iterdir()), [], "the folders left")


def metadata(broker: Subject, partitions: int) -> Figures:
    """The replies that are timed are not decoded, which would take longer than the broker does."""

    def ask() -> None:
        broker.wire.send(MetadataRequest())
        broker.wire.receive_frame()

    yield "Metadata of all, ms", median_ms(ask, 9)
    topics = broker.wire.call(MetadataRequest()).topics
    expect(sum(not each.error_code for topic in topics for each in topic.partitions), partitions, "partitions led")
