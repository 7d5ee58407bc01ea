import pytest

from logbroker import BrokerError
from logbroker.metadata.placement import Load
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.groups import FindCoordinatorRequest
from logbroker.wire.topic_names import GROUPS_TOPIC
from tests.admin.steps import BROKER, TOPIC, ask, configure, in_step, layout, lose, reassign, shown
from tests.replication.stories import create, store
from tests.simulation.world import simulated
from tests.support.local import create_request


@simulated(brokers=0, seeds=1)
async def test_small_topics_spread_over_brokers_and_racks(world):
    for rack in "aabbcc":
        await world.add_broker(rack)
    await in_step(world)
    async with world.client() as lb:
        for number in range(6):
            await lb.create_topic(f"t{number}")
    placed = [world.state(f"t{number}").replicas for number in range(6)]
    assert all(sorted(world[node].rack for node in nodes) == ["a", "b", "c"] for nodes in placed)
    assert (Load(placed).leaders, Load(placed).replicas) == tuple(dict.fromkeys(range(1, 7), n) for n in (1, 3))


@simulated(seeds=1)
async def test_a_topic_made_during_a_restart_is_not_left_thin(world):
    await lose(world, 2)
    async with world.client() as lb:
        await lb.create_topic("t", partitions=3)
    for index in range(3):
        state = world.state("t", index)
        assert (sorted(state.replicas), sorted(state.in_sync), state.leader in (1, 3)) == ([1, 2, 3], [1, 3], True)
    await store(world, b"v")
    await world[2].start()
    await world.until(world.is_healthy)


@simulated(seeds=1)
async def test_the_defaults_shown_are_those_in_force(world):
    request = create_request("t", 1)
    request.topics[0].replication_factor = -1
    (created,) = (await ask(world, request)).topics
    assert [config.value for config in created.configs if config.name == "min.insync.replicas"] == ["2"]
    assert await shown(world, "min.insync.replicas", TOPIC, "t") == "2"
    assert await shown(world, "default.replication.factor") == "3"
    async with world.client() as lb:
        assert await configure(world, "default.replication.factor", "1") == 0
        await lb.create_topic("thin")
        assert len(world.state("thin").replicas) == 1
        assert await shown(world, "min.insync.replicas", TOPIC, "thin") == "1"
        assert await configure(world, "min.insync.replicas", "3", BROKER) == 0
        assert await shown(world, "min.insync.replicas", TOPIC, "t") == "3"
        assert await configure(world, "default.replication.factor", "4") == 0
        with pytest.raises(BrokerError, match=r"number of brokers \(3\), not 4"):
            await lb.create_topic("thick")


@simulated(seeds=1)
async def test_a_topic_that_grows_during_a_move_keeps_its_replica_count(world):
    await create(world, replicas=(1, 2))
    await lose(world, 3)
    assert await reassign(world, [1, 3]) == 0
    async with world.client() as lb:
        await lb.grow_topic("t", 2)
    assert layout(world, "t") == [(1, 3, 2), (2, 1)]


@simulated(brokers=1, seeds=1)
async def test_internal_topics_grow_and_shrink_with_the_cluster(world):
    def sizes():
        return world.is_healthy() and {len(nodes) for nodes in layout(world, GROUPS_TOPIC)}

    await ask(world, FindCoordinatorRequest(coordinator_keys=["g"]))
    await world.until(lambda: world.topic(GROUPS_TOPIC))
    for size in (2, 3):
        await world.add_broker()
        await world.until(lambda: sizes() == {size})  # noqa: B023
    async with world.client() as lb:
        await lb.drain_broker(1)
    await world.until(lambda: sizes() == {2})
    assert {node for nodes in layout(world, GROUPS_TOPIC) for node in nodes} == {2, 3}
    assert await configure(world, "leader.replication.throttled.replicas", "0:1", TOPIC, GROUPS_TOPIC) == 0
    assert await configure(world, "retention.ms", "1", TOPIC, GROUPS_TOPIC) == ErrorCode.INVALID_TOPIC_EXCEPTION
