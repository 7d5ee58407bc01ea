"""Evens out replicas and preferred leaders, moving as little data as it can. Pure."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise

from logbroker.metadata.placement import Load, Nodes, Racks

_Steps = dict[tuple[int, int], Nodes]
"""For each broker that can give something up and each that can take it, what the partition's brokers become."""


def balance(layout: Sequence[Nodes], racks: Racks) -> list[Nodes]:
    """Racks come before evenness. Of the partitions that would do, the earliest moves. All brokers are in `racks`."""
    layout, brokers = list(layout), sorted(racks)
    replica_steps = cache(partial(_replica_steps, racks))
    counts = Load(layout).replicas
    for index in range(len(layout)):
        while steps := [step for step in replica_steps(layout[index]) if _gain(racks, layout[index], *step) > 0]:
            giver, taker = max(steps, key=lambda step: counts[step[0]] - counts[step[1]])
            layout[index] = replica_steps(layout[index])[giver, taker]
            counts.update({giver: -1, taker: 1})
    _level(layout, brokers, counts, replica_steps)
    _level(layout, brokers, Load(layout).leaders, cache(_leader_steps))
    return layout


def _gain(racks: Racks, nodes: Nodes, giver: int, taker: int) -> int:
    """Above 0 if the step spreads the partition better over racks, and below if worse."""
    others = [racks[node] for node in nodes if node != giver]
    return others.count(racks[giver]) - others.count(racks[taker])


def _replica_steps(racks: Racks, nodes: Nodes) -> _Steps:
    return {
        (giver, taker): tuple(taker if node == giver else node for node in nodes)
        for giver in nodes
        for taker in sorted(racks)
        if taker not in nodes and _gain(racks, nodes, giver, taker) >= 0
    }


def _leader_steps(nodes: Nodes) -> _Steps:
    return {(nodes[0], taker): (taker, *(node for node in nodes if node != taker)) for taker in nodes[1:]}


def _level(layout: list[Nodes], brokers: list[int], counts: Counter[int], steps: Callable[[Nodes], _Steps]) -> None:
    """Passes one unit at a time from a broker to one with at least two fewer, if need be by way of others."""
    able: defaultdict[tuple[int, int], dict[int, None]] = defaultdict(dict)
    for index in reversed(range(len(layout))):
        for step in steps(layout[index]):
            able[step][index] = None
    while chain := min(_chains(brokers, counts, lambda *step: bool(able[step])), default=None):
        route = chain[-1]
        for step, index in [(step, next(reversed(able[step]))) for step in pairwise(route)]:
            for old in steps(layout[index]):
                del able[old][index]
            layout[index] = steps(layout[index])[step]
            for new in steps(layout[index]):
                able[new][index] = None
        counts.update({route[0]: -1, route[-1]: 1})


def _chains(
    brokers: list[int], counts: Counter[int], can_pass: Callable[[int, int], bool]
) -> Iterator[tuple[int, int, Nodes]]:
    """The useful routes from the fullest brokers that have any, ranked by how empty the end is and then by length."""
    for level in sorted({counts[broker] for broker in brokers}, reverse=True):
        routes: list[Nodes] = [(broker,) for broker in brokers if counts[broker] == level]
        unseen = [broker for broker in brokers if counts[broker] != level]
        for route in routes:  # Breadth first: the list grows as it is read.
            for taker in [broker for broker in unseen if can_pass(route[-1], broker)]:
                unseen.remove(taker)
                routes.append((*route, taker))
        if useful := [route for route in routes if counts[route[-1]] <= level - 2]:
            yield from ((counts[route[-1]], len(route), route) for route in useful)
            return
