"""DescribeConfigs, AlterConfigs and IncrementalAlterConfigs."""

import pytest

from logbroker.metadata.setting import Source
from logbroker.metadata.settings import BROKER_SETTINGS, TOPIC_SETTINGS
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.configs import AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest
from tests.interop.differential.harness import Deliberate, every_version

TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP = 2, 4, 8, 16, 32
SET, DELETE, APPEND, SUBTRACT = range(4)
Resource = DescribeConfigsRequest.Resource
Amend = IncrementalAlterConfigsRequest

ADDED = Deliberate("durable-by-default", configs=([], lambda mine: mine[0].value == "always"))
DECOMPRESSION = Deliberate("decompression-limit", value=("2147483639", str(128 * 2**20)))
MIN_ISR = Deliberate(
    "min-isr-default",
    config_source=(Source.ALL_BROKERS, Source.DEFAULT),
    synonyms=(lambda theirs: len(theirs) == 2, lambda mine: len(mine) == 1),
)
OWN_SYNONYM = Deliberate("broker-settings", synonyms=([], lambda mine: len(mine) == 1))
CHANGEABLE = Deliberate("broker-settings", read_only=(True, False))
SHOWN_UNSET = Deliberate("broker-settings", configs=([], bool))
BACKLOG_SETTINGS = [name for name in TOPIC_SETTINGS if name.startswith(("lb.backlog.", "lb.closed"))]
TOPIC_DIFFERENCES = {
    **dict.fromkeys(BACKLOG_SETTINGS, Deliberate("backlog-limits", configs=([], bool))),
    "lb.sync": ADDED,
    "flush.ms": (Deliberate("durable-by-default", value=(str(2**63 - 1), "1000")), OWN_SYNONYM),
    "max.decompressed.message.bytes": DECOMPRESSION,
    "min.insync.replicas": MIN_ISR,
    "retention.ms": OWN_SYNONYM,
    "segment.ms": OWN_SYNONYM,
    "segment.jitter.ms": OWN_SYNONYM,
}
BROKER_DIFFERENCES = {
    "lb.sync": ADDED,
    "log.flush.interval.ms": (Deliberate("durable-by-default", value=(None, "1000")), OWN_SYNONYM),
    "max.decompressed.message.bytes": DECOMPRESSION,
    "min.insync.replicas": MIN_ISR,
    "log.retention.ms": (Deliberate("broker-settings", value=(None, "604800000")), OWN_SYNONYM),
    "log.roll.ms": (Deliberate("broker-settings", value=(None, "604800000")), OWN_SYNONYM),
    "log.roll.jitter.ms": (Deliberate("broker-settings", value=(None, "0")), OWN_SYNONYM),
    "auto.create.topics.enable": CHANGEABLE,
    "num.partitions": CHANGEABLE,
    "connections.max.reauth.ms": CHANGEABLE,
    "default.replication.factor": CHANGEABLE,
    "auto.leader.rebalance.enable": CHANGEABLE,
    "lb.memory.budget.bytes": Deliberate("memory-budget", configs=([], bool)),
    "max.connections": Deliberate("connection-limits", value=(str(2**31 - 1), "10000")),
    "max.connections.per.ip": Deliberate("connection-limits", value=(str(2**31 - 1), "8000")),
    "leader.replication.throttled.rate": SHOWN_UNSET,
    "follower.replication.throttled.rate": SHOWN_UNSET,
    "replica.alter.log.dirs.io.max.bytes.per.second": SHOWN_UNSET,
}


def describe(both, kind, name, *keys, synonyms=True, **how):
    return both.call(DescribeConfigsRequest([Resource(kind, name, list(keys) or None)], synonyms), **how).results[0]


def await_value(both, kind, name, key, value, source):
    def in_force(reply):
        return [(config.value, config.config_source) for config in reply.results[0].configs] == [(value, source)]

    both.until(DescribeConfigsRequest([Resource(kind, name, [key])], True), in_force)


def amend(both, kind, name, *changes, validate_only=False, **how):
    resource = Amend.Resource(kind, name, [Amend.Config(*change) for change in changes])
    return both.call(Amend([resource], validate_only), **how).responses[0].error_code


def overwrite(both, kind, name, *settings, validate_only=False, **how):
    resource = AlterConfigsRequest.Resource(kind, name, [AlterConfigsRequest.Config(*pair) for pair in settings])
    return both.call(AlterConfigsRequest([resource], validate_only), **how).responses[0].error_code


