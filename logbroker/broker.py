"""Builds a broker from its parts, and runs them in one nursery."""

import importlib
import ipaddress
import logging
import resource
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from random import Random, SystemRandom

import trio

from logbroker.coordinators.groups.coordinator import GroupCoordinator
from logbroker.coordinators.lag.service import LagService
from logbroker.coordinators.queues.service import Queues
from logbroker.coordinators.transactions.service import TransactionCoordinator
from logbroker.metadata import model
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.ids import ProducerIdSource, new_uuid
from logbroker.metadata.membership import Membership
from logbroker.metadata.sqlite import STORE_FILE, SqliteStore
from logbroker.metadata.store import CannotServe, Store, StoreError
from logbroker.partition.disk import Disk, LocalDisk
from logbroker.partition.folder import DataFolder, UnusableFolder
from logbroker.partition.storage import Storage
from logbroker.replication import enrolment
from logbroker.replication.calling import Caller
from logbroker.replication.hosting import Hosting
from logbroker.replication.replicas import Replicas
from logbroker.replication.steward import Steward
from logbroker.replication.switchboard import Switchboard
from logbroker.replication.trust import Trust
from logbroker.server import table
from logbroker.server.access.authorizer import Authorizer
from logbroker.server.admin import internal_topics
from logbroker.server.admin.cuts import Cuts
from logbroker.server.admission.backlog.meter import Surroundings
from logbroker.server.admission.backlog.service import Backlogs
from logbroker.server.admission.traffic import Traffic
from logbroker.server.call import Services
from logbroker.server.listener import Server
from logbroker.server.login import startup
from logbroker.server.login.service import Logins
from logbroker.server.meters import Meters
from logbroker.server.network import Address, Bound, Inside, Network, TcpNetwork
from logbroker.server.tls.certificates import Certificates
from logbroker.server.tls.network import TlsNetwork
from logbroker.wire.errors import KafkaError

logger = logging.getLogger(__name__)

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_HANDOVER_GRACE_S = 10
_REDIRECT_S = 0.25
_EFFECTS_GRACE_S = 30
_REPLIES_GRACE_S = 1
_STORE_GRACE_S = 2
_STORE_RETRY_S = 0.5
_SPARE_DESCRIPTORS = 64
_LOAD_PATTERNS_AFTER_S = 1


def descriptor_limit() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 2**16 if soft == resource.RLIM_INFINITY else min(soft, 2**16)


def resident_bytes() -> int:
    """This process's own, without the files that it maps. 0 where the system does not say."""
    try:
        _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_bytes().split())
    except OSError:
        return 0
    return (resident - shared) * resource.getpagesize()


@dataclass(frozen=True)
class Config:
    data_dir: Path
    listen: Address
    advertise: Address | None = None
    node_id: int = 1
    rack: str | None = None
    max_descriptors: int = field(default_factory=descriptor_limit)
    """A quarter is for the logs' files, and nearly all the rest for connections."""
    tls: Certificates | None = None
    auth: bool = False
    login_setup: startup.LoginSetup = field(default_factory=startup.LoginSetup)


@dataclass(frozen=True)
class Seams:
    """All that the broker asks of the world. Tests replace these to inject faults."""

    disk: Disk = field(default_factory=LocalDisk)
    network: Network = field(default_factory=TcpNetwork)
    wall_clock: Callable[[], int] = lambda: time.time_ns() // 1_000_000
    open_store: Callable[[Path], Store] = lambda data_dir: SqliteStore(data_dir / STORE_FILE)
    open_shared_store: Callable[[], Store] | None = None
    """With this, the broker is one of a cluster."""
    random: Random = field(default_factory=SystemRandom)
    resident_bytes: Callable[[], int] = lambda: 0
    """The process's memory, if the broker has the process to itself."""


@dataclass(frozen=True)
class Broker:
    listening: Address
    advertised: Address
    cluster: Cluster
    replicas: Replicas
    groups: GroupCoordinator
    queues: Queues
    traffic: Traffic
    logins: Logins
    authorizer: Authorizer
    dial: Callable[[str, int], Awaitable[trio.abc.Stream]]
    """How the rest of this process reaches any broker of the cluster."""


