import pytest

import logbroker
from tests.client.steps import drained, fill, take
from tests.support.kafka import KafkaProcess


async def protocol_spoken(lb, name):
    await fill(lb, name, ["read"])
    async with lb.consumer(name, group=name) as consumer:
        assert await take(consumer, 1) == ["read"]
        return (await lb.describe_group(name)).protocol


async def test_the_consumer_protocol_is_preferred(lb, name):
    assert await protocol_spoken(lb, name) == "consumer"


async def test_a_kafka_without_the_consumer_protocol_gets_the_classic_one(tmp_path, name):
    with KafkaProcess(tmp_path, settings={"group.coordinator.rebalance.protocols": "classic"}) as kafka:
        async with logbroker.connect(kafka.bootstrap) as lb:
            assert await protocol_spoken(lb, name) == "classic"
            with pytest.raises(logbroker.BrokerError) as refusal:
                await drained(lb.consumer, name, group=name, protocol="consumer")
            assert refusal.value.name == "UNSUPPORTED_VERSION"
