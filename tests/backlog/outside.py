"""What each policy promises, for any outside producer.

A producer is a function that sends some numbers, each as a record to partition `number % 2`, waits for them all, and
gives each one's offset or else the text of its error. It is the same client on each call.
"""

from concurrent.futures import ThreadPoolExecutor

from logbroker import blocking
from tests.support.outside import unique
from tests.support.waiting import wait_until

LIMIT = 100
GROUP = "writers"


def run_story(policy, broker, open_producer):
    """`open_producer` takes the topic's name."""
    topic = unique("limited")
    settings = {"lb.backlog.max.records": LIMIT, "lb.backlog.policy": policy}
    with blocking.connect(broker.bootstrap) as lb, ThreadPoolExecutor(1) as thread:
        lb.create_topic(topic, partitions=2, settings=settings)
        lb.reset_group(GROUP, "earliest", topic=topic)
        with open_producer(topic) as send:
            story = {"reject": _reject, "block": _block, "drop-oldest": _drop_oldest}[policy]
            outcomes = story(lb, topic, lambda numbers: thread.submit(send, numbers), broker)
        _check_log(lb, topic, outcomes)


def _reject(lb, topic, send, _):
    outcomes = {}
    for first in (0, 1000):  # The second round shows that the producer carries on once there is room.
        burst = send(range(first, first + 2 * LIMIT)).result(60)
        assert LIMIT // 2 < len(_accepted(burst)) <= LIMIT
        assert all("olicy" in error for error in burst.values() if isinstance(error, str)), burst
        outcomes |= burst
        lb.reset_group(GROUP, "latest", topic=topic)
    lb.close_topic(topic, "for the night")
    outcomes |= (refused := send(range(2000, 2010)).result(60))
    assert not _accepted(refused)
    lb.open_topic(topic)
    outcomes |= (last := send(range(3000, 3010)).result(60))
    assert len(_accepted(last)) == 10
    return outcomes


def _block(lb, topic, send, broker):
    sending = send(range(4 * LIMIT))
    wait_until(lambda: f"behind in topic '{topic}'" in broker.log, "a hold to run out, so that the client must retry")
    assert not sending.done()
    committed = 0

    def drain():
        nonlocal committed
        assert sum(each.end_offset for each in lb.describe_topic(topic).partitions) - committed <= LIMIT
        committed = sum(change.new for change in lb.reset_group(GROUP, "latest", topic=topic))
        return sending.done()

    wait_until(drain, "the producer to finish", 60)
    assert len(_accepted(sending.result())) == 4 * LIMIT
    return sending.result()


def _drop_oldest(lb, topic, send, _):
    outcomes = send(range(4 * LIMIT)).result(60)
    assert len(_accepted(outcomes)) == 4 * LIMIT
    wait_until(lambda: lb.describe_topic(topic).dropped == 3 * LIMIT, "the drops")
    assert sum(each.end_offset - each.start_offset for each in lb.describe_topic(topic).partitions) == LIMIT
    return outcomes


def _accepted(outcomes):
    return {number: offset for number, offset in sorted(outcomes.items()) if isinstance(offset, int)}


def _check_log(lb, topic, outcomes):
    """The log has what was accepted and not dropped: once, in the order sent, where it was said to be. No more."""
    for each in lb.describe_topic(topic).partitions:
        accepted = [(at, number) for number, at in _accepted(outcomes).items() if number % 2 == each.partition]
        assert [at for at, _ in accepted] == list(range(each.end_offset))
        with lb.replay(topic, partition=each.partition) as records:
            assert [(record.offset, int(record.value)) for record in records] == accepted[each.start_offset :]
