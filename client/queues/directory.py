"""Asking the brokers about queues, and remembering their lanes and settings for a moment."""

from functools import partial
from typing import TypeVar

import trio

from logbroker.client.brokers import answer_to
from logbroker.client.cluster import Cluster
from logbroker.client.errors import BrokerError, UnavailableError, has_code
from logbroker.client.queues.errands import Errands
from logbroker.wire.errors import ErrorCode
from logbroker.wire.own import OwnCall
from logbroker.wire.queue_calls import AlterQueue, CreateQueue, DeleteQueue, FindQueues, QueueSpec

T = TypeVar("T")

MAX_AGE_S = 1.0
NEWS_TRAVELS_S = 0.5
"""A broker may hear of a new queue this much later than another."""


async def ask(cluster: Cluster, call: OwnCall[T], *, is_change: bool = False) -> T:
    patience_ends = trio.current_time() + NEWS_TRAVELS_S

    async def attempt() -> T:
        try:
            return await answer_to(call, cluster.call_controller if is_change else cluster.call_any)
        except BrokerError as error:
            if is_missing(error) and len(cluster.brokers) > 1 and trio.current_time() < patience_ends:
                raise UnavailableError(str(error)) from None
            raise

    return await cluster.retry(attempt)


def is_missing(error: BaseException) -> bool:
    return has_code(error, ErrorCode.GROUP_ID_NOT_FOUND)


async def find(cluster: Cluster, name: str) -> QueueSpec:
    (spec,) = await ask(cluster, FindQueues(name))
    return spec


def topics_of(spec: QueueSpec) -> list[str]:
    return [*spec.lanes, *spec.subscribed]


class Directory:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._known: dict[str, tuple[QueueSpec, float]] = {}
        self._errands = Errands()

    async def get(self, name: str) -> QueueSpec:
        """As it was at most MAX_AGE_S ago, with at least one topic. A missing queue is created."""
        oldest_s = trio.current_time() - MAX_AGE_S
        while (known := self._known.get(name)) is None or known[1] < oldest_s:
            await self._errands.share(name, partial(self._look_up, name))
        return known[0]

    async def change(self, call: CreateQueue | AlterQueue) -> None:
        self._note(await ask(self._cluster, call, is_change=True))

    async def delete(self, name: str) -> None:
        await ask(self._cluster, DeleteQueue(name), is_change=True)
        self._known.pop(name, None)

    def _note(self, spec: QueueSpec) -> None:
        if topics_of(spec):
            self._known[spec.name] = spec, trio.current_time()

    async def _look_up(self, name: str) -> None:
        try:
            if topics_of(spec := await find(self._cluster, name)):
                self._note(spec)
                return
        except BrokerError as error:
            if not is_missing(error):
                raise
        await self.change(CreateQueue(name, exist_ok=True))
