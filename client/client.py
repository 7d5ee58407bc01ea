"""The client's front door: `connect`, and the object that it gives."""

import os
import re
import ssl
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from operator import index
from typing import Any, get_args

from logbroker.client import acls, brokers, groups, quotas, topics
from logbroker.client.acls import Acl
from logbroker.client.background import Backstage, plain_nursery
from logbroker.client.cluster import Cluster, TopicPartition, checked_name
from logbroker.client.connection import Dial, parse_addresses
from logbroker.client.consumer import Consumer, GroupProtocol, Joining, Picking, open_consumer
from logbroker.client.errors import BrokerError
from logbroker.client.fallback.plan import make_plan
from logbroker.client.groups import GroupInfo, GroupSummary, OffsetChange
from logbroker.client.login import Credentials, credentials_of
from logbroker.client.membership.contract import Timeouts
from logbroker.client.pool import Pool
from logbroker.client.producer import Compression, Producer, open_producer
from logbroker.client.queues import admin as queues
from logbroker.client.queues.admin import QueueInfo
from logbroker.client.queues.queue import Queue
from logbroker.client.queues.shared import Shared
from logbroker.client.quotas import Quota
from logbroker.client.replay import Replay, open_replay
from logbroker.client.rights import Names, entries_for
from logbroker.client.times import Duration, Position, parse_position
from logbroker.client.tls import dial_with
from logbroker.client.topics import Setting, TopicInfo, TopicSummary
from logbroker.client.transactions.block import make_terms
from logbroker.client.values import Encoding
from logbroker.wire.admin_calls import ClusterStatus, Drain, Election, ElectStale, Move, Rebalance, Status, Undrain
from logbroker.wire.errors import ErrorCode
from logbroker.wire.lag_calls import Lag, MeasureLag
from logbroker.wire.queue_calls import AlterQueue, CreateQueue


