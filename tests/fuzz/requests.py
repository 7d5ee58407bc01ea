"""Kafka's requests, from their bytes through the handlers of a simulated broker to their replies."""

from functools import cache

from logbroker.wire.layout import Nested
from logbroker.wire.own import OwnRequest
from tests.fuzz import scripts
from tests.fuzz.stage import Stage, join

_stage = Stage(brokers=1)
run, finish = _stage.play, _stage.finish


@cache
def seeds():
    _stage.start()
    chunks = [chunk for chunk in scripts.first_of_each_kind(_stage.heard) if not scripts.is_own(chunk)]
    for kind in scripts.REQUEST_TYPES.values():
        for version in {kind.api.oldest, kind.api.newest} if kind is not OwnRequest else ():
            chunks.append(
                scripts.frame(scripts.message(Nested(kind, False), version, _stage.ids, kind.__name__), version)
            )
    return [join([chunk]) for chunk in chunks]


def mutate(data, random, mutate_bytes):
    return scripts.mutate(data, random, mutate_bytes, _stage.ids, seeds())