@asynccontextmanager
async def open_broker(config: Config, seams: Seams | None = None) -> AsyncIterator[Broker]:
    """Runs a broker for the length of the block. Raises CannotServe, at the start or later.

    Leaving normally hands leadership over, then finishes and answers the writes in flight. Cancellation stops the
    broker as a crash would.
    """
    seams = seams or Seams()
    if config.tls:
        seams = replace(seams, network=TlsNetwork(seams.network, config.tls))
    async with AsyncExitStack() as stack:
        bound = await _listen(seams.network, config.listen)
        for listener in bound.listeners:
            stack.push_async_callback(trio.aclose_forcefully, listener)
        try:
            folder = await seams.disk.offload(partial(DataFolder, seams.disk, config.data_dir, new_uuid(seams.random)))
        except UnusableFolder as error:
            raise CannotServe(str(error), error.advice) from None
        stack.callback(folder.close)
        enrolment.check_flags(folder, config.node_id, shared_store=seams.open_shared_store is not None)
        store = seams.open_shared_store() if seams.open_shared_store else seams.open_store(config.data_dir)
        parts = _Parts(config, seams, bound, folder, await stack.enter_async_context(aclosing(store)))
        stack.callback(parts.storage.close)
        await stack.enter_async_context(parts.caller)
        try:
            async with trio.open_nursery() as nursery:
                yield await parts.start(nursery)
                await parts.stop()
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            cause: BaseException | None = group.subgroup(CannotServe)
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            if cause:
                with suppress(OSError):
                    await parts.trust.note_revision()
            raise cause or group from None


def is_loopback(host: str) -> bool:
    """Whether only this machine could reach a broker that listens there. It may block, and raises CannotServe."""
    try:
        return all(ipaddress.ip_address(found[4][0]).is_loopback for found in socket.getaddrinfo(host, None))
    except (socket.gaierror, UnicodeError):
        raise CannotServe(f"cannot listen on {host}: no such host", "Pass another --listen.") from None


async def _listen(network: Network, address: Address) -> Bound:
    try:
        return await network.listen(address)
    except OSError as error:
        cause = f"cannot listen on {address}: {(error.strerror or str(error)).lower()}"
        raise CannotServe(cause, "Stop whatever uses that address, or pass another --listen.") from None


def reachable(listening: Address) -> Address:
    return Address(socket.gethostname(), listening.port) if listening.host in _LOOPBACK_FOR else listening


async def _load_patterns() -> None:
    """Not at the start, which it would slow; nor at the first pattern, when there may be no descriptor to read it."""
    while True:
        await trio.sleep(_LOAD_PATTERNS_AFTER_S)
        with suppress(ImportError, OSError):
            importlib.import_module("re2")
            return


