# ruff: noqa: PT012 - a transaction raises as its whole block ends.
from contextlib import asynccontextmanager, nullcontext, suppress

import pytest
import trio

import logbroker
from logbroker import FencedError, TransactionAbortedError, TransactionInDoubtError
from logbroker.client import background
from logbroker.client.client import cluster_of
from logbroker.client.transactions import custody
from logbroker.wire.messages.consumer_groups import ConsumerGroupHeartbeatRequest
from logbroker.wire.messages.groups import HeartbeatRequest
from logbroker.wire.messages.offsets import OffsetFetchRequest
from logbroker.wire.messages.produce import InitProducerIdRequest, ProduceRequest
from logbroker.wire.messages.transactions import AddPartitionsToTxnRequest, EndTxnRequest
from tests.client.steps import FaultyNetwork, committed, drained, fill, take, until_async, values_of
from tests.support.local import eventually


class Oops(Exception):
    pass


@pytest.fixture(params=["bumping", "older"])
def flow(request):
    return request.param


@pytest.fixture
def network():
    return FaultyNetwork()


@pytest.fixture
def writing(network, bootstrap, name, flow):
    """Opens a producer on the faulty network, under each flow in turn. Its id is the test's name."""

    @asynccontextmanager
    async def open_producer(timeout_s=20, **options):
        async with network.connect(bootstrap, timeout_s) as lb:
            cluster_of(lb).keeps_to_older_flow = flow == "older"
            async with lb.producer(**{"transactional_id": name} | options) as producer:
                yield producer

    return open_producer


async def commit(producer, topic, *values, consumer=None):
    async with producer.transaction(consumer):
        for value in values:
            await producer.send(topic, value)


async def abort(producer, topic, *values, consumer=None):
    with suppress(Oops):
        async with producer.transaction(consumer):
            for value in values:
                await producer.send(topic, value)
            await producer.flush()
            raise Oops


async def expect(lb, topic, values):
    """Kafka answers a commit before it has written the markers."""
    await until_async(lambda: values_of(lb, topic), lambda found: len(found) >= len(values))
    assert await values_of(lb, topic) == values


async def test_only_committed_records_are_read(lb, name, writing, network, flow):
    await lb.create_topic(name, partitions=1)
    async with writing() as producer:
        await commit(producer, name, 1, 2)
        await abort(producer, name, "aborted")
        await commit(producer, name)
        await commit(producer, name, 3)
        await commit(producer, name, 4)
        async with producer.transaction():
            await (await producer.send(name, 5)).wait()
            await expect(lb, name, [1, 2, 3, 4])
            assert await drained(lb.consumer, name, group=name) == [1, 2, 3, 4]
            everything = [1, 2, "aborted", 3, 4, 5]
            assert await values_of(lb, name, uncommitted=True) == everything
            assert await drained(lb.consumer, name, group=f"{name}-all", uncommitted=True) == everything
    assert producer.stored == 5
    await expect(lb, name, [1, 2, 3, 4, 5])
    assert bool(network.count(AddPartitionsToTxnRequest)) == (flow == "older")


async def test_a_consumer_commits_past_trailing_markers_and_aborted_records(lb, name, writing):
    await lb.create_topic(name, partitions=1)
    async with writing() as producer:
        await commit(producer, name, 1)
        await abort(producer, name, 2, 3)
    await until_async(lambda: lb.describe_topic(name), lambda topic: topic.partitions[0].end_offset == 5)
    assert await drained(lb.consumer, name, group=name) == [1]
    assert await committed(lb, name) == [5]


async def test_a_cancellation_aborts_even_with_a_write_in_flight(lb, name, writing, network):
    await lb.create_topic(name, partitions=1)
    async with writing() as producer:
        with trio.CancelScope() as scope:
            async with producer.transaction():
                await (await producer.send(name, "written")).wait()
                network.faults[ProduceRequest] = ["hang"]
                stuck = await producer.send(name, "stuck")
                await eventually(lambda: not network.faults[ProduceRequest])
                scope.cancel()
        assert scope.cancelled_caught
        with pytest.raises(logbroker.DeliveryError, match="aborted"):
            await stuck.wait()
        await commit(producer, name, "next")
    await expect(lb, name, ["next"])


@pytest.mark.parametrize("is_caught", [False, True])
async def test_a_refused_record_makes_the_commit_an_abort(lb, name, writing, is_caught):
    await lb.create_topic(name, partitions=1, settings={"max.message.bytes": 1000})
    async with writing(compression="none") as producer:
        with pytest.raises(TransactionAbortedError, match=name):
            async with producer.transaction():
                await (await producer.send(name, "small")).wait()
                await producer.send(name, bytes(2000))
                with suppress(*[logbroker.DeliveryError] * is_caught):
                    await producer.flush()
        await commit(producer, name, "next")
    await expect(lb, name, ["next"])


