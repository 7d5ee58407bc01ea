"""What each assignor promises, for any topics, subscriptions and earlier targets."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logbroker.coordinators.groups.consumer.assignors import ASSIGNORS, Pool, by_range, uniform
from logbroker.coordinators.groups.consumer.ledger import flat

MEMBERS = 5
seeded = settings(max_examples=200)


def finish(work):
    try:
        while True:
            next(work)
    except StopIteration as done:
        return done.value


@st.composite
def groups(draw):
    pools, present = [], [{} for _ in range(MEMBERS)]
    for number in range(draw(st.integers(1, 4))):
        counts = {bytes([number, n]): count for n, count in enumerate(draw(st.lists(st.integers(1, 9), max_size=3)))}
        pools.append(Pool(sorted(draw(st.sets(st.integers(0, MEMBERS - 1), min_size=1))), counts))
        for topic in counts:
            for index, owner in enumerate(draw(st.lists(st.integers(0, MEMBERS - 1), max_size=10))):
                present[owner][topic] = (*present[owner].get(topic, ()), index)
    return pools, present


@pytest.mark.parametrize("assignor", ASSIGNORS.values())
@seeded
@given(groups())
def test_each_partition_goes_to_one_subscriber_and_stays_there(assignor, group):
    pools, present = group
    targets = finish(assignor(pools, present))
    wanted = {(t, i): pool.members for pool in pools for t, n in pool.partition_counts.items() for i in range(n)}
    assert Counter(each for target in targets for each in flat(target)) == Counter(wanted.keys())
    assert all(member in wanted[each] for member, target in enumerate(targets) for each in flat(target))
    assert finish(assignor(pools, targets)) == targets


@seeded
@given(groups())
def test_uniform_leaves_no_partition_that_a_much_emptier_member_could_take(group):
    targets = finish(uniform(*group))
    loads = [len(flat(target)) for target in targets]
    for pool in group[0]:
        holders = [member for member in pool.members if targets[member].keys() & pool.partition_counts]
        assert all(loads[holder] - loads[other] <= 1 for holder in holders for other in pool.members)


@seeded
@given(st.lists(st.integers(1, 30), min_size=1, max_size=3), st.integers(1, 8))
def test_uniform_moves_only_what_a_newcomer_takes_or_a_leaver_had(sizes, members):
    def assign(present):
        return finish(uniform([Pool(range(len(present)), {bytes([n]): size for n, size in enumerate(sizes)})], present))

    before = assign([{}] * members)
    grown = assign([*before, {}])
    assert all(flat(new) <= flat(old) for old, new in zip(before, grown, strict=False))
    assert len(flat(grown[-1])) == sum(sizes) // (members + 1)
    assert all(flat(old) <= flat(new) for old, new in zip(grown[1:], assign(grown[1:]), strict=True))


def test_uniform_gives_a_newcomer_some_of_each_topic():
    everything = {b"a": (0, 1, 2, 3), b"b": (0, 1, 2, 3)}
    assert finish(uniform([Pool([0, 1], {b"a": 4, b"b": 4})], [everything, {}]))[1] == {b"a": (2, 3), b"b": (2, 3)}


def test_range_keeps_equal_topics_side_by_side():
    targets = finish(by_range([Pool([0, 1, 2], {b"a": 4, b"b": 4, b"c": 1})], [{}] * 3))
    assert targets == [{b"a": (0, 1), b"b": (0, 1), b"c": (0,)}, {b"a": (2,), b"b": (2,)}, {b"a": (3,), b"b": (3,)}]