class _Parts:
    def __init__(self, config: Config, seams: Seams, bound: Bound, folder: DataFolder, store: Store) -> None:
        self._config, self._seams, self._bound, self._folder = config, seams, bound, folder
        self._listening = Address(config.listen.host, bound.port)
        self._advertised = config.advertise or reachable(self._listening)
        incarnation, max_files = seams.random.randrange(1, 2**63), max(8, config.max_descriptors // 4)
        me = model.Broker(config.node_id, *self._advertised, config.rack, incarnation, folder.identity.storage_id)
        cluster = self._cluster = Cluster(store, me, seams.random)
        self.storage = Storage(seams.disk, folder, seams.wall_clock, max_files)
        self._membership = Membership(cluster)
        self.trust = Trust(cluster, seams.disk, folder)
        self._replicas = Replicas(cluster, self.storage, seams.network.connect)
        self._steward = Steward(cluster, self._replicas, self._membership)
        self.caller = Caller(cluster, seams.network.connect)
        switchboard = Switchboard(config.node_id, self.caller)
        groups = GroupCoordinator(cluster, self._replicas, switchboard, seams.wall_clock, seams.random)
        queues = Queues(cluster, self._replicas, switchboard, seams.wall_clock)
        self._lag = LagService(cluster, self._replicas, switchboard, groups, queues, seams.wall_clock)
        backlogs = Backlogs(Surroundings(cluster, self._replicas, switchboard, queues))
        producer_ids = ProducerIdSource(cluster, seams.wall_clock)
        transactions = TransactionCoordinator(
            cluster, self._replicas, switchboard, groups, producer_ids, seams.wall_clock
        )
        traffic = Traffic(cluster, self.storage, switchboard, seams.resident_bytes)
        self._services = Services(
            cluster,
            self._replicas,
            switchboard,
            groups,
            queues,
            transactions,
            backlogs,
            producer_ids,
            traffic,
            table.ROUTES,
            Meters(),
            Authorizer(cluster, groups, config.auth),
            Logins(cluster, config.auth),
            Cuts(cluster, self._replicas, transactions.pauses),
        )
        self._server = Server(self._services, max(8, config.max_descriptors - max_files - _SPARE_DESCRIPTORS))
        self._in_cluster = trio.CancelScope()
        self._inside = Inside() if config.tls else None

    async def start(self, nursery: trio.Nursery) -> Broker:
        cluster, seams = self._cluster, self._seams
        if self._config.tls:
            nursery.start_soon(self._config.tls.watch)
        await self._with_store(cluster.load)
        nursery.start_soon(cluster.run)
        open_local = partial(seams.open_store, self._config.data_dir) if seams.open_shared_store else None
        await self._with_store(partial(enrolment.enrol, cluster, seams.disk, self._folder, open_local))
        await self.trust.check_store()
        await self._with_store(partial(startup.settle, cluster, self._config.auth, self._config.login_setup))
        nursery.start_soon(self.storage.run)
        await nursery.start(self._take_part)
        await nursery.start(self._services.groups.run)
        await nursery.start(self._services.queues.run)
        await nursery.start(self._services.transactions.run)
        await nursery.start(self._services.backlogs.run)
        await nursery.start(self._services.cuts.run)
        nursery.start_soon(self._lag.run)
        nursery.start_soon(_load_patterns)
        nursery.start_soon(self._services.producer_ids.run)
        nursery.start_soon(self._services.traffic.run)
        nursery.start_soon(self._server.run, [*self._bound.listeners, *filter(None, [self._inside])])
        services = self._services
        return Broker(
            self._listening,
            self._advertised,
            cluster,
            self._replicas,
            services.groups,
            services.queues,
            services.traffic,
            services.logins,
            services.authorizer,
            self._dial,
        )

    async def _dial(self, host: str, port: int) -> trio.abc.Stream:
        if (host, port) == self._advertised:  # Which may lead here only from outside.
            if self._inside:
                return await self._inside.connect()
            host, port = _LOOPBACK_FOR.get(self._listening.host, self._listening.host), self._listening.port
        return await self._seams.network.connect(host, port)

    async def stop(self) -> None:
        if len(self._cluster.brokers) > 1:
            await self._hand_over()
        self._services.backlogs.stop_holding()
        with trio.move_on_after(_EFFECTS_GRACE_S):
            await self._server.stop_taking_requests()
        await self.storage.checkpoint()
        # What is still unanswered after this is a member waiting for its group, or a client that does not read.
        with trio.move_on_after(_REPLIES_GRACE_S):
            await self._server.all_answered()
        self._in_cluster.cancel()
        await self.storage.checkpoint()
        with suppress(OSError):
            if self.storage.is_all_synced() and not self._replicas.offline:
                await self.trust.note_all_synced()
        with trio.move_on_after(_STORE_GRACE_S), suppress(StoreError):
            await self.trust.stamp()
            await self._cluster.store.release()

    async def _take_part(self, task_status: trio.TaskStatus[None]) -> None:
        with self._in_cluster:
            async with trio.open_nursery() as nursery:
                # First, so that a broker with another's node id stops before it has changed anything.
                await nursery.start(self._membership.run)
                await self._with_store(self.trust.confess)
                await nursery.start(Hosting(self._cluster, self._replicas, self.trust).run)
                nursery.start_soon(self._replicas.peers.run)
                nursery.start_soon(self._steward.run)
                nursery.start_soon(self.trust.run)
                nursery.start_soon(internal_topics.keep_replicated, self._cluster)
                task_status.started()

    async def _with_store(self, step: Callable[[], Awaitable[None]]) -> None:
        """A shared store is waited for. A local one that fails will not get better."""
        told = False
        while True:
            try:
                return await step()
            except (StoreError, KafkaError, OSError) as error:
                if isinstance(error, OSError) or not self._seams.open_shared_store:
                    advice = f"Upgrade logbroker if the format is newer; else run `lb verify {self._folder.path}`."
                    raise CannotServe(f"cannot use {self._folder.path}: {error}", advice) from None
                if not told:
                    logger.warning("waiting for etcd: %s", error)
                told = True
            await trio.sleep(_STORE_RETRY_S)

    async def _hand_over(self) -> None:
        with trio.move_on_after(_HANDOVER_GRACE_S):
            await self._membership.announce_stopping()
            while self._steward.has_duties():
                with trio.move_on_after(_REDIRECT_S):
                    await self._cluster.changed()
            await trio.sleep(_REDIRECT_S)  # Clients that still write here are told where to go, and not cut off.
