"""A queue whose topics change under it."""

import pytest
import trio

from logbroker.wire import queue_calls as calls
from logbroker.wire.batch import build_batch
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.jobs import Verdict
from tests.queues.steps import admin, ask, counts, create, put, worker
from tests.replication.stories import next_leader
from tests.simulation.world import simulated
from tests.support.cluster import ClusterProcess
from tests.support.local import BY_NAME, batch_of, produce_request
from tests.support.raw import RawConnection

alone = simulated(brokers=1, seeds=1)


@pytest.mark.parametrize("restarts", [1, 2])
@pytest.mark.parametrize("brokers", [1, 3])
def test_records_that_take_the_offsets_of_lost_ones_are_jobs(brokers, restarts):
    @simulated(brokers, seeds=1)
    async def story(world):
        async with world.client() as lb:
            await lb.create_topic("q", settings={"lb.sync": "interval", "flush.ms": 600_000})
        await create(world)
        await put(world, b"kept")
        for machine in world.machines.values():
            for inode in machine.files("q").values():
                inode.write_back()
        await put(world, b"done", b"held", b"failed")
        async with worker(world, machine=world.leader_of("q")) as each:
            kept, done, held, failed = await each.take(wait_s=10)
            assert await each.settle([kept, done]) + await each.settle([failed], Verdict.REJECT) == [0] * 3
            for machine in world.machines.values():
                for inode in machine.files("q").values():
                    del inode.cached[len(inode.durable) :]
                machine.cut_power_now()
        await trio.sleep(1)
        for restart in range(restarts):
            for machine in world.machines.values():
                await machine.kill()
            for machine in world.machines.values():
                machine.launch()
            await world.until(lambda: all(m.broker for m in world.machines.values()) and world.leader_of("q"))
            if not restart:
                await put(world, b"w", b"x", b"y", b"z")
        await trio.sleep(10)
        async with worker(world, machine=world.leader_of("q")) as each:
            assert await each.settle([held]) == [ErrorCode.INVALID_RECORD_STATE]
            jobs = await each.take(wait_s=10)
        assert [(job.offset, job.value, job.attempt) for job in jobs] == [
            (offset, value, 1) for offset, value in enumerate([b"w", b"x", b"y", b"z"], 1)
        ]

    story()


@alone
async def test_a_topic_that_is_made_again_inherits_nothing(world):
    await create(world)
    await put(world, b"done", b"held")
    async with world.client() as lb, worker(world) as each:
        done, held = await each.take()
        await each.settle([done])
        await lb.delete_topic("q")
        assert await each.take(wait_s=0.1) == []
        await lb.create_topic("q")
        await put(world, b"x", b"y")
        assert await each.settle([held]) == [ErrorCode.UNKNOWN_TOPIC_ID]
        assert [(job.value, job.attempt) for job in await each.take()] == [(b"x", 1), (b"y", 1)]


@alone
async def test_lanes_can_be_reordered_dropped_and_taken_up_again(world):
    await create(world, lanes=["a", "b"])
    await put(world, b"a1", b"a2", b"a3", topic="a")
    await put(world, b"b1", b"b2", b"b3", topic="b")
    async with worker(world) as each:
        assert await each.values(1) == [b"a1"]
        held = await each.take(1)
        await admin(world, calls.AlterQueue("q", ["b", "a"]))
        assert await each.values(1) == [b"b1"]
        assert await each.settle(held) == [0]
        await admin(world, calls.AlterQueue("q", ["c", "a"]))
        assert await each.values() == [b"a3"]
        assert await counts(world) == (0, 0, 0)
        await admin(world, calls.AlterQueue("q", ["b"]))
        assert await each.values() == [b"b2", b"b3"]


@simulated(seeds=1)
async def test_a_deposed_leader_does_not_confirm_a_revival_that_it_thinks_needless(world):
    await create(world)
    await put(world, b"a")
    old = world.leader_of("q")
    async with worker(world, machine=old) as before, world.wire(old) as stale:
        (job,) = await before.take(wait_s=10)
        world.isolate(old)
        async with worker(world, machine=await next_leader(world, old, "q")) as after:
            await after.take(wait_s=2)
            assert await after.settle([job], Verdict.REJECT) == [0]
        with pytest.raises(KafkaError):
            await ask(stale, calls.ReviveJobs("q", job.topic_id, 0, [(0, bytes(build_batch([(1, None, b"a", ())])))]))


def test_a_single_node_keeps_its_queues_when_it_joins_a_cluster(broker_process, etcd, tmp_path):
    def ask(connection, call):
        return call.result(connection.call(call.request(), 0))

    def take(connection, worker_id):
        (handout,) = ask(connection, calls.TakeJobs("q", worker_id, 10, 20_000)).handouts
        return handout

    with RawConnection(broker_process.bootstrap) as connection:
        ask(connection, calls.CreateQueue("q", settings={calls.RETRY_AFTER_MS: "0"}))
        connection.call(produce_request("q", batch_of(b"done", b"failed", b"held")), BY_NAME)
        topic_id = take(connection, "w").topic_id
        verdicts = [calls.Acknowledgement(0, 0, Verdict.ACCEPT), calls.Acknowledgement(1, 1, Verdict.RELEASE)]
        assert ask(connection, calls.SettleJobs("q", "w", [(topic_id, 0, each) for each in verdicts])) == [0, 0]
        assert broker_process.stop() == 0
    with ClusterProcess(tmp_path, 0, etcd=etcd) as cluster:
        joined = cluster.add(7, data_dir=broker_process.data_dir)
        with RawConnection(joined.bootstrap) as connection:
            assert take(connection, "other").attempts == [(1, 1, 2)]
            accepted = calls.Acknowledgement(2, 2, Verdict.ACCEPT)
            assert ask(connection, calls.SettleJobs("q", "w", [(topic_id, 0, accepted)])) == [0]
