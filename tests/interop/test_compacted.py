"""The Java, Go and Node clients and kcat, on logs with gaps: compacted ones, and those with aborted records."""

from contextlib import ExitStack, suppress

import pytest

import logbroker.blocking
from tests.clients.test_compacted import TOPIC, survivors  # noqa: F401
from tests.interop.test_clients import CLIENTS
from tests.support.kafka import run_tool
from tests.support.outside import unique
from tests.support.waiting import wait_until


@pytest.mark.parametrize(("start", "isolation"), [(0, "read_committed"), (33, "read_uncommitted")])
def test_java_reads_every_codec_from_a_gap(module_broker, survivors, start, isolation):  # noqa: F811
    expected = [offset for offset in survivors if offset >= start]
    flags = (
        f"--topic {TOPIC} --partition 0 --offset {start} --max-messages {len(expected)} --isolation-level {isolation}"
    )
    shown = ["--formatter-property", "print.offset=true", "--formatter-property", "print.value=false"]
    done = run_tool("console-consumer", *flags.split(), *shown, "--bootstrap-server", module_broker.bootstrap)
    assert done.stdout.split() == [f"Offset:{offset}" for offset in expected]


@pytest.fixture(scope="module")
def hollow(module_broker):
    """A topic and its lines. Compaction has left it long gaps, and segments that have no record or end in none."""
    topic, last = unique("hollow"), {}

    def send(*keys):
        for key in keys:
            producer.send(topic, f"{len(sent)}".encode(), key=key)
            last.pop(key, None)
            last[key] = f"{key}\t{len(sent)}"
            sent.append(key)
        producer.flush()

    def stored():
        with client.replay(topic, uncommitted=True) as replay:
            return sum(1 for _ in replay)

    # With retention, segments that are further apart than `segment.ms` are not merged.
    settings = {"cleanup.policy": "compact,delete", "segment.ms": 1, "min.compaction.lag.ms": 3_600_000}
    with logbroker.blocking.connect(module_broker.bootstrap) as client, client.producer(compression="gzip") as producer:
        client.create_topic(topic, partitions=1, settings=settings)
        sent = []
        for number in range(4):
            send(*["churn"] * 20_000)
            send(f"plain-{number}")
            with producer.transaction():
                send(f"committed-{number}", "churn")
            with suppress(ZeroDivisionError), producer.transaction():
                producer.send(topic, b"aborted", key="plain-0")
                producer.flush()
                raise ZeroDivisionError
        send("churn", "end")
        client.configure_topic(topic, {"min.compaction.lag.ms": 0, "max.compaction.lag.ms": 1})
        wait_until(lambda: stored() == len(last), "compaction")
    return topic, list(last.values())


@pytest.mark.parametrize("name", CLIENTS)
def test_each_client_gets_past_what_has_no_records_left(name, module_broker, hollow):
    topic, lines = hollow
    assert CLIENTS[name].consume(module_broker.bootstrap, topic, unique("group"), len(lines)) == lines


@pytest.mark.parametrize("name", ["kafkajs", "kcat"])
def test_a_client_that_reads_committed_by_default_skips_an_abort_within_an_abort(name, module_broker):
    bootstrap, topic = module_broker.bootstrap, unique("nested")
    with logbroker.blocking.connect(bootstrap) as client, ExitStack() as stack:
        client.create_topic(topic, partitions=1)
        outer, inner = (stack.enter_context(client.producer(compression="gzip")) for _ in range(2))
        with suppress(ZeroDivisionError), outer.transaction(), inner.transaction():
            for producer in outer, inner:
                producer.send(topic, b"aborted", key="k")
                producer.flush()
            raise ZeroDivisionError
        outer.send(topic, b"committed", key="k")
    assert CLIENTS[name].consume(bootstrap, topic, unique("group"), 1) == ["k\tcommitted"]
