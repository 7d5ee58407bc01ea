"""The steps that the client tests share."""

import pytest

from tests.clients.drivers import Record, aio, confluent, kafka_python
from tests.support.outside import PARTITIONS
from tests.support.waiting import wait_until

CLIENTS = {"confluent-kafka": confluent, "kafka-python": kafka_python, "aiokafka": aio}

every_client = pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)


def readings(numbers):
    """Keyed records that compress well, which the client places."""
    return [Record(b"turbine-%d" % n, b"reading %d: %s" % (n, b"steady " * 30)) for n in numbers]


def one_per_partition(value):
    return [Record(None, value, partition=partition) for partition in range(PARTITIONS)]


def take(member, count):
    """Polls until at least `count` records have come."""
    records = []
    wait_until(lambda: records.extend(member.poll()) or len(records) >= count, f"{count} records")
    return records
