from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from logbroker.metadata.balancing import balance
from logbroker.metadata.placement import Load, Placer

ANY_RACKS = st.lists(st.sampled_from(["a", "b", "c", None]), min_size=1, max_size=7).map(
    lambda names: {node: name or node for node, name in enumerate(names, 1)}
)
NO_RACKS = st.integers(1, 7).map(lambda count: {node: node for node in range(1, count + 1)})
EQUAL_RACKS = st.builds(lambda n, size: {i: f"r{i % n}" for i in range(n * size)}, st.integers(1, 4), st.integers(1, 3))
TOPIC_SIZES = st.lists(st.integers(1, 20), min_size=1, max_size=8) | st.integers(1, 60).map(lambda n: [1] * n)


def place(racks, sizes, copies, running=None):
    load = Load()
    placers = [(Placer(racks, running or list(racks), load, Load()), size) for size in sizes]
    return [[placer.new_partition(copies) for _ in range(size)] for placer, size in placers]


def spread(counts, brokers):
    return max(counts[node] for node in brokers) - min(counts[node] for node in brokers)


def racks_are_apart(racks, nodes):
    used = Counter(racks[node] for node in nodes)
    return all(used[racks[other]] >= max(used.values()) - 1 for other in racks if other not in nodes)


def layouts(racks):
    some = st.lists(st.sampled_from(list(racks)), min_size=1, max_size=4, unique=True).map(tuple)
    return st.lists(some, max_size=30)


def copied(old, new):
    return sum(len(set(after) - set(before)) for before, after in zip(old, new, strict=True))


@given(ANY_RACKS, TOPIC_SIZES, st.data())
def test_leaders_are_even_and_racks_apart_whatever_the_racks(racks, sizes, data):
    copies = data.draw(st.integers(1, len(racks)))
    topics = place(racks, sizes, copies)
    layout = [nodes for topic in topics for nodes in topic]
    assert all(len(set(nodes)) == copies and racks_are_apart(racks, nodes) for nodes in layout)
    assert all(spread(Load(each).leaders, racks) <= 1 for each in [layout, *topics])


@given(NO_RACKS | EQUAL_RACKS, TOPIC_SIZES, st.data())
def test_replicas_are_even_where_the_racks_allow(racks, sizes, data):
    topics = place(racks, sizes, data.draw(st.integers(1, min(3, len(racks)))))
    layout = [nodes for topic in topics for nodes in topic]
    assert all(spread(Load(each).replicas, racks) <= 2 for each in [layout, *topics])


@given(ANY_RACKS, st.data())
def test_a_broker_that_is_down_is_a_last_resort_and_never_leads(racks, data):
    running = data.draw(st.lists(st.sampled_from(list(racks)), min_size=1, unique=True))
    copies = data.draw(st.integers(1, len(racks)))
    for nodes in place(racks, [9], copies, running)[0]:
        assert nodes[0] in running
        assert (len(set(nodes)), len(set(nodes) & set(running))) == (copies, min(copies, len(running)))


def test_an_empty_broker_gets_only_its_share_of_a_new_topic():
    placer = Placer({1: 1, 2: 2, 3: 3}, [1, 2, 3], Load([(1, 2), (2, 1)] * 50), Load())
    assert Load(placer.new_partition(2) for _ in range(6)).leaders == {1: 2, 2: 2, 3: 2}


def test_a_failed_leaders_partitions_fall_to_all_the_others():
    (topic,) = place({1: 1, 2: 2, 3: 3}, [12], 3)
    assert Counter(nodes[1] for nodes in topic if nodes[0] == 1) == {2: 2, 3: 2}


@given(NO_RACKS, st.data())
def test_balancing_copies_no_more_than_it_must(racks, data):
    old = data.draw(layouts(racks))
    new = balance(old, racks)
    counts = Load(old).replicas
    share, extra = divmod(counts.total(), len(racks))
    fullest_first = sorted((counts[node] for node in racks), reverse=True)
    assert spread(Load(new).replicas, racks) <= 1
    assert copied(old, new) == sum(max(0, count - share - (rank < extra)) for rank, count in enumerate(fullest_first))


@given(ANY_RACKS, st.data())
def test_balancing_parts_racks_keeps_sizes_and_then_rests(racks, data):
    old = data.draw(layouts(racks))
    new = balance(old, racks)
    assert [len(set(nodes)) for nodes in new] == [len(nodes) for nodes in old]
    assert all(racks_are_apart(racks, nodes) for nodes in new)
    assert balance(new, racks) == new


@given(NO_RACKS | EQUAL_RACKS, st.data())
def test_balancing_evens_out_what_began_on_few_brokers(racks, data):
    first = tuple(racks)[: data.draw(st.integers(1, 3))]
    load = Load(balance([first] * data.draw(st.integers(1, 40)), racks))
    assert spread(load.replicas, racks) <= 1
    assert spread(load.leaders, racks) <= 1


def test_leadership_is_passed_along_a_chain_without_copying():
    racks = {node: node for node in (1, 2, 3, 4)}
    old = [(1, 2), (1, 4), (2, 3), (4, 3)]  # Broker 1 leads two and broker 3 none, and they share no partition.
    new = balance(old, racks)
    assert (Load(new).leaders, copied(old, new)) == (dict.fromkeys(racks, 1), 0)