class Client:
    """A cluster, for any number of tasks to share. Its calls raise BrokerError or UnavailableError.

    A cancelled call leaves the client usable; a change that it had asked for may still be made.
    """

    def __init__(self, cluster: Cluster, shared: Shared) -> None:
        self._cluster = cluster
        self._shared = shared

    @property
    def bootstrap(self) -> str:
        """Where this client found the cluster: the `bootstrap.servers` for any other Kafka client."""
        return ",".join(map(str, self._cluster.bootstrap))

    def producer(
        self,
        *,
        encoding: Encoding = "cbor",
        compression: Compression = "lz4",
        buffer_bytes: int = 32 * 2**20,
        standby: str | None = None,
        spool: str | os.PathLike[str] | None = None,
        spool_bytes: int = 2**30,
        backfill: str | Mapping[str, str] | None = None,
        fall_back_after: Duration = 2,
        transactional_id: str | None = None,
        transaction_timeout: Duration = 60,
    ) -> AbstractAsyncContextManager[Producer]:
        """Leaving the block waits for every record, and raises DeliveryError if any was not stored.

        While the cluster is full, or has been away for `fall_back_after`, records go to the `standby` cluster, or else
        to the folder `spool`. From there they are sent later, to their own topic or to the `backfill` topic.

        With a `transactional_id` it fences earlier producers of that id, and sends only inside transactions. The broker
        aborts one that lasts longer than `transaction_timeout`.
        """
        plan = make_plan(self._cluster, standby, spool, spool_bytes, backfill, fall_back_after)
        terms = make_terms(transactional_id, transaction_timeout)
        return open_producer(self._cluster, encoding, compression, buffer_bytes, plan, terms)

    def consumer(
        self,
        topic: str | Sequence[str] | None = None,
        *,
        group: str | None = None,
        pattern: str | re.Pattern[str] | None = None,
        assign: Iterable[tuple[str, int]] | None = None,
        since: Position = "earliest",
        follow: bool = True,
        protocol: GroupProtocol = "auto",
        session_timeout: float = 30,
        rebalance_timeout: float = 300,
        transactional: bool = False,
        uncommitted: bool = False,
        database: Callable[[], Any] | None = None,
    ) -> AbstractAsyncContextManager[Consumer]:
        """Joins `group`, and reads this member's share from where the group left off, or else from `since`.

        It reads `topic`, or the topics whose whole name matches `pattern`. With `assign` it reads just those partitions
        and joins nothing; a `group` then only keeps the offsets.

        Without `follow`, it ends once its share is read up to where the log ended on entry. Leaving the block commits
        what was processed and hands the share to the other members.

        A `transactional` one commits only through `producer.transaction(consumer)`. With `uncommitted` it also reads
        the records of open and aborted transactions. With `database`, a function that opens a sqlite3 or psycopg
        connection, the offsets are kept there, and the consumer is read by its `work`.
        """
        if [topic, pattern, assign].count(None) != 2:
            raise ValueError("a consumer takes one of `topic`, `pattern` and `assign`")
        if protocol not in get_args(GroupProtocol):
            raise ValueError(f"the protocol is auto, consumer or classic, not {protocol!r}")
        timeouts = Timeouts(_as_ms(session_timeout, "session"), _as_ms(rebalance_timeout, "rebalance"))
        group = None if group is None else checked_name(group, "group")
        if transactional and group is None:
            raise ValueError("a transactional consumer needs a `group` to keep its offsets")
        if database is not None and (transactional or group is None):
            raise ValueError("a consumer with a `database` needs a `group`, and cannot also be `transactional`")
        plan: Joining | Picking
        if assign is not None:
            plan = Picking(group, _partitions(assign))
        elif group is None:
            raise ValueError("a consumer needs a `group`, or partitions in `assign`; `replay` reads with neither")
        else:
            plan = Joining(group, _compiled(pattern) if topic is None else _names(topic), protocol, timeouts)
        return open_consumer(self._cluster, plan, parse_position(since), follow, transactional, uncommitted, database)

    def replay(
        self,
        topic: str | Sequence[str],
        *,
        since: Position = "earliest",
        until: Position | None = None,
        key: str | bytes | None = None,
        partition: int | None = None,
        follow: bool = False,
        uncommitted: bool = False,
    ) -> AbstractAsyncContextManager[Replay]:
        """Reads from `since` to just before `until`, or to the log's end as of now. With `follow`, it never ends.

        The log ends where its oldest open transaction begins. With `uncommitted`, open and aborted ones are read too.
        """
        if follow and until is not None:
            raise ValueError("a replay that follows the log has no `until`")
        end = None if follow else parse_position("latest" if until is None else until)
        raw_key = key.encode() if isinstance(key, str) else key
        return open_replay(self._cluster, _names(topic), parse_position(since), end, raw_key, partition, uncommitted)

    async def create_topic(
        self,
        name: str,
        *,
        partitions: int | None = None,
        replicas: int | None = None,
        settings: Mapping[str, Setting] | None = None,
        exist_ok: bool = False,
    ) -> None:
        """What is left out takes the broker's default. With `exist_ok`, a topic of that name is left as it is."""
        try:
            await topics.create(self._cluster, name, partitions, replicas, settings or {})
        except BrokerError as error:
            if not exist_ok or error.code != ErrorCode.TOPIC_ALREADY_EXISTS:
                raise
            await topics.await_topic(self._cluster, name)

    async def list_topics(self) -> list[TopicSummary]:
        """By name, without the broker's internal ones."""
        return await topics.summarize(self._cluster)

    async def describe_topic(self, name: str) -> TopicInfo:
        return await topics.describe(self._cluster, name)

    async def configure_topic(self, name: str, settings: Mapping[str, Setting | None]) -> None:
        """Changes these settings and no others. None puts one back to its default."""
        await topics.configure(self._cluster, name, settings)

    async def grow_topic(self, name: str, partitions: int) -> None:
        """Raises the partition count to `partitions`. Most keys then go to another partition than before."""
        await topics.grow(self._cluster, name, partitions)

    async def trim_topic(self, name: str, before: Position, *, partition: int | None = None) -> dict[int, int]:
        """Removes the records before a position for good, and returns each partition's new start offset."""
        return await topics.trim(self._cluster, name, parse_position(before), partition)

    async def close_topic(self, name: str, reason: str) -> None:
        """Has new records refused with `reason`, which waiting tickets learn too. Reading goes on."""
        await topics.close(self._cluster, name, reason)

    async def open_topic(self, name: str) -> None:
        """Undoes `close_topic`."""
        await topics.reopen(self._cluster, name)

    async def delete_topic(self, name: str) -> None:
        await topics.delete(self._cluster, name)

    async def list_groups(self) -> list[GroupSummary]:
        return await groups.summarize(self._cluster)

    async def describe_group(self, name: str) -> GroupInfo:
        return await groups.describe(self._cluster, name)

    async def reset_group(
        self,
        name: str,
        to: Position,
        *,
        topic: str | Sequence[str] | None = None,
        partition: int | None = None,
        dry_run: bool = False,
    ) -> list[OffsetChange]:
        """Moves a group that has no members, in `topic` or else in all that it has read, but never outside the log."""
        names = _names(topic) if topic else []
        return await groups.reset(self._cluster, name, parse_position(to), names, partition, dry_run)

    async def delete_group(self, name: str) -> None:
        """Forgets a group that has no members, and its offsets."""
        await groups.delete(self._cluster, name)

    async def lag(self, group: str | None = None) -> list[Lag]:
        """How far behind each group and queue is, or just the one named: a row for each topic that it reads."""
        return await brokers.ask(self._cluster, MeasureLag(None if group is None else checked_name(group, "group")))

    def queue(self, name: str, *, encoding: Encoding = "cbor") -> Queue:
        """This asks the broker nothing. `encoding` is for the values that are put, and for the results of calls."""
        return Queue(self._shared, checked_name(name, "queue"), encoding)

    async def create_queue(
        self,
        name: str,
        *,
        topics: str | Sequence[str] | None = None,
        attempts: int | None = None,
        retry_after: Duration | None = None,
        max_retry_after: Duration | None = None,
        visibility: Duration | None = None,
        dead_letter: str | None = None,
        match: str | None = None,
        combine: Duration | None = None,
        rate: int | None = None,
        heavy_fan_out: int | None = None,
        max_waiting: int | None = None,
        exist_ok: bool = False,
    ) -> None:
        """`topics` are its lanes, highest first, and are created if missing. With none, it gets one of its own name.

        What is left out takes the default. With `exist_ok`, a queue of that name is left as it is.
        """
        settings = queues.given_settings(
            attempts=attempts, retry_after=retry_after, max_retry_after=max_retry_after, visibility=visibility,
            dead_letter=dead_letter, match=match, combine=combine, rate=rate, heavy_fan_out=heavy_fan_out,
            max_waiting=max_waiting,
        )  # fmt: skip
        lanes = [] if topics is None else _names(topics)
        with queues.in_our_words():
            await self._shared.directory.change(
                CreateQueue(checked_name(name, "queue"), lanes, settings, bool(exist_ok))
            )

    async def configure_queue(
        self,
        name: str,
        *,
        topics: str | Sequence[str] | None = None,
        attempts: int | None = None,
        retry_after: Duration | None = None,
        max_retry_after: Duration | None = None,
        visibility: Duration | None = None,
        dead_letter: str | None = None,
        match: str | None = None,
        combine: Duration | None = None,
        rate: int | None = None,
        heavy_fan_out: int | None = None,
        max_waiting: int | None = None,
        reset: Iterable[str] = (),
    ) -> None:
        """What is left out stays. `reset` names the settings to put back to their defaults."""
        settings = queues.given_settings(
            attempts=attempts, retry_after=retry_after, max_retry_after=max_retry_after, visibility=visibility,
            dead_letter=dead_letter, match=match, combine=combine, rate=rate, heavy_fan_out=heavy_fan_out,
            max_waiting=max_waiting,
        )  # fmt: skip
        lanes, changes = None if topics is None else _names(topics), queues.with_resets(settings, reset)
        with queues.in_our_words():
            await self._shared.directory.change(AlterQueue(checked_name(name, "queue"), lanes, changes))

    async def list_queues(self) -> list[QueueInfo]:
        """By name."""
        return await queues.describe_all(self._cluster)

    async def describe_queue(self, name: str) -> QueueInfo:
        return await queues.describe(self._cluster, name)

    async def delete_queue(self, name: str) -> None:
        """Forgets a queue that has no workers, and which of its jobs were done. Its topics stay."""
        await self._shared.directory.delete(checked_name(name, "queue"))

    async def set_quota(
        self,
        *,
        user: str | None = None,
        client_id: str | None = None,
        producer_byte_rate: float | None = None,
        producer_record_rate: float | None = None,
        consumer_byte_rate: float | None = None,
        refuse: bool | None = None,
        reset: Iterable[str] = (),
    ) -> None:
        """Limits a user, a client id or a pair of them, where "*" is the default for each. Rates are per second.

        What is left out stays. `reset` names the limits to remove. With `refuse`, writes over the quota are refused
        rather than slowed.
        """
        changes = quotas.changes_from(
            refuse, reset, producer_byte_rate=producer_byte_rate, producer_record_rate=producer_record_rate,
            consumer_byte_rate=consumer_byte_rate,
        )  # fmt: skip
        await quotas.alter(self._cluster, user, client_id, changes)

    async def list_quotas(self) -> list[Quota]:
        """By user, then client id."""
        return await quotas.describe_all(self._cluster)

    async def delete_quota(self, *, user: str | None = None, client_id: str | None = None) -> None:
        await quotas.delete(self._cluster, user, client_id)

    async def grant(
        self,
        user: str,
        *rights: str,
        topic: Names = None,
        group: Names = None,
        queue: Names = None,
        transactional_id: Names = None,
        host: str = "*",
        deny: bool = False,
    ) -> list[Acl]:
        """Returns the ACLs that the `rights` stand for: "produce", "consume", "call", "monitor", "admin", or any of
        Kafka's operations. A name that ends in "*" is a prefix. With `deny` they are denials, which outweigh grants.
        """
        names = {"topic": topic, "group": group, "queue": queue, "transactional id": transactional_id}
        return await acls.add(self._cluster, await entries_for(self._cluster, user, rights, names, host, deny))

    async def revoke(
        self,
        user: str,
        *rights: str,
        topic: Names = None,
        group: Names = None,
        queue: Names = None,
        transactional_id: Names = None,
        host: str = "*",
        deny: bool = False,
    ) -> list[Acl]:
        """Removes and returns the ACLs that `grant` makes of the same arguments. It is an error if there are none."""
        names = {"topic": topic, "group": group, "queue": queue, "transactional id": transactional_id}
        return await acls.remove(self._cluster, user, await entries_for(self._cluster, user, rights, names, host, deny))

    async def revoke_all(self, user: str) -> list[Acl]:
        """Removes and returns every ACL that names the user, denials too."""
        return await acls.remove(self._cluster, user, None)

    async def list_acls(self, user: str | None = None) -> list[Acl]:
        """All, or those that apply to one user."""
        return await acls.describe_all(self._cluster, user)

    async def cluster_status(self) -> ClusterStatus:
        return await brokers.ask(self._cluster, Status())

    async def drain_broker(self, node: int, *, rate: int | None = None) -> list[Move]:
        """Begins to move all replicas off a broker, running or not, which is given no new ones from now on.

        `rate` is the bytes a second that each broker may send for moves. It stays in force for later ones.
        """
        return await brokers.ask(self._cluster, Drain(index(node), _checked_rate(rate)))

    async def undrain_broker(self, node: int) -> None:
        """Lets a broker have replicas again, and calls off the unfinished moves away from it."""
        await brokers.ask(self._cluster, Undrain(index(node)))

    async def rebalance(self, *, dry_run: bool = False, rate: int | None = None, replicas: int = 1) -> list[Move]:
        """Begins the moves that even out replicas and preferred leaders. `rate` is as for `drain_broker`.

        Each partition that has fewer than `replicas` gains as many.
        """
        return await brokers.ask(self._cluster, Rebalance(bool(dry_run), _checked_rate(rate), index(replicas)))

    async def elect_stale(self, topic: str, partition: int, *, dry_run: bool = False) -> Election:
        """Makes the longest running copy of an offline partition its leader. Acknowledged records may be lost."""
        call = ElectStale(checked_name(topic, "topic"), index(partition), bool(dry_run))
        return await brokers.ask(self._cluster, call)


