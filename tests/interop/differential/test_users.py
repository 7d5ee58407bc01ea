"""Reading and changing users, and SASL where nobody logs in."""

from msgspec.structs import replace

import logbroker
from logbroker.client import users
from logbroker.client.client import cluster_of
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.cluster import ApiVersionsRequest
from logbroker.wire.messages.logins import AlterUserScramCredentialsRequest as Alter
from logbroker.wire.messages.logins import DescribeUserScramCredentialsRequest as Describe
from logbroker.wire.messages.logins import SaslAuthenticateRequest, SaslHandshakeRequest
from logbroker.wire.scram import SHA_256, SHA_512
from tests.interop.differential.harness import Deliberate, every_version
from tests.support.logins import upsertion
from tests.support.waiting import wait_until

UNACCEPTABLE, NOT_FOUND = ErrorCode.UNACCEPTABLE_CREDENTIAL, ErrorCode.RESOURCE_NOT_FOUND


def in_order(reply):
    reply.results.sort(key=lambda each: each.user)
    for each in reply.results:
        getattr(each, "credential_infos", []).sort(key=repr)
    return reply


def codes(both, *changes, differs=()):
    deletions = [each for each in changes if isinstance(each, Alter.Deletion)]
    request = Alter(deletions, [each for each in changes if each not in deletions])
    return [each.error_code for each in both.call(request, narrow=in_order, differs=differs).results]


def await_passwords(both, name, *expected):
    def found(reply):
        return [(each.mechanism, each.iterations) for each in reply.results[0].credential_infos] == list(expected)

    return both.until(Describe([Describe.User(name)]), found, narrow=in_order).results[0]


@every_version(Alter)
def test_a_user_is_added_changed_and_removed(both):
    ann = both.name("ann/é=,")
    assert codes(both, upsertion(ann, "one", SHA_512, 16384)) == [0]
    assert codes(both, upsertion(ann, "one", SHA_256)) == [0]
    await_passwords(both, ann, (1, 4096), (2, 16384))
    assert codes(both, upsertion(ann, "two", SHA_256, 8192)) == [0]
    await_passwords(both, ann, (1, 8192), (2, 16384))
    assert codes(both, Alter.Deletion(ann, 1)) == [0]
    assert codes(both, Alter.Deletion(ann, 1)) == [NOT_FOUND]
    assert codes(both, Alter.Deletion(ann, 2)) == [0]
    assert await_passwords(both, ann).error_code == NOT_FOUND
    assert codes(both) == []


@every_version(Alter)
def test_a_bad_change_is_refused_and_its_neighbour_made(both):
    ann, bob = upsertion(both.name("ann"), "pw"), upsertion(both.name("bob"), "pw")
    for bad in ({"name": ""}, {"iterations": 4095}, {"iterations": 16385}):
        assert codes(both, replace(ann, **bad), bob) == [UNACCEPTABLE, 0]
    for mechanism in (0, 3):
        assert codes(both, replace(ann, mechanism=mechanism)) == [ErrorCode.UNSUPPORTED_SASL_MECHANISM]
        assert codes(both, Alter.Deletion(bob.name, mechanism)) == [ErrorCode.UNSUPPORTED_SASL_MECHANISM]
    assert codes(both, Alter.Deletion(ann.name, 1)) == [NOT_FOUND]
    assert codes(both, Alter.Deletion("", 1)) == [UNACCEPTABLE]
    assert codes(both, ann, ann) == [ErrorCode.DUPLICATE_RESOURCE]
    assert codes(both, bob, Alter.Deletion(bob.name, 1)) == [ErrorCode.DUPLICATE_RESOURCE]


def test_both_passwords_change_at_once(both):
    changes = [upsertion(both.name("ann"), "pw", each) for each in (SHA_256, SHA_512)]
    assert codes(both, *changes, differs=Deliberate("both-at-once", error_code=(ErrorCode.DUPLICATE_RESOURCE, 0))) == [
        0
    ]


async def test_lb_user_changes_them_one_by_one_for_kafka(both, kafka):
    async with logbroker.connect(kafka.bootstrap) as lb:
        await users.add(cluster_of(lb), ann := both.name("ann"), b"pw")
    request = Describe([Describe.User(ann)])
    wait_until(lambda: len(both.kafka.call(request).results[0].credential_infos) == 2, "both passwords")


def test_our_limits(both):
    stricter, ann = Deliberate("user-limits", error_code=(0, UNACCEPTABLE)), upsertion(both.name("ann"), "pw")
    names = [{"name": name} for name in ("*", "ANONYMOUS", both.name("a" * 255), both.name("\n"), both.name(" "))]
    for bad in (*names, {"salt": bytes(257)}, {"salted_password": b"short"}):
        assert codes(both, replace(ann, **bad), differs=stricter) == [UNACCEPTABLE]


@every_version(Describe)
def test_users_are_described(both):
    def own(reply):
        return in_order(replace(reply, results=[each for each in reply.results if both.prefix in each.user]))

    ann, bob, eve = map(both.name, ("ann", "bob", "eve"))
    assert codes(both, upsertion(ann, "pw"), upsertion(bob, "pw", SHA_512)) == [0, 0]
    for everybody in (None, []):
        both.until(Describe(everybody), lambda reply: len(reply.results) == 2, narrow=own)
    reply = both.call(Describe([Describe.User(name) for name in (ann, bob, bob, eve)]), narrow=own)
    assert [each.error_code for each in reply.results] == [0, ErrorCode.DUPLICATE_RESOURCE, NOT_FOUND]


def test_a_broker_without_logins_says_so_and_stays(both):
    for request in (SaslHandshakeRequest(SHA_256.name), SaslAuthenticateRequest(b"n,,n=ann,r=abc")):
        assert both.call(request).error_code == ErrorCode.ILLEGAL_SASL_STATE
    assert [side.call(ApiVersionsRequest(), 0).error_code for side in both.sides] == [0, 0]
