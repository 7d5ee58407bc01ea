"""The quick set of seeds, and proof that the simulation replays and can fail. `make soak` runs many more."""

import os
import re
import subprocess
import sys
from functools import partial
from random import Random
from unittest.mock import patch

import pytest
import trio

from tests.simulation.__main__ import failure_of
from tests.simulation.planted import PLANTED
from tests.simulation.scenario import run
from tests.simulation.transaction_workload import TransactionWorkload
from tests.simulation.world import simulate
from tests.support.peers import ROOT

_BROKEN_PROMISE = re.compile(r"AssertionError: (lost|two values|commit lost):")
_BROKEN_QUEUE = re.compile(r"AssertionError: (job lost|job returned|two workers|attempt repeated|lock cut short):")
_searches_seeds = pytest.mark.timeout(600)  # Time for its whole range, should a change shift the likely seed.


@pytest.mark.parametrize("seed", range(6))
def test_every_promise_holds_under_faults(seed):
    run(seed)


@pytest.mark.lengthy
@pytest.mark.parametrize(("seed", "hash_seeds"), [(1, "12"), (4, "1")])
def test_a_seed_replays_exactly_even_in_another_process(seed, hash_seeds):
    journal, digest = run(seed)
    assert digest != run(2)[1]
    for hash_seed in hash_seeds:
        replay = subprocess.run(
            [sys.executable, "-m", "tests.simulation", str(seed)],
            cwd=ROOT,
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
            check=True,
        )
        assert replay.stdout == "\n".join([*journal, f"passed, with digest {digest}\n"])


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("mistake", "fault", "likely_seed"),
    [
        ("acknowledging before the follower's sync", "fail_over_to_rebooted", 20),
        ("truncating to the high watermark", "fail_over_to_rebooted", 0),
        ("electing outside the in-sync set", "fall_in_turn", 2),
        ("trusting a wiped replica", "fall_in_turn", 2),
    ],
)
@_searches_seeds
def test_the_simulation_catches(mistake, fault, likely_seed):
    """Keeping to one kind of fault only saves time. It takes a range, as any change to the broker shifts the seeds."""
    with PLANTED[mistake]:
        caught = _first_to_break(_BROKEN_PROMISE, range(likely_seed, likely_seed + 80, 2), fault)
    assert caught is not None
    run(caught, fault)  # So the mistake is what failed it.


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("mistake", "fault", "likely_seed"),
    [
        ("replying before the ledger has stored a change", "cut_all_power", 35),
        ("a ledger that does not fence", "depose_unawares", 11),
        ("settling before the dead letter is stored", "kill", 7),
        ("retention that ignores queues", "partition", 5),
        ("a new leader that drops locks", "move", 5),
    ],
)
@_searches_seeds
def test_the_simulation_catches_in_a_queue(mistake, fault, likely_seed):
    with PLANTED[mistake]:
        caught = _first_to_break(_BROKEN_QUEUE, range(likely_seed, likely_seed + 80, 2), fault)
    assert caught is not None
    run(caught, fault)


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("mistake", "problem", "likely_seed"),
    [
        ("a stable offset that ignores transactions", "aborted read", 0),
        ("markers that disagree", "torn transaction", 0),
        ("aborting after the commit's reply", "committed write lost", 0),
        ("offsets left out of a commit", "processed twice", 3),
        ("offsets that outlive an abort", "pending offset stuck", 0),
        ("transactions that never time out", "stable offset stuck", 0),
    ],
)
@_searches_seeds
def test_the_simulation_catches_in_transactions(mistake, problem, likely_seed):
    """These need only the clients' own mishaps, so they run with no other workload."""
    for seed in range(likely_seed, likely_seed + 20):
        with PLANTED[mistake]:
            found = _problems_of_transactions(seed)
        if f"{problem}:" in found:
            assert not _problems_of_transactions(seed)
            return
    pytest.fail("no seed caught it")


def _problems_of_transactions(seed):
    async def story(random, world):
        transactions = TransactionWorkload(random, world, lambda: None, has_table=False)
        await transactions.start(world.nursery)
        await trio.sleep(3)
        async with world.client() as client:
            await transactions.check(client, within_s=15)

    try:
        with (
            patch("logbroker.coordinators.groups.coordinator.PARTITIONS", 1),
            patch("logbroker.coordinators.transactions.service.PARTITIONS", 1),
        ):
            simulate(seed, partial(story, Random(seed)))
    except AssertionError as error:
        return str(error)
    return ""


def _first_to_break(promise, seeds, fault):
    return next((seed for seed in seeds if promise.match(failure_of(seed, fault) or "")), None)