def cluster_of(client: Client) -> Cluster:
    """For our own tools. This is no method, as those are public."""
    return client._cluster


def connect(
    bootstrap: str = "127.0.0.1:9092",
    *,
    client_id: str = "logbroker",
    timeout: float = 60,
    offline_ok: bool = False,
    tls: bool | ssl.SSLContext = False,
    user: str | None = None,
    password: str | None = None,
) -> AbstractAsyncContextManager[Client]:
    """Finds the cluster through `host:port[,host:port...]`, and raises UnavailableError at once if none answers.

    From then on, a call that meets trouble keeps trying for `timeout` seconds. With `offline_ok` it asks nothing
    yet, so that a producer with a spool or a standby can start while the cluster is away.

    With `tls=True` it trusts the system's authorities; a context can name others, and a client certificate.
    With `user` and `password` it logs in, also to a standby, and raises LoginError at once if they are wrong.
    """
    return open_client(bootstrap, dial_with(tls), client_id, timeout, offline_ok, credentials_of(user, password))


@asynccontextmanager
async def open_client(
    bootstrap: str,
    dial: Dial,
    client_id: str,
    timeout_s: float,
    offline_ok: bool = False,
    credentials: Credentials | None = None,
) -> AsyncIterator[Client]:
    """`connect`, over any network."""
    if not timeout_s > 0:
        raise ValueError(f"the time-out must be above 0, not {timeout_s}")
    cluster = Cluster(parse_addresses(bootstrap), dial, checked_name(client_id, "client"), timeout_s, credentials)
    try:
        if not offline_ok:
            await cluster.refresh([])
        async with plain_nursery() as nursery:
            with closing(Backstage(nursery)) as backstage:
                yield Client(cluster, Shared(cluster, Pool(dial, client_id, timeout_s, credentials), backstage))
    finally:
        await cluster.close()


