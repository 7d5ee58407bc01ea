"""The index of ACLs against Kafka's rule written plainly, and the ACLs in the store."""

from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple

from logbroker.metadata import acls
from logbroker.server.access.verdicts import Verdicts
from logbroker.wire.acls import Entry, Operation, Pattern, Permission, Resource
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.acls import CreateAclsRequest, DeleteAclsRequest
from tests.access.samples import codes_in
from tests.access.steps import open_world
from tests.support.local import batch_of

NAMES = "a", "ab", "abc", "b", "*"
ENTRIES = st.builds(
    Entry,
    st.just(Resource.TOPIC),
    st.sampled_from(NAMES),
    st.sampled_from([Pattern.LITERAL, Pattern.PREFIXED]),
    st.sampled_from(["User:ann", "User:bob", "User:*"]),
    st.sampled_from(["*", "*", "10.0.0.1", "10.0.0.2"]),
    st.sampled_from([Operation.ALL, Operation.READ, Operation.DESCRIBE, Operation.CREATE]),
    st.sampled_from([Permission.ALLOW, Permission.ALLOW, Permission.DENY]),
)


def plainly(entries, operation, name):
    fitting = [e for e in entries if e.principal != "User:bob" and e.host != "10.0.0.2" and e.covers(name)]
    said = {(e.permission, e.operation) for e in fitting}
    allowing = {operation, Operation.ALL} | ({Operation.READ} if operation == Operation.DESCRIBE else set())
    is_denied = said & {(Permission.DENY, operation), (Permission.DENY, Operation.ALL)}
    return not is_denied and any((Permission.ALLOW, each) in said for each in allowing)


@settings(max_examples=60)
@given(st.sets(ENTRIES, max_size=12), st.sets(ENTRIES, max_size=6))
def test_the_index_gives_the_plain_rules_verdicts_through_additions_and_removals(kept, removed):
    verdicts = Verdicts()
    for entry in sorted(kept | removed):
        verdicts.add(entry)
    for entry in sorted(removed - kept):
        verdicts.remove(entry)
    names = [name + end for name, end in product(NAMES, ("", "z"))]
    for operation in Operation.READ, Operation.DESCRIBE:
        expected = [plainly(kept, operation, name) for name in names]
        assert [verdicts.allows("ann", "10.0.0.1", operation, Resource.TOPIC, name) for name in names] == expected
        assert verdicts.allows_some("ann", "10.0.0.1", operation, Resource.TOPIC) == any(expected)


async def test_acls_outlive_a_restart(tmp_path):
    async with open_world(tmp_path) as world:
        await world.admin.create_topic("t")
        user = await world.user("produce", topic="t")
    async with open_world(tmp_path) as world, world.raw(user) as wire:
        assert (await wire.produce("t", batch_of(b"v"))).error_code == 0
        assert (await wire.fetch("t", 0)).error_code == ErrorCode.TOPIC_AUTHORIZATION_FAILED


async def test_past_the_limit_the_denials_of_a_request_are_stored_and_its_last_grants_refused(world, monkeypatch):
    monkeypatch.setattr(acls, "MAX_ACLS", 220)
    entries = [
        Entry(Resource.TOPIC, f"t{n}", Pattern.LITERAL, "User:ann", "*", Operation.READ, permission)
        for permission in (Permission.ALLOW, Permission.DENY)
        for n in range(150)
    ]
    reply = await world.wire.call(CreateAclsRequest([CreateAclsRequest.Creation(*astuple(each)) for each in entries]))
    assert codes_in(reply) == [ErrorCode.POLICY_VIOLATION] * 100
    stored = {entry for entry, result in zip(entries, reply.results, strict=True) if not result.error_code}
    assert set(world.broker.cluster.acls.values()) == stored >= set(entries[150:])
    reply = await world.wire.call(DeleteAclsRequest([DeleteAclsRequest.Filter(1, None, 1, None, None, 1, 1)]))
    assert (len(reply.filter_results[0].matching_acls), world.broker.cluster.acls) == (200, {})
