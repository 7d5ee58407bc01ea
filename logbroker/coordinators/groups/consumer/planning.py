"""Works out the members' targets when the group or its topics have changed: at once, or for a large group in slices."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import chain

from logbroker.coordinators.groups.catalog import Catalog, Listing
from logbroker.coordinators.groups.consumer.assignors import ASSIGNORS, DEFAULT_ASSIGNOR, Pool
from logbroker.coordinators.groups.consumer.ledger import Ledger, Plan
from logbroker.coordinators.groups.consumer.patterns import Matches
from logbroker.coordinators.groups.consumer.work import Work
from logbroker.coordinators.groups.stored import ConsumerMember
from logbroker.coordinators.machine import Turn

SLICE_US = 15_000
TRIFLE_US = 1_000
_VERDICT_US = 5
REST_RATIO = 2
"""After more than a trifle of work, a group rests this many times as long. Changes made meanwhile share one plan."""


class Planner:
    def __init__(self, ledger: Ledger, catalog: Catalog) -> None:
        self._ledger = ledger
        self._catalog = catalog
        self._matches: dict[str, Matches] = {}
        self._work: Work[Plan | None] | None = None
        self._planned_revision = -1
        self._rested_s = 0.0

    @property
    def deadline_s(self) -> float:
        return self._rested_s if self._work else math.inf

    def abandon(self) -> None:
        """For a change that the plan in hand cannot outlive."""
        if self._work:
            self._work, self._planned_revision = None, -1

    def advance(self, turn: Turn) -> None:
        if turn.now_s < self._rested_s:
            return
        if self._work is None:
            if not self._ledger.assigning and self._planned_revision == self._catalog.revision:
                return
            self._work, self._planned_revision = self._plan(), self._catalog.revision
        spent_us = 0
        try:
            while spent_us < SLICE_US:
                spent_us += next(self._work)
        except StopIteration as done:
            self._work = None
            if done.value:
                self._ledger.adopt(turn, done.value)
        if spent_us > TRIFLE_US:
            self._rested_s = turn.now_s + REST_RATIO * spent_us / 1e6

    def _plan(self) -> Work[Plan | None]:
        """For the group as it is at the first step. None if its targets still stand."""
        ledger = self._ledger
        epochs = ledger.epochs
        # Static members first, so that a restart, which changes the member id, does not change the order.
        members = sorted(ledger.members, key=lambda member: (member.instance_id is None, member.instance_id, member.id))
        present = [ledger.target(member.id) for member in members]
        yield 2 * len(members)
        hidden: list[str] = []
        pools = yield from self._pools(members, hidden)
        topics_hash = _hash(pools, hidden)
        if (epochs.assignment_epoch, epochs.topics_hash) == (epochs.epoch, topics_hash):
            return None
        targets = yield from ASSIGNORS[chosen_assignor(members)](pools, present)
        changed = {member.id: new for member, old, new in zip(members, present, targets, strict=True) if new != old}
        return Plan(epochs.epoch, topics_hash, changed)

    def _pools(self, members: Sequence[ConsumerMember], hidden: list[str]) -> Work[list[Pool]]:
        """Adds to `hidden` what the patterns would match, were it not for their users' rights."""
        alike = defaultdict(list)
        for place, member in enumerate(members):
            viewer = (member.user, member.client_host) if member.user and member.pattern else ("", "")
            alike[member.topics, member.pattern, viewer].append(place)
            yield 1 + len(member.topics) // 20
        self._matches = {pattern: self._matches.get(pattern) or Matches(pattern) for _, pattern, _ in alike if pattern}
        readers = defaultdict(list)
        for number, (topics, pattern, viewer) in enumerate(alike):
            names = set(topics)
            if pattern:
                matched = yield from self._matches[pattern].among(self._catalog)
                names |= yield from self._shown(matched, viewer, hidden)
            for name in names:
                readers[name].append(number)
            yield 1 + len(names) // 2
        pooled: defaultdict[tuple[int, ...], list[Listing]] = defaultdict(list)
        for name in sorted(readers):
            if topic := self._catalog.by_name.get(name):
                pooled[tuple(readers[name])].append(topic)
            yield 2 + len(readers[name]) // 20
        cohorts, pools = list(alike.values()), []
        for numbers, listings in pooled.items():
            places = sorted(chain.from_iterable(cohorts[number] for number in numbers))
            pools.append(Pool(places, {topic.id: topic.partitions for topic in listings}))
            yield 2 + len(places) // 4
        return pools

    def _shown(self, names: set[str], viewer: tuple[str, str], hidden: list[str]) -> Work[set[str]]:
        if (is_shown := self._catalog.is_shown) is None:
            return names
        shown = set()
        for name in names:
            if is_shown(*viewer, name):
                shown.add(name)
            else:
                hidden.append(f"{name} {viewer}")
            yield _VERDICT_US
        return shown


def chosen_assignor(members: Iterable[ConsumerMember]) -> str:
    """The one that most members name. The default wins a tie."""
    votes = Counter(member.assignor for member in members)
    return max(ASSIGNORS, key=lambda name: (votes[name], name == DEFAULT_ASSIGNOR))


def _hash(pools: Iterable[Pool], hidden: list[str]) -> bytes:
    topics = sorted(topic_id + count.to_bytes(4) for pool in pools for topic_id, count in pool.partition_counts.items())
    topics += sorted(each.encode() for each in hidden) if topics else []
    return blake2b(b"".join(topics), digest_size=16).digest() if topics else b""
