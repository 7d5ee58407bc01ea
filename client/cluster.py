"""The client's view of the cluster: its brokers, who leads what, and whom to ask."""

import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from logbroker.client.asking import first_answer, prompt_answers, unless_replaced
from logbroker.client.connection import Address, Dial
from logbroker.client.errors import MISSING_TOPIC, BrokerError, DeniedError, check, refusal
from logbroker.client.login import Credentials
from logbroker.client.pool import Pool
from logbroker.client.retry import retry
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.cluster import MetadataRequest, MetadataResponse
from logbroker.wire.messages.fetch import FetchResponse
from logbroker.wire.messages.produce import ProduceResponse
from logbroker.wire.schema import NO_UUID, Request, ResponseT, Uuid

T = TypeVar("T")

MAX_CANVASSED = 4
MAX_MISSING_TOPICS = 256
"""Remembered. A gateway is asked about any number of names that do not exist."""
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
    """One broker, the informant, is asked about the cluster until there is trouble. Any broker's view may be stale,
    so what is said of a leader counts only if its leader epoch is no older than the one we know.
    """

    def __init__(
        self,
        bootstrap: Sequence[Address],
        dial: Dial,
        client_id: str,
        timeout_s: float,
        credentials: Credentials | None = None,
    ) -> None:
        self.timeout_s = timeout_s
        self.keeps_to_older_flow = False
        """Of transactions, whatever the brokers offer. For tests."""
        self._dial = dial
        self._client_id = client_id
        self._credentials = credentials
        self._pool = Pool(dial, client_id, timeout_s, credentials)
        self.call = self._pool.call
        self.sit_out_throttle = self._pool.sit_out_throttle
        self.close = self._pool.close
        self.bootstrap = bootstrap
        self._informant = bootstrap[0]
        self._brokers: dict[int, Address] = {}
        self._controller_id = -1
        self._topics: dict[str, MetadataResponse.Topic] = {}
        self._leaders: dict[tuple[Uuid, TopicPartition], tuple[int, Address | None]] = {}

    @property
    def brokers(self) -> list[Address]:
        return list(self._brokers.values())

    @property
    def is_one_broker(self) -> bool:
        return len(self._brokers) <= 1 and len(self.bootstrap) == 1

    @property
    def broker_timeout_ms(self) -> int:
        """For a request's own time-out: short enough that the broker's verdict arrives before we hang up."""
        return int(self._pool.request_timeout_s * 800)

    def another(self, bootstrap: Sequence[Address]) -> "Cluster":
        """As this client would see it. The caller closes it."""
        return Cluster(bootstrap, self._dial, self._client_id, self.timeout_s, self._credentials)

    async def retry(self, attempt: Callable[[], Awaitable[T]]) -> T:
        return await retry(attempt, self.timeout_s, self.change_informant)

    def change_informant(self) -> None:
        """For when something has failed: a broker that is cut off goes on telling what it last knew."""
        (self._informant,) = self.others(self._informant, 1) or [self._informant]

    def others(self, but: Address | None, at_most: int) -> list[Address]:
        """Brokers picked at random. If we were last told of only one, the rest may be back by now."""
        known = self.brokers if len(self._brokers) > 1 or self.is_one_broker else self.bootstrap
        others = [address for address in known if address != but]
        return random.sample(others, min(at_most, len(others)))

    async def call_any(self, request: Request[ResponseT]) -> ResponseT:
        """The first answer of any broker, the informant's if it is prompt. More than one may get the request."""
        addresses = list(dict.fromkeys([self._informant, *self._brokers.values(), *self.bootstrap]))
        self._informant, response = await first_answer(addresses, partial(self.call, request=request))
        return response

    async def call_controller(self, request: Request[ResponseT]) -> ResponseT:
        """For a change, which goes to one broker only: a second would find it made, and refuse it."""
        await self.refresh([])
        return await self.call(self._brokers.get(self._controller_id, self._informant), request)

    async def canvass(self, request: Request[ResponseT], but: Address) -> dict[Address, ResponseT]:
        """What a few other brokers say."""
        return await prompt_answers(self.others(but, MAX_CANVASSED), partial(self.call, request=request))

    async def call_leader(
        self, leader: Address, partitions: Collection[TopicPartition], request: Request[ResponseT], wait_s: float = 0
    ) -> ResponseT:
        """`call`, which stops waiting once other brokers say that any of the partitions has a new leader."""

        async def is_replaced() -> bool:
            await self.check_leaders(self.others(leader, 1), partitions)
            return any(self.has_moved(partition, leader) for partition in partitions)

        answer = self.call(leader, request, wait_s)
        return await (answer if self.is_one_broker else unless_replaced(leader, answer, is_replaced))

    async def check_leaders(self, addresses: Sequence[Address], partitions: Iterable[TopicPartition]) -> None:
        """Learns of newer leaders from these brokers, if they answer promptly. Nothing else in our view changes."""
        request = _ask_about(dict.fromkeys(partition.topic for partition in partitions))
        for reply in (await prompt_answers(addresses, partial(self.call, request=request))).values():
            self._note_leaders(reply)

    async def refresh(self, topics: Collection[str] | None, create: bool = False) -> list[MetadataResponse.Topic]:
        """Asks once about the brokers and these topics (None is all). A topic's error is left in its entry."""
        reply = await self.call_any(_ask_about(topics, create))
        if self._newly_missing(reply):  # It may be only this broker that has not heard of them.
            for address, other in (await self.canvass(_ask_about(topics), self._informant)).items():
                if self._newly_missing(other) < self._newly_missing(reply):
                    self._informant, reply = address, other
        self._brokers = _addresses(reply.brokers) or self._brokers
        self._controller_id = reply.controller_id
        if any(topic.error_code for topic in reply.topics):
            for name in [name for name, topic in self._topics.items() if topic.error_code][:-MAX_MISSING_TOPICS]:
                del self._topics[name]
        for topic in reply.topics:
            topic.partitions.sort(key=lambda partition: partition.partition_index)
            self._topics[topic.name or ""] = topic
        self._note_leaders(reply)
        return reply.topics

    def note_deleted(self, name: str) -> None:
        """So that a broker which still has the topic is not taken to know better."""
        self._topics[name] = MetadataResponse.Topic(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, name)

    def note_hint(
        self,
        partition: TopicPartition,
        hint: ProduceResponse.CurrentLeader | FetchResponse.CurrentLeader | None,
        endpoints: Iterable[ProduceResponse.NodeEndpoint | FetchResponse.NodeEndpoint],
    ) -> None:
        """A broker that refuses a partition may say who leads it."""
        topic = self._topics.get(partition.topic)
        if topic and hint and (address := (self._brokers | _addresses(endpoints)).get(hint.leader_id)):
            self._note_leader(topic.topic_id, partition, hint.leader_epoch, address)

    def topic(self, name: str) -> MetadataResponse.Topic:
        """As last refreshed. Raises the topic's error, if it had one."""
        if (topic := self._topics.get(name)) is None:
            raise refusal(ErrorCode.LEADER_NOT_AVAILABLE, f"topic {name}")
        if topic.error_code == ErrorCode.TOPIC_AUTHORIZATION_FAILED:
            raise DeniedError(topic.error_code, f"this user lacks describe on topic {name}, or create if it is new")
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
        """The newest that we have heard of. Raises BrokerError if there is none."""
        topic = self.topic(partition.topic)
        if (known := self._leaders.get((topic.topic_id, partition))) is None:
            raise refusal(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, str(partition))
        if (address := known[1]) is None:
            raise BrokerError(ErrorCode.LEADER_NOT_AVAILABLE, f"{partition} has no leader")
        return address

    def has_moved(self, partition: TopicPartition, old_leader: Address) -> bool:
        try:
            return self.leader(partition) != old_leader
        except BrokerError:
            return False

    def _newly_missing(self, reply: MetadataResponse) -> int:
        known = (self._topics.get(topic.name or "") for topic in reply.topics if topic.error_code in MISSING_TOPIC)
        return sum(topic is None or topic.error_code not in MISSING_TOPIC for topic in known)

    def _note_leaders(self, reply: MetadataResponse) -> None:
        brokers = _addresses(reply.brokers)
        for topic in reply.topics:
            for each in topic.partitions:
                partition = TopicPartition(topic.name or "", each.partition_index)
                self._note_leader(topic.topic_id, partition, each.leader_epoch, brokers.get(each.leader_id))

    def _note_leader(self, topic_id: Uuid, partition: TopicPartition, epoch: int, address: Address | None) -> None:
        known_epoch, _ = self._leaders.get((topic_id, partition), (epoch, None))
        if epoch >= known_epoch or topic_id == NO_UUID:  # Without an id, a topic made again looks like a stale one.
            self._leaders[topic_id, partition] = epoch, address


def _ask_about(topics: Collection[str] | None, create: bool = False) -> MetadataRequest:
    named = None if topics is None else [MetadataRequest.Topic(name=checked_name(name, "topic")) for name in topics]
    return MetadataRequest(named, allow_auto_topic_creation=create)


def _addresses(
    brokers: Iterable[MetadataResponse.Broker | ProduceResponse.NodeEndpoint | FetchResponse.NodeEndpoint],
) -> dict[int, Address]:
    return {broker.node_id: Address(broker.host, broker.port) for broker in brokers}