@pytest.mark.parametrize("writes_again", [False, True])
async def test_a_newer_producer_fences_the_older(lb, name, writing, writes_again):
    await lb.create_topic(name, partitions=1)
    async with writing() as older:
        with pytest.raises(FencedError):
            async with older.transaction():
                await (await older.send(name, "older")).wait()
                async with writing() as newer:
                    await commit(newer, name, "newer")
                if writes_again:
                    await (await older.send(name, "late")).wait()
        with pytest.raises(FencedError):
            await commit(older, name, "again")
    await expect(lb, name, ["newer"])


async def test_a_transaction_that_timed_out_is_aborted_and_the_producer_goes_on(lb, name, writing):
    await lb.create_topic(name, partitions=1)
    async with writing(transaction_timeout=1) as producer:
        with pytest.raises(TransactionAbortedError):
            async with producer.transaction():
                await (await producer.send(name, "slow")).wait()
                await fill(lb, name, ["plain"])
                await expect(lb, name, ["plain"])
        await commit(producer, name)


async def test_lost_replies_neither_repeat_a_record_nor_fail_the_commit(lb, name, writing, network, flow):
    await lb.create_topic(name, partitions=1)
    async with writing() as producer:
        network.faults = {ProduceRequest: ["lose reply"], EndTxnRequest: ["lose reply"]}
        await commit(producer, name, 1)
        asked = network.count(InitProducerIdRequest)
        await commit(producer, name, 2)
    await expect(lb, name, [1, 2])
    # A copy of the commit could still arrive, so the next transaction must have another epoch.
    assert (network.count(InitProducerIdRequest) > asked) == (flow == "older")


async def test_a_commit_in_doubt_is_asked_for_again_and_never_aborted(lb, name, writing, network, monkeypatch):
    monkeypatch.setattr(background, "GRACE_S", 0.01)
    await fill(lb, name, ["in"])
    await lb.create_topic(out := f"{name}-out", partitions=1)

    async def cancel_the_commit(scope):
        await eventually(lambda: not network.faults[EndTxnRequest])
        scope.cancel()

    async with writing() as producer, lb.consumer(name, group=name) as consumer, trio.open_nursery() as nursery:
        assert await take(consumer, 1) == ["in"]
        network.faults[EndTxnRequest] = ["hang"]
        with pytest.raises(TransactionInDoubtError), trio.CancelScope() as scope:
            nursery.start_soon(cancel_the_commit, scope)
            await commit(producer, out, "doubtful", consumer=consumer)
        await commit(producer, out, "next")
        await fill(lb, name, ["later"])
        assert await take(consumer, 1) == ["later"]
    await expect(lb, out, ["doubtful", "next"])


async def test_without_an_id_a_producer_sends_both_inside_and_outside_transactions(lb, name):
    await lb.create_topic(name, partitions=1)
    async with lb.producer() as producer:
        await producer.send(name, 1)
        await abort(producer, name, "aborted")
        await commit(producer, name, 2)
        await producer.send(name, 3)
    await expect(lb, name, [1, 2, 3])


async def test_misuse_is_refused_with_its_reason(lb, name, tmp_path):
    await lb.create_topic(name, partitions=1)
    async with lb.producer(transactional_id=name) as producer:
        with pytest.raises(RuntimeError, match="only inside"):
            await producer.send(name, 1)
        async with producer.transaction():
            with pytest.raises(RuntimeError, match="neither nest"):
                await commit(producer, name, 1)
            await producer.send(name, "kept")
        async with lb.consumer(assign=[(name, 0)]) as groupless:
            with pytest.raises(ValueError, match="no group"):
                await commit(producer, name, consumer=groupless)
        async with lb.consumer(name, group=name, transactional=True) as consumer:
            with pytest.raises(RuntimeError, match="committed only by"):
                await consumer.commit()
    await expect(lb, name, ["kept"])
    with pytest.raises(ValueError, match="spool or a standby"):
        async with lb.producer(transactional_id=name, spool=tmp_path):
            pass
    with pytest.raises(logbroker.BrokerError, match=r"(?i)time-?out"):
        async with lb.producer(transactional_id=name, transaction_timeout=3600):
            pass


async def test_offsets_move_only_with_a_commit_and_an_abort_rewinds(lb, name, writing, join):
    await fill(lb, name, range(6))
    await lb.create_topic(out := f"{name}-out", partitions=1)
    async with writing() as producer, join(name, transactional=True) as consumer:
        await abort(producer, out, *await take(consumer, 3), consumer=consumer)
        await commit(producer, out, *await take(consumer, 2), consumer=consumer)
        await abort(producer, out, *await take(consumer, 2), consumer=consumer)
        await commit(producer, out, *await take(consumer, 1), consumer=consumer)
        assert await take(consumer, 3) == [3, 4, 5]
    await expect(lb, out, [0, 1, 2])
    assert await drained(join, name) == [3, 4, 5]


