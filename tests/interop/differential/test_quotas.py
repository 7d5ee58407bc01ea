"""Reading and changing quotas. No quota here names the harness's own client, nor a default that would bind it."""

import pytest

from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.quotas import MATCH_ANY, MATCH_DEFAULT, MATCH_EXACT, EntityPart
from logbroker.wire.messages.quotas import AlterClientQuotasRequest as Alter
from logbroker.wire.messages.quotas import DescribeClientQuotasRequest as Describe
from tests.interop.differential.harness import Deliberate, every_version

RATE = "producer_byte_rate"
INVALID = ErrorCode.INVALID_REQUEST


def entry(names, *ops):
    return Alter.Entry([EntityPart(*part) for part in names.items()], [Alter.Op(*op) for op in ops])


def in_order(reply):
    """Kafka's is that of its hash tables."""
    for each in reply.entries or ():
        each.entity.sort(key=repr)
        getattr(each, "values", []).sort(key=repr)
    if reply.entries:
        reply.entries.sort(key=lambda each: repr(each.entity))
    return reply


def codes(both, *entries, differs=(), validate_only=False):
    reply = both.call(Alter(list(entries), validate_only), narrow=in_order, differs=differs)
    return [each.error_code for each in reply.entries]


def described(both, count, *components, strict=False):
    def own(reply):
        reply.entries = [each for each in reply.entries if both.prefix in repr(each.entity)]
        return in_order(reply)

    request = Describe([Describe.Component(*each) for each in components], strict)
    return both.until(request, lambda reply: len(reply.entries) == count, narrow=own).entries


@every_version(Alter)
def test_a_quota_is_set_changed_and_removed(both):
    user, other = {"user": both.name("ann/é=,")}, {"client-id": both.name("app")}
    keys = [RATE, "consumer_byte_rate", "request_percentage", "controller_mutation_rate"]
    assert codes(both, entry(other, (RATE, 1)), validate_only=True) == [0]
    assert codes(both, entry(user, *zip(keys, (1000, 2000, 12.5, 0.5), strict=True))) == [0]
    assert len(described(both, 1)[0].values) == 4
    assert codes(
        both, entry(user, (RATE, 5), (keys[1], 0, True), ("unheard-of", 0, True)), entry(other, (RATE, 1))
    ) == [0, 0]
    assert [len(each.values) for each in described(both, 2)] == [1, 3]
    assert codes(both, *(entry(names, *((key, 0, True) for key in keys)) for names in (user, other))) == [0, 0]
    assert described(both, 0) == []
    assert codes(both) == []
    assert codes(both, entry(user)) == [0]


@every_version(Alter)
def test_a_bad_quota_is_refused(both):
    user = {"user": both.name("ann")}
    for names in ({}, {"topic": "t"}, {"user": ""}, {"client-id": ""}, {"ip": "127.0.0.9"} | user, {"ip": "127.0.0.9"}):
        assert codes(both, entry(names, (RATE, 1))) == [INVALID]
    for op in (
        (RATE, 0),
        (RATE, -1),
        (RATE, 1.5),
        (RATE, 1e30),
        ("request_percentage", float("inf")),
        ("request_percentage", 0),
        ("connection_creation_rate", 1),
    ):
        assert codes(both, entry(user, op)) == [INVALID]
    assert codes(both, entry(user, ("unheard-of", 1))) == [INVALID]
    assert codes(both, entry(user, (RATE, 1), (RATE, 2)), validate_only=True) == [INVALID]
    assert codes(both, entry(user, (RATE, 1)), entry(user, (RATE, 2)), validate_only=True) == [INVALID]
    for name, rate, code in (("127.0.0.9", 5, 0), (None, 5, 0), ("127.0.0.9", 2**31, INVALID)):
        assert codes(both, entry({"ip": name}, ("connection_creation_rate", rate)), validate_only=True) == [code]


def test_our_keys_and_limits(both):
    ours = Deliberate("quota-keys", error_code=(INVALID, 0))
    for op in (("lb.producer_record_rate", 0.5), ("lb.refuse", 1)):
        assert codes(both, entry({"user": "ann"}, op), validate_only=True, differs=ours) == [0]
    assert codes(both, entry({"user": "ann"}, ("lb.refuse", 2)), validate_only=True) == [INVALID]
    stricter = Deliberate("quota-limits", error_code=(0, INVALID))
    for each in (
        entry({"user": "a" * 256}, (RATE, 1)),
        entry({"ip": "localhost"}, ("connection_creation_rate", 1)),
    ):
        assert codes(both, each, validate_only=True, differs=stricter) == [INVALID]


@every_version(Describe)
def test_quotas_are_found_by_filter(both):
    ann, app = both.name("ann"), both.name("app")
    entities = [
        {"user": ann},
        {"client-id": app},
        {"user": ann, "client-id": app},
        {"user": ann, "client-id": None},
        {"user": None, "client-id": app},
    ]
    assert codes(both, *(entry(names, (RATE, rate)) for rate, names in enumerate(entities, 1))) == [0] * 5
    described(both, 5)
    for components, loose, strict in (
        ([], 5, 0),
        ([("user", MATCH_EXACT, ann)], 3, 1),
        ([("user", MATCH_DEFAULT)], 1, 0),
        ([("client-id", MATCH_ANY)], 4, 1),
        ([("client-id", MATCH_ANY), ("user", MATCH_EXACT, ann)], 2, 2),
        ([("client-id", MATCH_DEFAULT), ("user", MATCH_ANY)], 1, 1),
        ([("ip", MATCH_ANY)], 0, 0),
    ):
        described(both, loose, *components)
        described(both, strict, *components, strict=True)


@pytest.mark.parametrize(
    ("components", "code"),
    [
        ([("", MATCH_ANY)], INVALID),
        ([("topic", MATCH_ANY)], ErrorCode.UNSUPPORTED_VERSION),
        ([("user", MATCH_ANY)] * 2, INVALID),
        ([("user", MATCH_EXACT)], INVALID),
        ([("user", MATCH_DEFAULT, "ann")], INVALID),
        ([("user", MATCH_ANY, "ann")], INVALID),
        ([("user", 3)], INVALID),
        ([("user", MATCH_ANY), ("ip", MATCH_ANY)], INVALID),
    ],
)
def test_a_bad_filter_is_refused(both, components, code):
    assert both.call(Describe([Describe.Component(*each) for each in components])).error_code == code
