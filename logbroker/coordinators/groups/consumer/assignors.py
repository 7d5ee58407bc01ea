"""The ways to divide partitions among members. Each gives every partition to exactly one member that wants it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from heapq import heapify, heappop, heapreplace
from typing import NamedTuple, TypeAlias

from logbroker.coordinators.groups.consumer.work import Work
from logbroker.coordinators.groups.stored import Partitions
from logbroker.wire.schema import Uuid


class Pool(NamedTuple):
    """Topics that have the same subscribers. Most groups have one pool."""

    members: Sequence[int]
    """Ascending. An assignor knows members by their place in the group's order."""
    partition_counts: Mapping[Uuid, int]


Assignor: TypeAlias = Callable[[Sequence[Pool], Sequence[Partitions]], Work[list[Partitions]]]
"""Takes each member's present target, and gives its next."""

_Hands: TypeAlias = defaultdict[int, list[tuple[int, Uuid]]]
"""Each member's partitions of one pool. The index comes first, so that taking from the end takes of every topic."""


def by_range(pools: Sequence[Pool], present: Sequence[Partitions]) -> Work[list[Partitions]]:
    """Cuts each topic into runs, so topics of equal size have their partitions of one number on one member."""
    targets: list[Partitions] = [{} for _ in present]
    for pool in pools:
        for topic_id, count in pool.partition_counts.items():
            share, extra = divmod(count, len(pool.members))
            for place, member in enumerate(pool.members[:count]):
                start = place * share + min(place, extra)
                targets[member][topic_id] = tuple(range(start, start + share + (place < extra)))
            yield 1 + min(count, len(pool.members))
    return targets


def uniform(pools: Sequence[Pool], present: Sequence[Partitions]) -> Work[list[Partitions]]:
    """Leaves no partition that could go to a subscriber with two fewer, and moves partitions only to that end."""
    pools = sorted(pools, key=lambda pool: len(pool.members))  # Those with the least choice choose first.
    loads = [0] * len(present)
    hands = []
    holders: defaultdict[Uuid, list[tuple[int, tuple[int, ...]]]] = defaultdict(list)
    for member, partitions in enumerate(present):
        for topic_id, indexes in partitions.items():
            holders[topic_id].append((member, indexes))
        yield 1 + len(partitions) // 2
    free = []
    for pool in pools:
        kept, rest = yield from _keep(pool, holders, loads)
        hands.append(kept)
        free.append(rest)
    for pool, held, partitions_left in zip(pools, hands, free, strict=True):
        yield from _deal(pool, held, partitions_left, loads)
    moved = True
    while moved:  # Each move lessens the sum of the loads' squares, so this ends.
        moved = False
        for pool, held in zip(pools, hands, strict=True):
            moved |= yield from _level(pool, held, loads)
    targets: list[Partitions] = [{} for _ in present]
    for held in hands:
        for member, hand in held.items():
            by_topic = defaultdict(list)
            for index, topic_id in sorted(hand):
                by_topic[topic_id].append(index)
            targets[member] |= {topic_id: tuple(indexes) for topic_id, indexes in by_topic.items()}
            yield 2 + len(hand) // 2
    return targets


def _keep(
    pool: Pool, holders: Mapping[Uuid, list[tuple[int, tuple[int, ...]]]], loads: list[int]
) -> Work[tuple[_Hands, list[tuple[int, Uuid]]]]:
    """What the members may keep of the pool, and what is left."""
    hands: _Hands = defaultdict(list)
    free = []
    subscribers = set(pool.members)
    for topic_id, count in pool.partition_counts.items():
        left = set(range(count))
        for member, indexes in holders.get(topic_id, ()):
            if member in subscribers:
                hands[member] += [(index, topic_id) for index in left.intersection(indexes)]
                left.difference_update(indexes)
        free += [(index, topic_id) for index in sorted(left)]
        yield 2 + count // 4 + len(holders.get(topic_id, ()))
    for member, hand in hands.items():
        hand.sort()
        loads[member] += len(hand)
    yield 1 + len(subscribers) // 2
    return hands, free


def _deal(pool: Pool, hands: _Hands, free: list[tuple[int, Uuid]], loads: list[int]) -> Work[None]:
    takers = [(loads[member], member) for member in pool.members]
    heapify(takers)
    yield 1 + len(takers) // 4
    for count, partition in enumerate(free, 1):
        load, member = takers[0]
        hands[member].append(partition)
        loads[member] += 1
        heapreplace(takers, (load + 1, member))
        if count % 100 == 0:
            yield 50


def _level(pool: Pool, hands: _Hands, loads: list[int]) -> Work[bool]:
    """Moves partitions from the fullest to the emptiest. Returns whether any moved."""
    takers = [(loads[member], member) for member in pool.members]
    givers = [(-loads[member], member) for member, hand in hands.items() if hand]
    heapify(takers)
    heapify(givers)
    yield 2 + (len(takers) + len(givers)) // 4
    moved = False
    while givers and loads[giver := givers[0][1]] >= loads[taker := takers[0][1]] + 2:
        hands[taker].append(hands[giver].pop())
        loads[giver] -= 1
        loads[taker] += 1
        heapreplace(takers, (loads[taker], taker))
        if hands[giver]:
            heapreplace(givers, (-loads[giver], giver))
        else:
            heappop(givers)
        moved = True
        yield 2
    return moved


DEFAULT_ASSIGNOR = "uniform"
ASSIGNORS: dict[str, Assignor] = {DEFAULT_ASSIGNOR: uniform, "range": by_range}