def _names(topic: str | Sequence[str]) -> list[str]:
    if not (names := [topic] if isinstance(topic, str) else list(dict.fromkeys(topic))):
        raise ValueError("at least one topic must be named")
    return [checked_name(name, "topic") for name in names]


def _partitions(pairs: Iterable[tuple[str, int]]) -> list[TopicPartition]:
    try:
        partitions = {TopicPartition(topic, index(partition)) for topic, partition in pairs}
    except (TypeError, ValueError):
        raise TypeError('`assign` takes pairs of topic and partition, such as [("readings", 0)]') from None
    _names([each.topic for each in partitions])
    return sorted(partitions)


def _compiled(pattern: str | re.Pattern[str] | None) -> re.Pattern[str]:
    if not isinstance(getattr(pattern, "pattern", pattern), str) or pattern is None:
        raise TypeError("a pattern is a regular expression over str")
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ValueError(f"the pattern {pattern!r} is not a regular expression: {error}") from None


def _as_ms(timeout_s: float, kind: str) -> int:
    if not 0.001 <= timeout_s < 2**31 / 1000:
        raise ValueError(f"{timeout_s} seconds cannot be a {kind} time-out")
    return int(timeout_s * 1000)


def _checked_rate(rate: int | None) -> int | None:
    if rate is not None and not (isinstance(rate, int) and 0 < rate < 2**63):
        raise ValueError(f"a rate is a whole number of bytes a second above 0, not {rate!r}")
    return rate
