"""Our own ways of writing, while a real broker sheds them."""

import time
from functools import partial

import httpx
import pytest

from logbroker import blocking
from tests.support.process import BrokerProcess
from tests.traffic.outside import VALUES, shed_and_recover


@pytest.mark.lengthy
def test_what_is_shed_is_sent_again_and_stored_once_in_order(tmp_path):
    spooled, replies = [], []

    def produce(topic):
        with blocking.connect(broker.bootstrap, timeout=90) as lb, lb.producer(compression="none") as producer:
            for value in VALUES:
                producer.send(topic, value)

    def spool(topic):
        with (
            blocking.connect(broker.bootstrap) as lb,
            lb.producer(compression="none", spool=tmp_path / "out") as producer,
        ):
            spooled.extend(producer.send(topic, value).wait().where for value in VALUES)
            producer.drain(timeout=90)

    def post(topic):
        with httpx.Client(base_url=broker.http, timeout=60, trust_env=False) as web:
            send = partial(
                web.post, f"/v1/topics/{topic}/records", headers={"content-type": "application/octet-stream"}
            )
            for value in VALUES:
                while not (reply := send(content=value)).is_success:
                    replies.append((reply.status_code, reply.json()["error"]))
                    assert len(replies) < 90
                    time.sleep(int(reply.headers["retry-after"]))

    with BrokerProcess(tmp_path / "data", http_port=0) as broker:
        assert shed_and_recover(broker, produce, spool, post) == [VALUES] * 3
    assert spooled[0] == "spool"
    assert set(replies) == {(503, "overload")}
