from contextlib import contextmanager

import pytest
from confluent_kafka import Producer

from tests.backlog.outside import run_story


@pytest.mark.parametrize("idempotent", [True, False])
@pytest.mark.parametrize("policy", ["reject", "block", "drop-oldest"])
def test_confluent_kafka_meets_a_backlog_limit(module_broker, policy, idempotent):
    @contextmanager
    def open_producer(topic):
        # Only the broker goes by this time-out, and shortens its holds to fit.
        settings = {"enable.idempotence": idempotent, "batch.num.messages": 10, "request.timeout.ms": 400}
        producer = Producer({"bootstrap.servers": module_broker.bootstrap, **settings})
        producer.list_topics(topic, timeout=30)

        def send(numbers):
            outcomes = {}

            def note(error, message):
                outcomes[int(message.value())] = error.str() if error else message.offset()

            for number in numbers:
                producer.produce(topic, str(number), partition=number % 2, on_delivery=note)
            assert producer.flush(60) == 0
            return outcomes

        yield send

    run_story(policy, module_broker, open_producer)
    assert "Traceback" not in module_broker.log
