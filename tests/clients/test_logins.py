"""The Python Kafka clients log in by each mechanism, and again when their session ends."""

import asyncio
import time
from contextlib import closing

import aiokafka
import confluent_kafka
import kafka
import pytest

from tests.support.certificates import Authority
from tests.support.local import ADMIN_PASSWORD
from tests.support.logins import WITH_AUTH, lifetime_request, raw_as, user_request
from tests.support.process import BrokerProcess

SCRAM = ["SCRAM-SHA-256", "SCRAM-SHA-512"]
PASSWORD = "ﬁ\u00a0pass,=word"  # SASLprep would change it, and no Kafka client applies that.
SESSION_S = 1.5


def by_confluent(bootstrap, mechanism, password, pauses_s, authority=None):
    errors, offsets = [], []
    settings = {"security.protocol": "SASL_SSL" if authority else "SASL_PLAINTEXT", "sasl.mechanism": mechanism}
    settings |= {"sasl.username": "admin", "sasl.password": password, "error_cb": errors.append}
    settings |= {"ssl.ca.location": str(authority.file)} if authority else {}
    producer = confluent_kafka.Producer({"bootstrap.servers": bootstrap, **settings})
    for count, pause_s in enumerate(pauses_s, 1):
        time.sleep(pause_s)
        producer.produce("t", b"x", on_delivery=lambda _, message: offsets.append(message.offset()))
        while len(offsets) < count and not errors:
            producer.poll(0.01)
    producer.purge()
    assert not errors, errors[0].str()
    return offsets


def _settings(bootstrap, mechanism, password, authority):
    return {
        "bootstrap_servers": bootstrap,
        "security_protocol": "SASL_SSL" if authority else "SASL_PLAINTEXT",
        "ssl_context": authority and authority.context(),
        "sasl_mechanism": mechanism,
        "sasl_plain_username": "admin",
        "sasl_plain_password": password,
    }


def by_kafka_python(bootstrap, mechanism, password, pauses_s, authority=None):
    with closing(kafka.KafkaProducer(**_settings(bootstrap, mechanism, password, authority))) as producer:
        return [time.sleep(pause_s) or producer.send("t", b"x").get(30).offset for pause_s in pauses_s]


def by_aiokafka(bootstrap, mechanism, password, pauses_s, authority=None):
    async def produce():
        async with aiokafka.AIOKafkaProducer(**_settings(bootstrap, mechanism, password, authority)) as producer:
            return [await asyncio.sleep(s) or (await producer.send_and_wait("t", b"x")).offset for s in pauses_s]

    return asyncio.run(produce())


CLIENTS = [by_confluent, by_kafka_python, by_aiokafka]


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("logins") / "data", **WITH_AUTH) as process:
        with raw_as(process.bootstrap) as raw:
            raw.call(user_request("admin", PASSWORD))
        yield process


@pytest.mark.parametrize("mechanism", SCRAM)
@pytest.mark.parametrize("produce", CLIENTS)
def test_a_client_logs_in_with_scram(broker, produce, mechanism):
    assert produce(broker.bootstrap, mechanism, PASSWORD, [0])[0] >= 0


@pytest.mark.lengthy
def test_clients_log_in_with_plain_over_tls(tmp_path):
    authority = Authority(tmp_path)
    flags = ["--auth", *authority.flags(authority.issue("broker"))]
    with BrokerProcess(tmp_path / "data", arguments=flags, env=WITH_AUTH["env"]) as broker:
        offsets = [produce(broker.bootstrap, "PLAIN", ADMIN_PASSWORD, [0], authority) for produce in CLIENTS]
        assert offsets == [[0], [1], [2]]
        with pytest.raises(AssertionError, match="wrong user name or password"):
            by_confluent(broker.bootstrap, "PLAIN", "wrong", [0], authority)


@pytest.mark.lengthy
@pytest.mark.parametrize("produce", CLIENTS)
def test_a_client_writes_on_past_the_end_of_its_session(tmp_path, produce):
    with BrokerProcess(tmp_path / "data", **WITH_AUTH) as broker:
        with raw_as(broker.bootstrap) as raw:
            raw.call(lifetime_request(int(SESSION_S * 1000)))
        assert produce(broker.bootstrap, SCRAM[0], ADMIN_PASSWORD, [0, SESSION_S]) == [0, 1]
        # aiokafka cannot log in again, so it is cut off and reconnects.
        assert ("session has expired" in broker.log) == (produce is by_aiokafka)
