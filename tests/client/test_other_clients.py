"""Our client beside the ones that users already run."""

import confluent_kafka
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from logbroker.client import assignment
from tests.client.steps import fill, replayed
from tests.support.local import eventually


async def test_keys_land_where_the_java_partitioner_puts_them(bootstrap, lb, name):
    await lb.create_topic(name, partitions=7)
    keys = [f"key-{'é' * (n % 5)}{n}" for n in range(100)]
    theirs = confluent_kafka.Producer({"bootstrap.servers": bootstrap, "partitioner": "murmur2"})
    async with lb.producer() as ours:
        for key in keys:
            await ours.send(name, b"ours", key=key)
            theirs.produce(name, b"theirs", key=key)
    assert await trio.to_thread.run_sync(theirs.flush, 30) == 0
    records = await replayed(lb, name)
    places = {who: {r.key: r.partition for r in records if r.value == who} for who in (b"ours", b"theirs")}
    assert places[b"ours"] == places[b"theirs"]
    assert set(places[b"ours"]) == set(keys)


@pytest.mark.parametrize(("leader", "strategy"), [("ours", "roundrobin"), ("theirs", "range")])
async def test_a_group_is_shared_with_librdkafka_whichever_leads(bootstrap, lb, name, leader, strategy):
    await lb.create_topic(name, partitions=4)
    settings = {"bootstrap.servers": bootstrap, "group.id": name, "partition.assignment.strategy": strategy}
    theirs = confluent_kafka.Consumer(settings | {"auto.offset.reset": "earliest", "heartbeat.interval.ms": 100})
    seen, members = {"ours": [], "theirs": []}, []

    async def run_ours(task_status):
        async with lb.consumer(name, group=name) as consumer:
            members.append(consumer)
            task_status.started()
            async for record in consumer:
                seen["ours"].append(record.value)

    async def run_theirs(task_status):
        theirs.subscribe([name])
        task_status.started()
        while True:
            if message := await trio.to_thread.run_sync(theirs.poll, 0.05):
                seen["theirs"].append(message.value().decode())

    try:
        async with trio.open_nursery() as nursery:
            await nursery.start(run_ours if leader == "ours" else run_theirs)
            await eventually(lambda: members or theirs.assignment())
            await nursery.start(run_theirs if leader == "ours" else run_ours)
            await eventually(lambda: len(members[0].assignment) == len(theirs.assignment()) == 2)
            await fill(lb, name, map(str, range(40)), partitions=4)
            await eventually(lambda: len(seen["ours"] + seen["theirs"]) >= 40)
            nursery.cancel_scope.cancel()
    finally:
        theirs.close()
    assert len(seen["ours"]) == 20
    assert sorted(seen["ours"] + seen["theirs"], key=int) == [str(n) for n in range(40)]


@given(
    st.sampled_from(sorted(assignment.ASSIGNORS)),
    st.dictionaries(st.sampled_from("abcde"), st.sets(st.sampled_from("xyz")), min_size=1),
    st.dictionaries(st.sampled_from("xyz"), st.integers(0, 9)),
)
def test_each_wanted_partition_goes_to_one_member_that_wants_it(assignor, subscriptions, counts):
    shares = assignment.ASSIGNORS[assignor](subscriptions, counts)
    wanted = set().union(*subscriptions.values())
    given_out = sorted(partition for share in shares.values() for partition in share)
    assert given_out == sorted((topic, n) for topic in wanted for n in range(counts.get(topic, 0)))
    for member, share in shares.items():
        assert {partition.topic for partition in share} <= subscriptions[member]
        assert assignment.read_assignment(assignment.write_assignment(share)) == sorted(share)
