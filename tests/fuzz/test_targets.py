"""The targets of `make fuzz` still run, with no atheris: on their seeds, and on a few changes to those."""

from importlib import import_module
from random import Random
from unittest.mock import patch

import pytest

from logbroker.server import table
from logbroker.server.handlers.own import OWN_ROUTES
from logbroker.wire import python_kernel
from tests.fuzz import batches, calls, requests
from tests.fuzz.__main__ import TARGETS
from tests.fuzz.stage import split


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_takes_its_seeds_and_changes_to_them(name):
    target, random = import_module(f"tests.fuzz.{name}"), Random(0)

    def flip(data):
        at = random.randrange(len(data) + 1)
        return data[:at] + random.randbytes(1) + data[at + 1 :]

    mutate = getattr(target, "mutate", lambda data, *_: flip(data))
    seeds = [bytes(seed) for seed in target.seeds()]
    try:
        for data in [b"", *seeds, *(mutate(seed, random, flip) for seed in random.choices(seeds, k=40))]:
            target.run(data)
    finally:
        getattr(target, "finish", lambda: None)()


def test_every_request_and_every_own_call_has_a_seed():
    chunks = [chunk for target in (requests, calls) for seed in target.seeds() for chunk in split(seed)]
    assert {int.from_bytes(chunk[:2]) for chunk in chunks} >= {route.request_type.api.key for route in table.ROUTES}
    assert [name for name in OWN_ROUTES if not any(name.encode() in chunk for chunk in chunks)] == []


def test_a_fault_in_a_handler_is_a_finding_that_can_be_replayed():
    (seed, *_) = [seed for seed in requests.seeds() if int.from_bytes(seed[2:4]) == 0]
    try:
        requests.run(b"")
        with patch("logbroker.replication.leader.Leader.append", side_effect=ZeroDivisionError):
            with pytest.raises(ZeroDivisionError) as found:
                requests.run(seed)
            with pytest.raises(ZeroDivisionError):
                requests.run(found.value.replay)
    finally:
        requests.finish()


def test_twins_that_differ_are_a_finding():
    with patch.object(python_kernel, "murmur2", return_value=0), pytest.raises(AssertionError):
        batches.run(next(batches.seeds()))
