"""The connections between brokers."""

import pytest
import trio

from logbroker.metadata.model import LogEnd
from logbroker.replication.peer_calls import Hello, Position, Prove, Replicate, proof
from logbroker.replication.peer_connection import PeerConnection
from logbroker.wire.errors import ErrorCode, KafkaError
from tests.replication.stories import create, store, until_identical
from tests.simulation import network
from tests.simulation.world import simulated


async def call(wire, body):
    return body.result(await wire.call(body.request()))


async def refusal(wire, body):
    with pytest.raises(KafkaError) as caught:
        await call(wire, body)
    return caught.value.code


@simulated(seeds=1)
async def test_only_the_secret_and_a_fresh_proof_of_it_make_a_follower(world):
    await create(world)
    await store(world, b"private")
    secret, hello = world[1].broker.cluster.secret, Hello(world[2].broker.cluster.this_broker, b"n" * 16)
    ask = Replicate([Position(world.topic("t").id, 0, 0, LogEnd(-1, 0), 0)], [])
    async with world.wire(world[1]) as wire, world.wire(world[1]) as other:
        assert await refusal(wire, ask) == ErrorCode.CLUSTER_AUTHORIZATION_FAILED
        wrong_proofs = [
            lambda challenge: proof(b"a guess", b"caller", hello, 1, challenge.nonce),
            lambda challenge: challenge.proof,
            lambda challenge: proof(secret, b"caller", hello, 1, overheard.nonce),
        ]
        overheard = await call(other, hello)
        for wrong in wrong_proofs:
            assert await refusal(wire, Prove(wrong(await call(wire, hello)))) == ErrorCode.CLUSTER_AUTHORIZATION_FAILED
            assert await refusal(wire, ask) == ErrorCode.CLUSTER_AUTHORIZATION_FAILED
        await world[2].kill()
        await call(other, Prove(proof(secret, b"caller", hello, 1, overheard.nonce)))
        assert b"private" in bytes((await other.call(ask.request())).batches[0])


@simulated(seeds=1)
async def test_a_follower_does_not_copy_from_whoever_answers_at_its_leaders_address(world, monkeypatch):
    await create(world)
    with monkeypatch.context() as patch:
        patch.setitem(world.network.listeners, ("broker1", 9092), world.network.listeners["broker3", 9092])
        world.network.break_connections("broker1")
        await world.until(lambda: any("it is not broker 1 of this cluster" in line for line in world.journal))


@simulated()
async def test_a_follower_whose_connection_is_displaced_by_a_late_one_connects_again(world):
    await create(world)
    async with await network.Interface(world.network, "broker3").connect("broker1", 9092) as late:
        await PeerConnection(late, lambda: None).authenticate(world[3].broker.cluster, 1)
    await store(world, b"a")
    await until_identical(world)


@simulated(seeds=1)
async def test_idle_partitions_add_no_connection_and_no_traffic(world, monkeypatch):
    async def bytes_sent_in(seconds):
        sizes, deliver = [], network.Stream.deliver
        with monkeypatch.context() as patch:
            patch.setattr(network.Stream, "deliver", lambda self, item: sizes.append(len(item)) or deliver(self, item))
            await trio.sleep(seconds)
        return sum(sizes)

    await trio.sleep(1)
    connections, traffic = len(world.network.streams), await bytes_sent_in(10)
    await create(world, partitions=200)
    await store(world, b"a")
    await trio.sleep(2)
    assert len(world.network.streams) == connections == 2 * 3 * 2  # Two ends, from each broker to each other.
    assert await bytes_sent_in(10) < 1.1 * traffic
