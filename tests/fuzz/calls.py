"""Our own calls, clients' and peers', on a connection that has proved the secret of a simulated cluster."""

from functools import cache

from logbroker.replication.peer_connection import PeerConnection
from logbroker.server.handlers.own import OWN_ROUTES
from tests.fuzz import scripts
from tests.fuzz.stage import Stage, join


async def _as_broker_2(world, stream, chunks):
    follows = any(b"peer.replicate" in chunk or b"peer.nudge" in chunk for chunk in chunks)
    if any(b"peer." in chunk for chunk in chunks):
        await PeerConnection(stream, lambda: None).authenticate(world[2].broker.cluster, 1, follows)


_stage = Stage(brokers=2, greet=_as_broker_2)
run, finish = _stage.play, _stage.finish


@cache
def seeds():
    _stage.start()
    chunks = [chunk for chunk in scripts.first_of_each_kind(_stage.heard) if scripts.is_own(chunk)]
    chunks += [scripts.own_call(route.call_type, _stage.ids) for route in OWN_ROUTES.values()]
    return [join([chunk]) for chunk in chunks]


def mutate(data, random, mutate_bytes):
    return scripts.mutate(data, random, mutate_bytes, _stage.ids, seeds())
