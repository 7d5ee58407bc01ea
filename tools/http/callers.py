"""Each caller is a Kafka client of its own, so that a broker's refusals and throttling reach only that caller."""

from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeAlias

import trio

from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.connection import Address
from logbroker.client.errors import BrokerError
from logbroker.client.topics import await_topic
from logbroker.tools.http import limits
from logbroker.tools.http.door import Visitor
from logbroker.tools.http.errors import refused
from logbroker.wire.schema import Request, ResponseT

DialAs: TypeAlias = Callable[[Visitor | None, str, int], Awaitable[trio.abc.Stream]]

_KEPT_FOR_S = 10
_LAYOUT_S = 2
"""The answer may have come from another broker, whose view was older than this one's."""


class Caller:
    def __init__(self, visitor: Visitor | None, client_id: str, cluster: Cluster) -> None:
        self.visitor = visitor
        self.client_id = client_id
        self.cluster = cluster
        self.requests = 0
        self._throttled_until: dict[type, float] = {}
        self._laid_out: set[str] = set()
        self._layout_revision, self._layout_until = -1, 0.0

    async def count_partitions(self, topic: str, revision: int) -> int:
        """Creates a missing topic. It asks again only if this broker's metadata has changed, or after a moment."""
        if revision != self._layout_revision or trio.current_time() > self._layout_until:
            self._laid_out = set()
            self._layout_revision, self._layout_until = revision, trio.current_time() + _LAYOUT_S
        if topic in (laid_out := self._laid_out):
            with suppress(BrokerError):
                return len(self.cluster.topic(topic).partitions)
        count = await await_topic(self.cluster, topic, create=True)
        laid_out.add(topic)
        return count

    def throttled_s(self, kind: type[Request[Any]] | None = None) -> float:
        """How long it must still hold back this kind of request, or any."""
        times = (until for each, until in self._throttled_until.items() if kind in (None, each))
        return max(0, max(times, default=0) - trio.current_time())

    async def keep_pace(self, kind: type[Request[Any]], patience_s: float) -> None:
        """Sits out a short throttle, and raises a 429 for a longer one."""
        while wait_s := self.throttled_s(kind):
            if (patience_s := patience_s - wait_s) < 0:
                raise refused("quota", f"the broker has told client {self.client_id!r} to slow down", wait_s)
            await trio.sleep(wait_s)

    async def call(
        self, leader: Address, partitions: Collection[TopicPartition], request: Request[ResponseT]
    ) -> ResponseT:
        reply = await self.cluster.call_leader(leader, partitions, request)
        if (throttle_ms := getattr(reply, "throttle_time_ms", 0)) > 0:
            wait_s = max(throttle_ms / 1000, self.throttled_s(type(request)))
            self._throttled_until[type(request)] = trio.current_time() + wait_s
        return reply


class Callers:
    """A caller's connections are kept for a moment after its last request."""

    def __init__(self, bootstrap: Address, dial: DialAs, nursery: trio.Nursery, max_idle: int) -> None:
        self._bootstrap = bootstrap
        self._dial = dial
        self._nursery = nursery
        self._max_idle = max_idle
        self._known: dict[tuple[Visitor | None, str], Caller] = {}
        self._idle: dict[Caller, float] = {}
        """Each with the time until which it is kept."""
        self._is_sweeping = False

    @contextmanager
    def use(self, visitor: Visitor | None, client_id: str) -> Iterator[Caller]:
        if (caller := self._known.get((visitor, client_id))) is None:
            cluster = Cluster([self._bootstrap], partial(self._dial, visitor), client_id, limits.BROKER_S)
            caller = self._known[visitor, client_id] = Caller(visitor, client_id, cluster)
        self._idle.pop(caller, None)
        caller.requests += 1
        try:
            yield caller
        finally:
            caller.requests -= 1
            if not caller.requests:
                self._rest(caller)

    def _rest(self, caller: Caller) -> None:
        self._idle[caller] = trio.current_time() + caller.throttled_s() + _KEPT_FOR_S
        if len(self._idle) > self._max_idle:
            self._forget(min(self._idle, key=self._idle.__getitem__))
        if not self._is_sweeping:
            self._is_sweeping = True
            self._nursery.start_soon(self._sweep)

    def _forget(self, caller: Caller) -> None:
        del self._idle[caller], self._known[caller.visitor, caller.client_id]
        self._nursery.start_soon(caller.cluster.close)

    async def _sweep(self) -> None:
        while self._idle:
            await trio.sleep(_KEPT_FOR_S)
            for caller in [each for each, until in self._idle.items() if until <= trio.current_time()]:
                self._forget(caller)
        self._is_sweeping = False
