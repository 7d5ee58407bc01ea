"""Carries each partition's work to its leader, wherever that moves. Producing and fetching share it."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Generic, TypeVar

import trio

from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.connection import Address
from logbroker.client.errors import MISSING_TOPIC, BrokerError, LogbrokerError, TurnedAwayError, has_code, is_transient
from logbroker.client.retry import Backoff, gave_up

MISSING_TOPIC_PATIENCE_S = 3.0
"""A broker may hear of a new topic late. After this long, the topic is taken to be deleted."""
MAX_STAY_AWAY_S = 1.0
"""A retry-after goes by the consumers' pace so far, and room may come long before it."""


class Lane(ABC):
    """One partition's work. It is in at most one request at a time, which keeps it in order."""

    def __init__(self, partition: TopicPartition) -> None:
        self.partition = partition

    @property
    @abstractmethod
    def has_work(self) -> bool: ...


LaneT = TypeVar("LaneT", bound=Lane)
_Route = tuple[Address, str | None]
"""A broker, and the topic if topics are kept apart."""


class Dispatcher(Generic[LaneT]):
    """Keeps one request in flight to each broker, for all the lanes that it leads.

    `attempt` makes that request and returns the lanes that failed; what it raises counts for them all. A failed lane
    sits out a pause while the others go on: the shortest, if its new leader is known. `give_up` is told when its error
    is final or has lasted too long. With `topics_apart`, each topic has its own request in flight.
    """

    def __init__(
        self,
        cluster: Cluster,
        attempt: Callable[[Address, list[LaneT]], Awaitable[Mapping[LaneT, LogbrokerError]]],
        give_up: Callable[[LaneT, LogbrokerError], None],
        topics_apart: bool = False,
    ) -> None:
        self._topics_apart = topics_apart
        self._cluster = cluster
        self._attempt = attempt
        self._give_up = give_up
        self._waiting: dict[LaneT, None] = {}
        self._taken: set[LaneT] = set()
        self._busy: set[_Route] = set()
        self._failing: dict[LaneT, Backoff] = {}
        self._missing_since: dict[LaneT, float] = {}
        self._changed = trio.Event()

    def offer(self, lane: LaneT) -> None:
        """Says that the lane may have work. It is then served until it has none."""
        if lane.has_work and lane not in self._taken:
            self._waiting[lane] = None
            self._changed.set()

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                await self._changed.wait()
                self._changed = trio.Event()
                ready: defaultdict[_Route, list[LaneT]] = defaultdict(list)
                leaderless: dict[LaneT, LogbrokerError] = {}
                for lane in list(self._waiting):
                    try:
                        topic = lane.partition.topic if self._topics_apart else None
                        if (route := (self._cluster.leader(lane.partition), topic)) in self._busy:
                            continue
                        ready[route].append(lane)
                    except BrokerError as error:
                        leaderless[lane] = error
                    del self._waiting[lane]
                    self._taken.add(lane)
                self._busy.update(ready)
                for route, lanes in ready.items():
                    nursery.start_soon(self._serve, route, lanes, nursery)
                if leaderless:
                    nursery.start_soon(self._recover, leaderless)

    @trio.lowlevel.enable_ki_protection
    async def _serve(self, route: _Route, lanes: list[LaneT], nursery: trio.Nursery) -> None:
        leader, _ = route
        try:
            failed = dict(await self._attempt(leader, lanes))
        except LogbrokerError as error:
            failed = dict.fromkeys(lanes, error)
        self._busy.remove(route)
        self._changed.set()
        # The lane that went first goes last next time, so that a limit on a request's size starves none.
        for lane in lanes[1:] + lanes[:1]:
            if lane not in failed:
                self._forget_failures(lane)
                self._release(lane)
            elif isinstance(refused := failed[lane], TurnedAwayError):
                del failed[lane]
                nursery.start_soon(self._come_back, lane, refused)
        if failed:
            await self._recover(failed, leader)

    @trio.lowlevel.enable_ki_protection
    async def _come_back(self, lane: LaneT, error: TurnedAwayError) -> None:
        """The leader is the right one, and has said how long to stay away."""
        backoff = self._failing.setdefault(lane, Backoff())
        if (left_s := self._cluster.timeout_s - backoff.elapsed_s) > 0:
            await trio.sleep(min(error.refusal.retry_after_s or backoff.next_pause_s(), MAX_STAY_AWAY_S, left_s))
        else:
            self._give_up(lane, error)
        self._release(lane)

    @trio.lowlevel.enable_ki_protection
    async def _recover(self, failed: Mapping[LaneT, LogbrokerError], leader: Address | None = None) -> None:
        pause_s = 0.0
        for lane, error in failed.items():
            backoff = self._failing.setdefault(lane, Backoff())
            pause_s = max(pause_s, backoff.next_pause_s())
            if not is_transient(error) or self._missing_for_s(lane, error) >= MISSING_TOPIC_PATIENCE_S:
                self._give_up(lane, error)
            elif backoff.elapsed_s >= self._cluster.timeout_s:
                self._give_up(lane, gave_up(error, self._cluster.timeout_s))
            else:
                continue
            self._forget_failures(lane)
        await trio.sleep(first_pause_s := Backoff().next_pause_s())
        lost = []
        for lane in failed:
            if leader and self._cluster.has_moved(lane.partition, leader):
                self._release(lane)
            else:
                lost.append(lane)
        if lost:
            await trio.sleep(max(0, pause_s - first_pause_s))
            self._cluster.change_informant()
            with suppress(LogbrokerError):  # The next attempt meets the same trouble, and counts it.
                await self._cluster.refresh(sorted({lane.partition.topic for lane in lost}))
        for lane in lost:
            self._release(lane)

    def _missing_for_s(self, lane: LaneT, error: LogbrokerError) -> float:
        if not has_code(error, *MISSING_TOPIC):
            self._missing_since.pop(lane, None)
            return 0
        return trio.current_time() - self._missing_since.setdefault(lane, trio.current_time())

    def _forget_failures(self, lane: LaneT) -> None:
        self._failing.pop(lane, None)
        self._missing_since.pop(lane, None)

    def _release(self, lane: LaneT) -> None:
        self._taken.remove(lane)
        if not lane.has_work:
            self._forget_failures(lane)
        self.offer(lane)
