"""The state, the rate out and the count of losses, as pure rules."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logbroker.coordinators.groups.stored import Committed
from logbroker.coordinators.lag.bookmarks import after_commit, after_trim
from logbroker.coordinators.lag.trail import Motion, extended, motion
from logbroker.coordinators.lag.verdict import Standing, row, state_of


def part(depth=0, age=0, into=0, out=0, unmoved=0, overtaken=False):
    return Standing(depth, age, age, into, Motion(out, unmoved, min(unmoved, 7.5)), 0, overtaken)


MOVING = part(depth=500, age=4, into=100, out=100, unmoved=4)
STORIES = {
    "nothing for a day": ("idle", [part(unmoved=86_400)]),
    "caught up with a stream": ("keeping-up", [part(into=100, out=100)]),
    "just before its next commit": ("keeping-up", [part(depth=500, age=5.9, into=101, out=99, unmoved=5)]),
    "a first record after a long silence": ("keeping-up", [part(depth=1, age=2, into=0.1, unmoved=86_400)]),
    "that record after half a minute": ("falling-behind", [part(depth=1, age=30, unmoved=86_400)]),
    "that record after two minutes": ("stalled", [part(depth=1, age=120, unmoved=86_400)]),
    "259,000 draining": ("draining", [part(depth=259_000, age=21, into=18, out=5000, unmoved=3)]),
    "a week's backlog draining": ("draining", [part(depth=10**9, age=600_000, out=5000, unmoved=3)]),
    "its reader gone for 12 s": ("falling-behind", [part(depth=5000, age=30, out=2500, unmoved=12)]),
    "5,000 unmoved for ten minutes": ("stalled", [part(depth=5000, age=600, unmoved=600)]),
    "a storm": ("falling-behind", [part(depth=90_000, age=7.2, into=12_500, out=5000, unmoved=1)]),
    "an hour behind, and staying there": ("falling-behind", [part(depth=360_000, age=3600, into=100, out=102)]),
    "one stuck among moving ones": ("stalled", [MOVING, part(depth=1, age=90, unmoved=90), MOVING]),
    "one empty among moving ones": ("keeping-up", [MOVING, part(unmoved=86_400)]),
    "dead, behind drop-oldest": ("stalled", [part(depth=100, age=1, into=100, unmoved=600, overtaken=True)]),
    "slow, behind drop-oldest": ("falling-behind", [part(depth=100, age=1, into=100, out=10, overtaken=True)]),
}


@pytest.mark.parametrize("story", STORIES)
def test_the_state(story):
    state, partitions = STORIES[story]
    assert state_of(partitions) == state


def test_a_row_adds_up_its_partitions_and_takes_the_oldest_age():
    first, second = part(depth=200_000, age=21, into=400, out=3000), part(depth=59_000, age=9, into=600, out=3000)
    lag = row("g", "t", "group", 2, {0: second, 1: first})
    assert (lag.depth, lag.age_s, lag.in_per_s, lag.out_per_s, lag.eta_s) == (259_000, 21, 1000, 6000, 51.8)


def test_a_partition_that_nobody_speaks_for_is_not_a_healthy_zero():
    lag = row("g", "t", "group", 1, {0: part(), 1: None})
    assert (lag.state, lag.unavailable, lag.eta_s) == ("stalled", [1], None)


@pytest.mark.parametrize("every_ms", [10, 1000, 2100, 5000, 30_000])
def test_a_steady_reader_has_a_steady_rate_however_often_it_commits(every_ms):
    trail = ()
    for now_ms in range(0, 120_000, 10):
        if now_ms % every_ms == 0:
            trail = extended(trail, every_ms, now_ms)
        if now_ms > 30_000 and now_ms % 700 == 0:
            assert motion(trail, now_ms).per_s == pytest.approx(1000)
    assert motion(trail, 200_000).per_s == 0


@given(st.lists(st.integers(-20_000, 20_000) | st.integers(0, 50), max_size=200))
def test_a_trail_stays_short_and_in_order_whatever_the_clock_does(steps_ms):
    trail, now_ms = (), 0
    for step_ms in steps_ms:
        trail = extended(trail, 1, now_ms := now_ms + step_ms)
        assert len(trail) <= 8
        assert list(trail) == sorted(trail)
        assert min(motion(trail, now_ms)) >= 0


def commits(*offsets_at_s, old=None):
    for offset, at_s in offsets_at_s:
        old = after_commit(old, Committed(offset, at_s * 1000))
    return old


def test_committing_the_same_offset_again_is_no_move():
    assert motion(commits((0, 0), (50, 5), (50, 10), (50, 600)).trail, 605_000)[:2] == (0, 600)


def test_a_rewind_is_a_move_but_no_progress():
    assert motion(commits((0, 0), (50, 5), (10, 8)).trail, 9000)[:2] == (0, 1)


def test_each_lost_record_counts_once_and_never_as_processed():
    trimmed = after_trim(after_trim(commits((10, 0)), 30), 50)
    assert (trimmed.lost, after_trim(trimmed, 50), after_trim(trimmed, 30)) == (40, None, None)
    resumed = commits((60, 5), old=trimmed)
    assert (resumed.lost, motion(resumed.trail, 5000).per_s, after_trim(resumed, 60)) == (40, 1, None)
    assert after_trim(commits((0, 6), old=resumed), 55).lost == 45
