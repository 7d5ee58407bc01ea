"""Our own calls, clients' and peers', from callers who have logged in or proved a simulated cluster's secret."""

from functools import cache

from logbroker.server.handlers.own import OWN_ROUTES
from tests.fuzz import scripts
from tests.fuzz.stage import Stage, join

_stage = Stage(brokers=2)
run, finish = _stage.play, _stage.finish


@cache
def seeds():
    _stage.start()
    chunks = [chunk for chunk in scripts.first_of_each_kind(_stage.heard) if scripts.is_own(chunk)]
    chunks += [scripts.own_call(route.call_type, _stage.ids) for route in OWN_ROUTES.values()]
    return [join([chunk]) for chunk in chunks]


def mutate(data, random, mutate_bytes):
    return scripts.mutate(data, random, mutate_bytes, _stage.ids, seeds())
