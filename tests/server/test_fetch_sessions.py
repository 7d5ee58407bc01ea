"""What a fetch session costs, and that it misses nothing. Its replies are compared with Kafka's in `differential/`."""

import random
from unittest.mock import Mock, patch

import pytest
import trio.testing
from msgspec.structs import replace

from logbroker.replication import fetching
from logbroker.server.fetch_sessions import slot
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.topics import DeleteTopicsRequest
from tests.support.local import batch_of, connect, eventually, fetch_request, values_in


class Session:
    def __init__(self, wire, topic="t"):
        self.wire, self.topic, self.id, self.epoch = wire, topic, 0, 0

    async def send(self, offsets=None, **limits):
        request = fetch_request(self.topic, offsets or {}, **limits)
        self.epoch += 1
        return await self.wire.send(replace(request, session_id=self.id, session_epoch=self.epoch - 1))

    async def receive(self, sent):
        self.reply = await self.wire.receive(sent)
        self.id = self.reply.session_id
        return {each.partition_index: each for topic in self.reply.responses for each in topic.partitions}

    async def fetch(self, offsets=None, **limits):
        return await self.receive(await self.send(offsets, **limits))


async def test_idle_partitions_are_not_looked_at(producer, consumer):
    await producer.create("wide", partitions=50)
    session = Session(consumer, "wide")
    assert len(await session.fetch(dict.fromkeys(range(50), 0))) == 50
    with patch.object(fetching, "_in_range", wraps=fetching._in_range) as look:
        parked = await session.send(max_wait_ms=10**6)
        await producer.produce("wide", batch_of(b"a"), 7)
        assert {index: values_in(each.records) for index, each in (await session.receive(parked)).items()} == {
            7: [b"a"]
        }
    assert {call.args[0].replica.index for call in look.call_args_list} == {7}


@pytest.mark.parametrize("seed", range(5))
async def test_a_reader_with_a_tight_budget_gets_every_record_once(producer, consumer, seed):
    await producer.create("wide", partitions=5)
    rng, session = random.Random(seed), Session(consumer, "wide")
    written, read, moved = [[] for _ in range(5)], [[] for _ in range(5)], dict.fromkeys(range(5), 0)
    for step in range(200):
        waits = step >= 60 or rng.random() < 0.5
        sent = await session.send(moved, max_bytes=rng.choice([1, 200, 10**6]), max_wait_ms=10**6 * waits * bool(step))
        for index in rng.choices(range(5), k=rng.randint(1, 3)) if step < 60 else ():
            written[index].append(b"%d" % step)
            await producer.produce("wide", batch_of(b"%d" % step), index)
        moved = {}
        for index, each in (await session.receive(sent)).items():
            read[index] += values_in(each.records)
            moved[index] = len(read[index])
        if step >= 59 and read == written:
            break
    assert read == written


async def test_a_topic_that_is_made_again_is_followed_by_its_name(producer, consumer):
    session = Session(consumer)
    await session.fetch({0: 0})
    parked = await session.send(max_wait_ms=10**6)
    await producer.call(DeleteTopicsRequest([DeleteTopicsRequest.Topic("t")]))
    assert (await session.receive(parked))[0].error_code
    await producer.create("t")
    await producer.produce("t", batch_of(b"new"))
    assert values_in((await session.fetch())[0].records) == [b"new"]


async def test_without_room_a_fetch_is_served_in_full_until_another_hangs_up(simulated, consumer, replica, monkeypatch):
    monkeypatch.setattr(slot, "MAX_BROKER_PARTITIONS", 3)
    async with connect(simulated) as wire:
        await (first := Session(wire)).fetch({0: 0, 1: 0})
        assert len(await (refused := Session(consumer)).fetch({0: 0, 1: 0})) == 2
        assert (bool(first.id), refused.id, len(replica.watchers)) == (True, 0, 1)
    await eventually(lambda: not replica.watchers)
    await (granted := Session(consumer)).fetch({0: 0, 1: 0})
    assert granted.id


async def test_a_session_that_outgrows_its_limit_ends(consumer, replica, monkeypatch):
    monkeypatch.setattr(slot, "MAX_SESSION_PARTITIONS", 1)
    await (session := Session(consumer)).fetch({0: 0})
    assert await session.fetch({1: 0}) == {}
    assert session.reply.error_code == ErrorCode.FETCH_SESSION_ID_NOT_FOUND
    assert not replica.watchers


async def test_a_new_session_replaces_the_connections_last(consumer, replica):
    for _ in range(3):
        await Session(consumer).fetch({0: 0})
    assert len(replica.watchers) == 1


def test_a_session_is_not_resumed_for_another_user():
    held, session = slot.SessionSlot(slot.SessionRoom(Mock())), Mock(size=0)
    held.offer(session, fetch_request("t", {}), "first", by_id=False)
    request = replace(fetch_request("t", {}), session_id=held.id, session_epoch=1)
    with pytest.raises(KafkaError) as refused:
        held.resume(request, "second", by_id=False)
    assert refused.value.code == ErrorCode.FETCH_SESSION_ID_NOT_FOUND
    assert held.resume(request, "first", by_id=False) is session


@pytest.mark.parametrize("at_once", [True, False])
async def test_a_session_with_too_many_errors_ends(consumer, replica, monkeypatch, at_once):
    monkeypatch.setattr(slot, "MAX_REFUSED_PARTITIONS", 2)
    session = Session(consumer)
    if not at_once:
        await session.fetch({0: 0, 7: 0, 8: 0})
        assert (set(await session.fetch()), bool(session.id)) == ({7, 8}, True)
    assert set(await session.fetch({0: 0, 7: 0, 8: 0, 9: 0})) >= {7, 8, 9}
    assert (session.id, len(replica.watchers)) == (0, 0)


async def test_a_new_isolation_level_holds_for_partitions_that_are_not_named_again(producer, consumer):
    await (session := Session(consumer)).fetch({0: 0})
    await session.fetch()
    request = replace(fetch_request("t", {}, max_wait_ms=10**6), session_id=session.id, session_epoch=session.epoch)
    parked = await consumer.send(replace(request, isolation_level=1))
    await trio.testing.wait_all_tasks_blocked()
    await producer.produce("t", batch_of(b"a"))
    assert (await session.receive(parked))[0].aborted_transactions == []
