"""The rules for a new job, which the client, the HTTP routes and `lb queue put` all keep. No I/O and no clock."""

import math

from logbroker.client.queues.directory import topics_of
from logbroker.client.queues.job import TARGET
from logbroker.wire.jobs import CALL, COUNT, NOT_BEFORE, key_matcher
from logbroker.wire.queue_calls import MATCH, QueueSpec
from logbroker.wire.schema import Headers


def choose_lane(spec: QueueSpec, topic: str | None) -> str:
    """None is the highest."""
    lanes = topics_of(spec)
    if topic is not None and topic not in lanes:
        raise ValueError(f"topic {topic!r:.300} is no lane of queue {spec.name!r}, which has {', '.join(lanes)}")
    return topic or lanes[0]


def check_key(spec: QueueSpec, key: bytes | None) -> None:
    """Refuses a record that the queue would pass over."""
    if (pattern := spec.settings[MATCH]) and not key_matcher(pattern)(key):
        given = "no key" if key is None else f"the key {key[:100].decode(errors='replace')!r}"
        raise ValueError(
            f"queue {spec.name!r} takes only keys that match {pattern!r}, so it would skip a job with {given}"
        )


def check_headers(headers: Headers) -> None:
    for name, _ in headers:
        if name in (CALL, COUNT, TARGET):
            raise ValueError(f"the header {name} is the queue's own")


def with_delay(headers: Headers, delay_s: float, now_ms: int) -> Headers:
    return (*headers, (NOT_BEFORE, b"%d" % (now_ms + math.ceil(delay_s * 1000)))) if delay_s else headers
