"""Builds a broker from its parts, and runs them in one nursery."""

import logging
import resource
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random, SystemRandom

import trio

from logbroker.coordinators.groups.coordinator import GroupCoordinator
from logbroker.metadata import model
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.ids import ProducerIdSource, ensure_cluster_id, new_uuid
from logbroker.metadata.sqlite import SqliteStore
from logbroker.metadata.store import Store, StoreError
from logbroker.partition.disk import Disk, LocalDisk
from logbroker.partition.folder import DataFolder, UnusableFolder
from logbroker.partition.storage import Storage
from logbroker.replication.replicas import Replicas
from logbroker.server import table
from logbroker.server.call import Call
from logbroker.server.listener import Server
from logbroker.server.network import Address, Bound, Network, TcpNetwork
from logbroker.wire.errors import KafkaError

logger = logging.getLogger(__name__)

NODE_ID = 1
_WILDCARD_HOSTS = ("0.0.0.0", "::")
_EFFECTS_GRACE_S = 30
_REPLIES_GRACE_S = 1
_SPARE_DESCRIPTORS = 64


class CannotStart(Exception):
    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause)
        self.advice = advice


def _descriptor_limit() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 2**16 if soft == resource.RLIM_INFINITY else min(soft, 2**16)


@dataclass(frozen=True)
class Config:
    data_dir: Path
    listen: Address
    advertise: Address | None = None
    max_descriptors: int = field(default_factory=_descriptor_limit)
    """A quarter is for the logs' files, and nearly all the rest for connections."""


@dataclass(frozen=True)
class Seams:
    """All that the broker asks of the world. Tests replace these to inject faults."""

    disk: Disk = field(default_factory=LocalDisk)
    network: Network = field(default_factory=TcpNetwork)
    wall_clock: Callable[[], int] = lambda: time.time_ns() // 1_000_000
    open_store: Callable[[Path], Store] = lambda data_dir: SqliteStore(data_dir / "metadata.sqlite3")
    random: Random = field(default_factory=SystemRandom)


@dataclass(frozen=True)
class Broker:
    listening: Address
    advertised: Address
    cluster: Cluster
    replicas: Replicas
    groups: GroupCoordinator


@asynccontextmanager
async def open_broker(config: Config, seams: Seams | None = None) -> AsyncIterator[Broker]:
    """Runs a broker for the length of the block. Raises CannotStart.

    Leaving normally finishes and answers the writes in flight. Cancellation stops it as a crash would, which loses
    nothing that was acknowledged as synced.
    """
    seams = seams or Seams()
    async with AsyncExitStack() as stack:
        bound = await _listen(seams.network, config.listen)
        for listener in bound.listeners:
            stack.push_async_callback(trio.aclose_forcefully, listener)
        listening = Address(config.listen.host, bound.port)
        advertised = config.advertise or _reachable(listening)
        try:
            folder = await seams.disk.offload(partial(DataFolder, seams.disk, config.data_dir, new_uuid(seams.random)))
            stack.callback(folder.close)
            store = await stack.enter_async_context(aclosing(seams.open_store(config.data_dir)))
            cluster = Cluster(store, model.Broker(NODE_ID, *advertised), seams.random)
            await _load_metadata(cluster, folder, seams.disk)
        except UnusableFolder as error:
            raise CannotStart(str(error), error.advice) from None

        max_files = max(8, config.max_descriptors // 4)
        storage = Storage(seams.disk, folder, seams.wall_clock, max_files)
        stack.callback(storage.close)
        replicas = Replicas(cluster, storage)
        groups = GroupCoordinator(cluster, replicas, seams.wall_clock, seams.random)
        new_call = partial(Call, cluster, replicas, groups, ProducerIdSource(cluster, seams.wall_clock), table.ROUTES)
        server = Server(storage, new_call, max(8, config.max_descriptors - max_files - _SPARE_DESCRIPTORS))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(cluster.run)
            nursery.start_soon(storage.run)
            await nursery.start(replicas.run)
            await nursery.start(groups.run)
            nursery.start_soon(server.run, bound.listeners)
            yield Broker(listening, advertised, cluster, replicas, groups)
            await _finish_writes(server, storage)
            nursery.cancel_scope.cancel()


async def _listen(network: Network, address: Address) -> Bound:
    try:
        return await network.listen(address)
    except OSError as error:
        cause = f"cannot listen on {address}: {(error.strerror or str(error)).lower()}"
        raise CannotStart(cause, "Stop whatever uses that address, or pass another --listen.") from None


def _reachable(listening: Address) -> Address:
    return Address(socket.gethostname(), listening.port) if listening.host in _WILDCARD_HOSTS else listening


async def _load_metadata(cluster: Cluster, folder: DataFolder, disk: Disk) -> None:
    """Also ties a new folder to its cluster, and refuses metadata that is not the folder's own."""
    try:
        await cluster.load()
        if folder.identity.cluster_id is None:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(cluster.run)
                cluster_id = await ensure_cluster_id(cluster)
                nursery.cancel_scope.cancel()
            await disk.offload(partial(folder.bind, cluster_id))
    except* (StoreError, KafkaError, OSError) as errors:
        advice = "Upgrade logbroker if the format is newer; else check the disk, or restore the folder from a backup."
        raise UnusableFolder(folder.path, str(errors.exceptions[0]), advice) from None
    if cluster.id != folder.identity.cluster_id:
        cause = f"its metadata is missing, or is not that of cluster {folder.identity.cluster_id}"
        raise UnusableFolder(folder.path, cause, "Restore metadata.sqlite3 from a backup; no records were touched.")


async def _finish_writes(server: Server, storage: Storage) -> None:
    with trio.move_on_after(_EFFECTS_GRACE_S):
        await server.stop_taking_requests()
    await storage.checkpoint()
    # What is still unanswered after this is a member waiting for its group, or a client that does not read.
    with trio.move_on_after(_REPLIES_GRACE_S):
        await server.all_answered()
