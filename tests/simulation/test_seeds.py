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


@pytest.mark.parametrize("seed", range(6))
def test_every_promise_holds_under_faults(seed):
    run(seed)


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


@pytest.mark.parametrize(
    ("mistake", "fault"),
    [
        ("acknowledging before the follower's sync", "fail_over_to_rebooted"),
        ("truncating to the high watermark", "fail_over_to_rebooted"),
        ("electing outside the in-sync set", "fall_in_turn"),
        ("trusting a wiped replica", "fall_in_turn"),
    ],
)
def test_the_simulation_catches(mistake, fault):
    """Keeping to one kind of fault only saves time. It takes a range, as any change to the broker shifts the seeds."""
    with PLANTED[mistake]:
        caught = next((seed for seed in range(30) if _BROKEN_PROMISE.match(failure_of(seed, fault) or "")), None)
    assert caught is not None
    run(caught, fault)  # So the mistake is what failed it.