@every_version(DescribeConfigsRequest)
def test_a_topic_has_all_of_kafkas_settings(both):
    topic = both.create_topic(settings={"retention.bytes": " +5 ", "cleanup.policy": "compact, delete"})

    def others(reply):
        reply.results[0].configs = [c for c in reply.results[0].configs if c.name not in TOPIC_DIFFERENCES]
        return reply

    for synonyms in (True, False):
        described = describe(both, TOPIC, topic.name, synonyms=synonyms, narrow=others).configs
        assert {config.name for config in described} == TOPIC_SETTINGS.keys() - TOPIC_DIFFERENCES.keys()
    for name, differs in TOPIC_DIFFERENCES.items():
        describe(both, TOPIC, topic.name, name, differs=differs)
    assert describe(both, TOPIC, topic.name, "no.such.setting").configs == []
    assert both.call(DescribeConfigsRequest([Resource(TOPIC, topic.name, [])]), narrow=others).results[0].configs


@every_version(DescribeConfigsRequest)
def test_a_broker_has_some_of_kafkas_settings(both):
    for name in [*BROKER_SETTINGS, "node.id"]:
        assert describe(both, BROKER, "1", name, differs=BROKER_DIFFERENCES.get(name, ())).configs
    assert describe(both, BROKER, "1", "broker.id", synonyms=False).configs[0].value == "1"
    describe(both, BROKER, "1", "log.cleaner.backoff.ms", differs=Deliberate("broker-settings", configs=(bool, [])))
    describe(both, BROKER, "", differs=Deliberate("min-isr-default", configs=(lambda theirs: len(theirs) == 1, [])))


@every_version(DescribeConfigsRequest, since=3)
def test_documentation_is_given_on_request(both):
    def documented(reply):
        for config in reply.results[0].configs:
            config.documentation = bool(config.documentation)
        return reply

    request = DescribeConfigsRequest([Resource(TOPIC, both.create_topic().name, ["segment.ms"])], False, True)
    assert both.call(request, narrow=documented).results[0].configs[0].documentation


@pytest.mark.parametrize("ask", [describe, amend, overwrite])
def test_wrong_resources_are_refused(both, ask):
    def code(kind, name, **how):
        outcome = ask(both, kind, name, **how)
        return getattr(outcome, "error_code", outcome)

    assert code(TOPIC, both.name("missing")) == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    assert code(TOPIC, "a b") == ErrorCode.INVALID_TOPIC_EXCEPTION
    assert code(TOPIC, "")
    for kind, name in [(BROKER, "2"), (BROKER, "x"), (0, "x"), (99, "x"), (BROKER_LOGGER, "2"), (GROUP, "")]:
        assert code(kind, name) == ErrorCode.INVALID_REQUEST


def test_client_metrics_and_loggers_have_no_settings(both):
    refused = Deliberate("fewer-resources", error_code=(0, ErrorCode.INVALID_REQUEST))
    for kind, name in [(CLIENT_METRICS, both.name("metrics")), (BROKER_LOGGER, "1")]:
        amend(both, kind, name, validate_only=True, differs=refused)


NUMBERS = [-(2**17) - 1, -3, -2, -1, 0, 1, 3, 4, 10, 18, 23, 2**20 - 1, 2**20, 2**31 - 1, 2**31, 2**63 - 1, 2**63]
VALUES = [
    *map(str, NUMBERS),
    *["", " ", "x", "+1", " 7 ", "0.5", "1.0", "1e-1", ".5", "1.5", "true", "FALSE", "gzip", "LogAppendTime"],
    *["delete", "Delete", "delete,delete", "delete,", "compact , delete", "*", "0:1", "0:1,1:1"],
]


def test_the_same_values_are_valid(both):
    topic = both.create_topic()
    for name in TOPIC_SETTINGS.keys() - {"lb.sync", *BACKLOG_SETTINGS}:
        codes = {amend(both, TOPIC, topic.name, (name, SET, value), validate_only=True) for value in VALUES}
        assert codes == {0, ErrorCode.INVALID_CONFIG}, name


def test_the_compaction_lags_are_checked_against_each_other(both):
    lags = ("min.compaction.lag.ms", "9"), ("max.compaction.lag.ms", "5")
    assert overwrite(both, TOPIC, both.create_topic().name, *lags) == ErrorCode.INVALID_CONFIG


def test_the_decompression_limit_can_only_be_lowered(both):
    refused = Deliberate("decompression-limit", error_code=(0, ErrorCode.INVALID_CONFIG))
    overwrite(both, TOPIC, both.create_topic().name, ("max.decompressed.message.bytes", str(2**28)), differs=refused)


