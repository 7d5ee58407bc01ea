"""Changes are logged with who made them, and denials at a bounded rate."""

import logging

import trio

from logbroker.server.access import audit
from logbroker.wire.messages.groups import DescribeGroupsRequest
from tests.access import samples
from tests.access.entries import entries, state_of
from tests.access.steps import put, read

NOT_BY_ADMINS = {
    "ProduceRequest",
    "InitProducerIdRequest",
    "AddPartitionsToTxnRequest",
    "AddOffsetsToTxnRequest",
    "TxnOffsetCommitRequest",
    "EndTxnRequest",
}
"""They change records, producers and transactions."""


def lines(caplog, level=logging.INFO):
    return [each.getMessage() for each in caplog.records if (each.name, each.levelno) == ("logbroker.audit", level)]


async def test_every_request_that_changes_something_says_who_did(world, names, caplog):
    caplog.set_level(logging.INFO, "logbroker.audit")
    user, logged = await world.user("admin"), set()
    order = [type(each) for each in samples.requests(names)]
    walk = [entry for entry in entries(names) if entry[2] == entry[1].api.newest and entry[0] != "queue.delete"]
    async with world.raw(user) as wire:
        for title, request, version in sorted(
            walk, key=lambda e: order.index(type(e[1])) if type(e[1]) in order else -1
        ):
            before = (await state_of(world.broker))[:2]
            caplog.clear()
            await wire.call(request, version)
            if (await state_of(world.broker))[:2] != before and title.partition(" ")[0] not in NOT_BY_ADMINS:
                assert lines(caplog), title
                assert all(line.startswith(f"user {user!r} at 127.0.0.1 ") for line in lines(caplog))
                logged.add(title.partition(" ")[0])
    assert {"DeleteTopicsRequest", "DeleteRecordsRequest", "OffsetDeleteRequest", "OffsetCommitRequest"} <= logged


async def test_a_reset_is_logged_and_a_members_commit_is_not(world, caplog):
    await put(world.admin, "t", 1, 2)
    caplog.set_level(logging.INFO, "logbroker.audit")
    await read(world.admin.consumer("t", group="g", follow=False))
    assert lines(caplog) == []
    for place in 1, 0:
        await world.admin.reset_group("g", place)
    assert lines(caplog) == [f"user 'admin' at 127.0.0.1 set the offsets of group 'g': {{'t:0': {n}}}" for n in (1, 0)]


async def test_a_clients_text_stays_text(world, caplog):
    forged = "x'\nuser 'admin' at ::1 deleted \x1b[2J\u2028"
    await world.admin.create_topic("t")
    caplog.set_level(logging.INFO, "logbroker.audit")
    await world.admin.close_topic("t", forged.replace("\n", "").replace("\x1b", ""))
    await world.admin.grant(forged, "consume", group=forged)
    await world.admin.set_quota(client_id=forged, producer_byte_rate=1)
    await world.admin.reset_group(forged, "latest", topic="t")
    await world.admin.delete_group(forged)
    async with world.raw(await world.user()) as wire:
        await wire.call(DescribeGroupsRequest([forged]))
    told = [line for line in lines(caplog) + lines(caplog, logging.WARNING) if "deleted" in line]
    assert len(told) == 6
    assert all(line.isprintable() for line in told)


async def test_denials_are_logged_within_a_bound_and_the_rest_are_counted(caplog, autojump_clock):
    denials = audit.Denials()
    for number in range(1000):
        denials.note("ann", "::1", f"read on topic 't{number // 2}'")
    assert len(set(lines(caplog, logging.WARNING))) == len(caplog.records) == audit.MAX_DENIALS_LOGGED
    caplog.clear()
    await trio.sleep(audit.DENIALS_WINDOW_S)
    denials.note("ann", "::1", "read on topic 't0'")
    assert lines(caplog, logging.WARNING) == [
        f"{1000 - audit.MAX_DENIALS_LOGGED} more denials were not logged",
        "denied: user 'ann' at ::1 lacks read on topic 't0'",
    ]
