"""Kafka's tools, and so its Java client, with quotas and overload."""

import re
from functools import partial

import pytest

from logbroker import Quota, blocking
from tests.support.kafka import run_tool
from tests.traffic.outside import VALUES, shed_and_recover


def test_kafka_configs_sets_its_keys_and_shows_ours(bootstrap):
    def configs(arguments):
        return run_tool("configs", *arguments.split(), "--bootstrap-server", bootstrap).stdout

    whom = "--entity-type users --entity-name ann --entity-type clients --entity-default"
    configs(f"{whom} --alter --add-config producer_byte_rate=1024,request_percentage=50")
    with blocking.connect(bootstrap) as lb:
        lb.set_quota(user="ann", client_id="*", producer_record_rate=10, refuse=True)
        assert dict(re.findall(r"([\w.]+)=([\d.]+)", configs(f"{whom} --describe"))) == {
            "producer_byte_rate": "1024.0",
            "request_percentage": "50.0",
            "lb.producer_record_rate": "10.0",
            "lb.refuse": "1.0",
        }
        with pytest.raises(RuntimeError, match="Only quota configs can be added"):
            configs(f"{whom} --alter --add-config lb.producer_record_rate=20")
        configs(f"{whom} --alter --delete-config producer_byte_rate")
        assert lb.list_quotas() == [Quota("ann", "*", None, 10, None, True, {"request_percentage": 50})]


def test_shed_batches_are_sent_again_and_stored_once(broker_process):
    def send_all(idempotent, topic):
        settings = f"enable.idempotence={idempotent}", "retries=1000", "request.timeout.ms=30000"
        flags = [word for setting in settings for word in ("--command-property", setting)]
        where = "--bootstrap-server", broker_process.bootstrap, "--topic", topic
        run_tool("console-producer", *where, *flags, stdin=b"\n".join(VALUES).decode())

    ordered, unordered = shed_and_recover(broker_process, partial(send_all, True), partial(send_all, False))
    assert ordered == sorted(unordered) == VALUES
