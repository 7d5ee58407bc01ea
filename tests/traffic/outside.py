"""A story for Kafka's own clients."""

import time
from concurrent.futures import ThreadPoolExecutor

from logbroker import blocking
from logbroker.wire.messages.configs import IncrementalAlterConfigsRequest as Alter
from tests.support.outside import unique
from tests.support.raw import RawConnection
from tests.support.waiting import wait_until

VALUES = [b"%d" % number * 300_000 for number in range(8)]
_BROKERS = 4
_UNTIL_ALL_ARE_SHED_S = 4  # At first only the heaviest is. By then one value is over the bar, even beside all eight.


def shed_and_recover(broker, *producers):
    """Each of `producers` takes a topic and sends it VALUES. Returns what each topic then holds."""

    def set_budget(size):
        change = Alter.Resource(_BROKERS, "", [Alter.Config("lb.memory.budget.bytes", 0, str(size))])
        with RawConnection(broker.bootstrap) as connection:
            assert connection.call(Alter([change])).responses[0].error_code == 0

    def stored(topic):
        with lb.replay(topic) as records:
            return [record.raw_value for record in records]

    topics = [unique("shed") for _ in producers]
    with blocking.connect(broker.bootstrap) as lb, ThreadPoolExecutor(len(producers)) as threads:
        for topic in topics:
            lb.create_topic(topic)
        set_budget(2**20)
        try:
            wait_until(lambda: "this broker is shedding" in broker.log, "the broker to shed")
            time.sleep(_UNTIL_ALL_ARE_SHED_S)
            sending = [threads.submit(send, topic) for send, topic in zip(producers, topics, strict=True)]
            wait_until(lambda: all(f"for {topic}-0" in broker.log for topic in topics), "each to be refused", 60)
            assert not any(map(stored, topics))
        finally:
            set_budget(2**30)
        for each in sending:
            each.result()
        return list(map(stored, topics))