async def test_a_partition_is_handed_over_only_after_the_transaction(lb, name, join):
    await fill(lb, name, range(4), partitions=2)
    await lb.create_topic(out := f"{name}-out", partitions=1)
    seen = []

    async def second():
        async with join(name) as consumer:
            await eventually(lambda: consumer.assignment)
            seen.extend(await take(consumer, 1))

    async with lb.producer() as producer, join(name) as first, trio.open_nursery() as nursery:
        async with producer.transaction(first):
            values = await take(first, 4)
            nursery.start_soon(second)
            await eventually(lambda: first._member._leaving)
            await fill(lb, name, [4, 5], partitions=2)
            for value in sorted(values + await take(first, 2)):  # It can still read its fill.
                await producer.send(out, value)
            assert len(first.assignment) == 2
        await eventually(lambda: len(first.assignment) == 1)
        await fill(lb, name, ["new", "new"], partitions=2)
    assert seen == ["new"]
    await expect(lb, out, list(range(6)))


async def test_records_held_through_a_handover_cannot_be_committed(lb, name, join, monkeypatch):
    monkeypatch.setattr(custody, "IDLE_PATIENCE_S", 0.05)
    await fill(lb, name, range(2), partitions=2)
    async with lb.producer() as producer, join(name, transactional=True) as first:
        values = await take(first, 2)
        with trio.move_on_after(0.01):
            await anext(first)
        async with join(name) as second:
            await take(second, 1)
            with pytest.raises(TransactionAbortedError, match="had to give up"):
                await commit(producer, f"{name}-out", *values, consumer=first)
            await commit(producer, f"{name}-out", *await take(first, 1), consumer=first)


async def test_a_member_that_was_expelled_cannot_commit(lb, name, bootstrap, network, protocol, quick_heartbeats):
    await fill(lb, name, [1])
    await lb.create_topic(out := f"{name}-out", partitions=1)
    async with network.connect(bootstrap) as cut_off, lb.producer() as producer:
        async with cut_off.consumer(name, group=name, protocol=protocol) as consumer:
            assert await take(consumer, 1) == [1]
            async with consumer._member._talking:  # As if its session had run out.
                await consumer._member._membership.leave()
                assert await drained(lb.consumer, name, group=name, protocol=protocol) == [1]
            with pytest.raises(TransactionAbortedError):
                await commit(producer, out, "stale", consumer=consumer)
        await commit(producer, out, "next")
    await expect(lb, out, ["next"])


async def test_a_new_owner_waits_for_offsets_in_an_open_transaction(lb, name, bootstrap, writing, network, protocol):
    await fill(lb, name, [1, 2])
    watched = FaultyNetwork()

    async def inherit():
        async with watched.connect(bootstrap) as other:
            assert await drained(other.consumer, name, group=name, protocol=protocol) == [1, 2]

    async with writing() as producer, trio.open_nursery() as nursery:
        async with lb.consumer(assign=[(name, 0)], group=name) as consumer:
            await take(consumer, 1)
            network.faults[EndTxnRequest] = ["hang"]
            nursery.start_soon(stuck_commit, producer, consumer, scope := trio.CancelScope())
            await eventually(lambda: not network.faults[EndTxnRequest])
        nursery.start_soon(inherit)
        beats = HeartbeatRequest if protocol == "classic" else ConsumerGroupHeartbeatRequest
        await eventually(lambda: watched.count(OffsetFetchRequest) > 3 and watched.count(beats) > 3)
        async with lb.producer(transactional_id=name):
            scope.cancel()


async def stuck_commit(producer, consumer, scope):
    with scope, suppress(TransactionInDoubtError), pytest.MonkeyPatch.context() as patch:
        patch.setattr(background, "GRACE_S", 0.01)
        await commit(producer, "unused", consumer=consumer)


def test_the_blocking_client_has_transactions_too(bootstrap, name):
    out = f"{name}-out"
    with logbroker.blocking.connect(bootstrap) as lb, lb.producer(compression="none") as producer:
        lb.create_topic(name, partitions=1)
        lb.create_topic(out, partitions=1, settings={"max.message.bytes": 1000})
        for value in range(3):
            producer.send(name, value)
        producer.flush()
        faults = [None, Oops, None, TransactionAbortedError]
        with lb.consumer(name, group=name, follow=False) as consumer:
            for record in consumer:
                fault = faults.pop(0) if faults else None
                with pytest.raises(fault) if fault else nullcontext(), producer.transaction(consumer):
                    producer.send(out, bytes(2000) if fault is TransactionAbortedError else record.value).wait()
                    if fault is Oops:
                        raise Oops
        with lb.replay(out, follow=True) as records:
            assert [next(records).value for _ in range(3)] == [0, 1, 2]
