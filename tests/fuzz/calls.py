"""Our own calls, clients' and peers', from callers who have logged in or proved a simulated cluster's secret."""

from functools import cache

from logbroker.replication.peer_calls import Nudge, Replicate
from logbroker.server.access.rules import PEERS
from logbroker.server.handlers.own import OWN_ROUTES
from logbroker.wire.own import OwnRequest
from tests.fuzz import scripts
from tests.fuzz.stage import Stage, join

_stage = Stage(brokers=2)
run, finish = _stage.play, _stage.finish


@cache
def seeds():
    _stage.rehearse()
    requests = [request for request, _ in scripts.last_of_each_kind(_stage.heard, 2) if isinstance(request, OwnRequest)]
    requests += [scripts.own_call(route.call_type, _stage.ids) for route in OWN_ROUTES.values()]
    return [join([scripts.frame(each, 0, _caller(each.name), broker)]) for each in requests for broker in (0, 1)]


def _caller(name):
    if name in (Replicate.name, Nudge.name):
        return "follower"
    return "peer" if OWN_ROUTES[name].rule is PEERS else "admin"


def mutate(data, random, mutate_bytes):
    return scripts.mutate(data, random, mutate_bytes, _stage.ids, seeds())
