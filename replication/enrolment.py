"""Tying a data folder to its cluster, and refusing metadata that is not its own."""

import logging
from collections.abc import Callable
from contextlib import aclosing
from functools import partial

from msgspec.structs import replace

from logbroker.metadata import model
from logbroker.metadata.cluster import RESTORE_STORE, Cluster, Edit
from logbroker.metadata.ids import ensure_cluster_id
from logbroker.metadata.model import DeletedTopic, Node, PartitionState, Value
from logbroker.metadata.store import CannotServe, Store
from logbroker.partition.disk import Disk
from logbroker.partition.folder import DataFolder

logger = logging.getLogger(__name__)


def check_flags(folder: DataFolder, node_id: int, shared_store: bool) -> None:
    identity = folder.identity
    if identity.shared_store and not shared_store:
        raise _refusal(folder, "it belongs to a cluster whose metadata is in etcd", "Pass that cluster's --etcd.")
    if identity.cluster_id and identity.node_id != node_id and identity.shared_store == shared_store:
        raise _refusal(
            folder, f"it is broker {identity.node_id}'s, not {node_id}'s", f"Pass --node-id {identity.node_id}."
        )


async def enrol(cluster: Cluster, disk: Disk, folder: DataFolder, open_local: Callable[[], Store] | None) -> None:
    """`open_local` opens the folder's own store, and is None if that is the store in use. It can be repeated."""
    identity, shared = folder.identity, open_local is not None
    if identity.cluster_id is None:
        await ensure_cluster_id(cluster)
    elif cluster.id is None and open_local and not identity.shared_store:
        await _move_in(cluster, folder, open_local())
    if identity.cluster_id not in (None, cluster.id):
        if not shared:
            cause = f"its metadata is missing, or is not that of cluster {identity.cluster_id}"
            raise _refusal(
                folder, cause, f"Restore it from a backup, or run `lb verify {folder.path}`; no records were touched."
            )
        found = f"holds cluster {cluster.id}" if cluster.id else "has lost its keys, or never had them"
        raise _refusal(folder, f"it belongs to cluster {identity.cluster_id}, and etcd {found}", RESTORE_STORE)
    bound = replace(identity, cluster_id=cluster.id, node_id=cluster.node_id, shared_store=shared)
    if bound != identity:
        await disk.offload(partial(folder.bind, bound))


async def _move_in(cluster: Cluster, folder: DataFolder, local_store: Store) -> None:
    """Copies a single node's metadata into an empty shared store. The cluster's own key goes last."""
    async with aclosing(local_store):
        alone = Cluster(local_store, cluster.this_broker, cluster.random)
        await alone.load()
    if alone.id != folder.identity.cluster_id:
        raise _refusal(folder, "its metadata.sqlite3 is missing, or is another cluster's", "Restore it from a backup.")
    values = alone.entries()
    identity = values.pop(model.CLUSTER_KEY)
    edit = dict(_renumbered(key, value, folder.identity.node_id, cluster.node_id) for key, value in values.items())

    def plan() -> Edit:
        return {} if cluster.id else edit | {model.CLUSTER_KEY: identity}

    await cluster.change(plan)
    logger.info("copied the metadata of %d topics into etcd", len(alone.topics))


def _renumbered(key: str, value: Value, old: int, new: int) -> tuple[str, Value]:
    def renumber(nodes: tuple[int, ...]) -> tuple[int, ...]:
        return (new,) * len(nodes)

    match value:
        case PartitionState():
            leader = new if value.leader == old else value.leader
            groups = {name: renumber(getattr(value, name)) for name in ("replicas", "in_sync", "eligible", "unsure")}
            return key, replace(value, leader=leader, ends={}, **groups)
        case DeletedTopic():
            return key, replace(value, nodes=renumber(value.nodes))
        case Node():
            return model.node_key(new), replace(value, id=new)
    return model.settings_key(new) if key == model.settings_key(old) else key, value


def _refusal(folder: DataFolder, cause: str, advice: str) -> CannotServe:
    return CannotServe(f"cannot use {folder.path}: {cause}", advice)