def test_an_unknown_name_is_always_refused(both):
    refused = Deliberate("unknown-settings", error_code=(0, ErrorCode.INVALID_CONFIG))
    amend(both, TOPIC, both.create_topic().name, ("retention.byte", DELETE, None), differs=refused)
    refused = Deliberate("unknown-settings", error_code=(0, ErrorCode.INVALID_REQUEST))
    amend(both, BROKER, "1", ("log.retention.byte", SET, "1"), validate_only=True, differs=refused)


@every_version(AlterConfigsRequest)
def test_altering_replaces_all_settings(both):
    name = both.create_topic(settings={"retention.bytes": "5"}).name
    assert overwrite(both, TOPIC, name, ("segment.bytes", "2000000")) == 0
    assert overwrite(both, TOPIC, name, ("retention.bytes", "6"), validate_only=True) == 0
    for settings, code in [
        ([("retention.byte", "6")], ErrorCode.INVALID_CONFIG),
        ([("retention.bytes", "6"), ("segment.bytes", "x")], ErrorCode.INVALID_CONFIG),
        ([("retention.bytes", None)], ErrorCode.INVALID_REQUEST),
        ([("retention.bytes", "6")] * 2, ErrorCode.INVALID_REQUEST),
    ]:
        assert overwrite(both, TOPIC, name, *settings) == code
    await_value(both, TOPIC, name, "segment.bytes", "2000000", Source.TOPIC)
    await_value(both, TOPIC, name, "retention.bytes", "-1", Source.DEFAULT)
    twice = both.ours.call(AlterConfigsRequest([AlterConfigsRequest.Resource(TOPIC, name)] * 2))  # Kafka never answers.
    assert [result.error_code for result in twice.responses] == [ErrorCode.INVALID_REQUEST] * 2


@every_version(Amend)
def test_amending_changes_only_what_it_names(both):
    name = both.create_topic(settings={"retention.bytes": "5"}).name
    for operation, given, value, source in [
        (APPEND, "compact", "delete,compact", Source.TOPIC),
        (APPEND, "delete", "delete,compact", Source.TOPIC),
        (SUBTRACT, "delete,other", "compact", Source.TOPIC),
        (SUBTRACT, "compact", "", Source.TOPIC),
        (DELETE, None, "delete", Source.DEFAULT),
        (SET, "compact", "compact", Source.TOPIC),
    ]:
        assert amend(both, TOPIC, name, ("cleanup.policy", operation, given)) == 0
        await_value(both, TOPIC, name, "cleanup.policy", value, source)
    for changes, code in [
        ([("retention.byte", SET, "6")], ErrorCode.INVALID_CONFIG),
        ([("retention.bytes", APPEND, "6")], ErrorCode.INVALID_CONFIG),
        ([("retention.bytes", SET, "6"), ("cleanup.policy", APPEND, "x")], ErrorCode.INVALID_CONFIG),
        ([("retention.bytes", SET, None)], ErrorCode.INVALID_REQUEST),
        ([("retention.bytes", SET, "6")] * 2, ErrorCode.INVALID_REQUEST),
    ]:
        assert amend(both, TOPIC, name, *changes) == code
    refused = Deliberate("no-server-error", error_code=(ErrorCode.UNKNOWN_SERVER_ERROR, ErrorCode.INVALID_REQUEST))
    amend(both, TOPIC, name, ("retention.bytes", 9, "6"), differs=refused)
    await_value(both, TOPIC, name, "retention.bytes", "5", Source.TOPIC)
    twice = both.call(Amend([Amend.Resource(TOPIC, name)] * 2))
    assert [result.error_code for result in twice.responses] == [ErrorCode.INVALID_REQUEST] * 2


def test_a_brokers_settings_are_the_defaults_of_topics(both):
    name, key = both.create_topic().name, "log.cleaner.delete.retention.ms"
    try:
        for broker, value, source in [("", "11", Source.ALL_BROKERS), ("1", "22", Source.BROKER)]:
            assert amend(both, BROKER, broker, (key, SET, value)) == 0
            await_value(both, BROKER, broker, key, value, source)
            await_value(both, TOPIC, name, "delete.retention.ms", value, source)
    finally:
        for broker in ("", "1"):
            amend(both, BROKER, broker, (key, DELETE, None))
    await_value(both, TOPIC, name, "delete.retention.ms", "86400000", Source.DEFAULT)


def test_wrong_broker_settings_are_refused(both):
    def code(key, value, **how):
        return amend(both, BROKER, "1", (key, SET, value), validate_only=True, **how)

    for key, value in [("log.retention.ms", "soon"), ("log.segment.bytes", "5"), ("node.id", "2")]:
        assert code(key, value) == ErrorCode.INVALID_REQUEST
    code("num.partitions", "2", differs=Deliberate("broker-settings", error_code=(ErrorCode.INVALID_REQUEST, 0)))
