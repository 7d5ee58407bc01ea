"""The quick set of seeds, and proof that the simulation replays and can fail. `make soak` runs many more."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.__main__ import failure_of
from tests.simulation.planted import PLANTED
from tests.simulation.scenario import run

_BROKEN_PROMISE = re.compile(r"AssertionError: (lost|two values|commit lost):")
_BROKEN_QUEUE = re.compile(r"AssertionError: (job lost|job returned|two workers|attempt repeated|lock cut short):")


@pytest.mark.parametrize("seed", range(6))
def test_every_promise_holds_under_faults(seed):
    run(seed)


@pytest.mark.lengthy
def test_a_seed_replays_exactly_even_in_another_process():
    journal, digest = run(1)
    assert digest != run(2)[1]
    for hash_seed in ("1", "2"):
        replay = subprocess.run(
            [sys.executable, "-m", "tests.simulation", "1"],
            cwd=Path(__file__).parents[2],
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
        ("replying before the ledger has stored a change", "cut_all_power", 3),
        ("a ledger that does not fence", "depose_unawares", 11),
        ("settling before the dead letter is stored", "kill", 7),
        ("retention that ignores queues", "partition", 5),
        ("a new leader that drops locks", "move", 1),
    ],
)
def test_the_simulation_catches_in_a_queue(mistake, fault, likely_seed):
    with PLANTED[mistake]:
        caught = _first_to_break(_BROKEN_QUEUE, range(likely_seed, likely_seed + 80, 2), fault)
    assert caught is not None
    run(caught, fault)


def _first_to_break(promise, seeds, fault):
    return next((seed for seed in seeds if promise.match(failure_of(seed, fault) or "")), None)
