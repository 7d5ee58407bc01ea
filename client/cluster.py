"""The client's view of the cluster: its brokers, who leads what, and the connections to them."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import NamedTuple, TypeVar

import trio

from logbroker.client.connection import Address, Connection, Dial, NotSentError
from logbroker.client.errors import BrokerError, UnavailableError, check, refusal
from logbroker.client.retry import retry
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.cluster import MetadataRequest, MetadataResponse
from logbroker.wire.schema import Request, ResponseT, Uuid

T = TypeVar("T")

CONNECT_TIMEOUT_S = 10.0
REQUEST_TIMEOUT_S = 30.0
MAX_IDLE_CONNECTIONS = 4
MAX_NAME_BYTES = 2**15 - 1


class TopicPartition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"topic {self.topic}, partition {self.partition}"


def by_topic(items: Iterable[tuple[TopicPartition, T]]) -> Iterable[tuple[str, list[T]]]:
    """Nests per-partition items under their topics, as requests do."""
    nested = defaultdict(list)
    for partition, item in items:
        nested[partition.topic].append(item)
    return nested.items()


def checked_name(name: str, kind: str) -> str:
    """Refuses what could not even be sent. The broker judges the rest."""
    if not isinstance(name, str):
        raise TypeError(f"a {kind}'s name is a str, not {type(name).__name__}")
    if not 0 < len(name.encode(errors="ignore")) <= MAX_NAME_BYTES or name.encode(errors="ignore").decode() != name:
        raise ValueError(f"{name[:50]!r} cannot be the name of a {kind}")
    return name


class Cluster:
    """Each request has a connection to itself while it lasts. So a parked fetch delays nothing, and a cancelled
    request costs only its connection.
    """

    def __init__(self, bootstrap: Sequence[Address], dial: Dial, client_id: str, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self.request_timeout_s = min(timeout_s, REQUEST_TIMEOUT_S)
        self._bootstrap = bootstrap
        self._dial = dial
        self._client_id = client_id
        self._idle: defaultdict[Address, list[Connection]] = defaultdict(list)
        self._closed = False
        self._informant = bootstrap[0]
        self._brokers: dict[int, Address] = {}
        self._controller_id = -1
        self._topics: dict[str, MetadataResponse.Topic] = {}

    @property
    def brokers(self) -> list[Address]:
        return list(self._brokers.values())

    @property
    def controller(self) -> Address:
        return self._brokers.get(self._controller_id, self._informant)

    @property
    def broker_timeout_ms(self) -> int:
        """For a request's own time-out: short enough that the broker's verdict arrives before we hang up."""
        return int(self.request_timeout_s * 800)

    async def close(self) -> None:
        self._closed = True
        for address in list(self._idle):
            await self._drop_idle(address)

    async def retry(self, attempt: Callable[[], Awaitable[T]]) -> T:
        return await retry(attempt, self.timeout_s)

    async def call(self, address: Address, request: Request[ResponseT], wait_s: float = 0) -> ResponseT:
        """One attempt. `wait_s` is how long the broker may rightly hold the request."""
        if self._closed:
            raise trio.ClosedResourceError("the client's `async with` block has ended")
        idle = self._idle[address]
        connection = idle.pop() if idle else await self._connect(address)
        try:
            with trio.move_on_after(self.request_timeout_s + wait_s) as waiting:
                response = await connection.call(request)
            if waiting.cancelled_caught:
                raise UnavailableError(f"{address} did not answer within {self.request_timeout_s + wait_s:g} s")
        except BaseException as error:
            await connection.close()
            if isinstance(error, UnavailableError):
                await self._drop_idle(address)  # They are most likely dead too.
            raise
        if self._closed or len(idle) >= MAX_IDLE_CONNECTIONS:
            await connection.close()
        else:
            idle.append(connection)
        return response

    async def call_any(self, request: Request[ResponseT]) -> ResponseT:
        """Asks each known broker until one answers. Keeping to the same one keeps our view from going back in time."""
        errors = []
        for address in dict.fromkeys([self._informant, *self._brokers.values(), *self._bootstrap]):
            try:
                response = await self.call(address, request)
            except UnavailableError as error:
                errors.append(error)
            else:
                self._informant = address
                return response
        raise errors[0]

    async def refresh(self, topics: Collection[str] | None, create: bool = False) -> list[MetadataResponse.Topic]:
        """Asks once about the brokers and these topics (None is all). A topic's error is left in its entry."""
        named = None if topics is None else [MetadataRequest.Topic(name=checked_name(name, "topic")) for name in topics]
        reply = await self.call_any(MetadataRequest(named, allow_auto_topic_creation=create))
        if reply.brokers:
            self._brokers = {broker.node_id: Address(broker.host, broker.port) for broker in reply.brokers}
        self._controller_id = reply.controller_id
        for topic in reply.topics:
            topic.partitions.sort(key=lambda partition: partition.partition_index)
            self._topics[topic.name or ""] = topic
        return reply.topics

    def topic(self, name: str) -> MetadataResponse.Topic:
        """As last refreshed. Raises the topic's error, if it had one."""
        if (topic := self._topics.get(name)) is None:
            raise refusal(ErrorCode.LEADER_NOT_AVAILABLE, f"topic {name}")
        check(topic.error_code, f"topic {name}")
        return topic

    def topic_ids(self, topics: Iterable[str]) -> dict[str, Uuid]:
        """As last refreshed. A topic that is deleted and made again has another."""
        return {name: self.topic(name).topic_id for name in topics}

    async def partitions(self, topics: Collection[str], only: int | None = None) -> list[TopicPartition]:
        """The topics' partitions as they are now, or `only` that one of each. Raises if any is missing."""

        async def attempt() -> dict[str, int]:
            await self.refresh(topics)
            return {name: len(self.topic(name).partitions) for name in topics}

        counts = await self.retry(attempt)
        for name, count in counts.items():
            if only is not None and not 0 <= only < count:
                raise ValueError(f"topic {name} has partitions 0 to {count - 1}, not {only}")
        return [TopicPartition(name, i) for name, count in counts.items() for i in range(count) if only in (None, i)]

    def leader(self, partition: TopicPartition) -> Address:
        """As last refreshed. Raises BrokerError if there was none."""
        partitions = self.topic(partition.topic).partitions
        if partition.partition >= len(partitions):
            raise refusal(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, str(partition))
        if (address := self._brokers.get(partitions[partition.partition].leader_id)) is None:
            raise BrokerError(ErrorCode.LEADER_NOT_AVAILABLE, f"{partition} has no leader")
        return address

    async def _connect(self, address: Address) -> Connection:
        timeout_s = min(CONNECT_TIMEOUT_S, self.timeout_s)
        with trio.move_on_after(timeout_s):
            return await Connection.open(self._dial, address, self._client_id)
        raise NotSentError(f"{address} did not answer within {timeout_s:g} s")

    async def _drop_idle(self, address: Address) -> None:
        while self._idle[address]:
            await self._idle[address].pop().close()
