"""This broker's live view of the metadata store, and the one way to change it."""

from collections.abc import Callable, Iterable, Mapping
from random import Random
from typing import TypeAlias, TypeVar

import trio

from logbroker.metadata import model
from logbroker.metadata.model import Broker, BrokerSettings, DeletedTopic, Node, PartitionState, Queue, Topic, Value
from logbroker.metadata.store import MAX_SWAP_KEYS, CannotServe, Changes, Store, StoreError, Swap
from logbroker.wire import acls, cbor
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.schema import Uuid
from logbroker.wire.topic_names import MAX_TOPIC_CHARS

ValueT = TypeVar("ValueT", bound=Value)
Edit: TypeAlias = Mapping[str, Value | None]

CHANGE_TIMEOUT_S = 30
VIEW_TIMEOUT_S = 5
RESTORE_STORE = "Point --etcd and --etcd-prefix at this cluster's keys, or see docs/cluster.md. No data was deleted."


class Cluster:
    def __init__(self, store: Store, this_broker: Broker, random: Random) -> None:
        self.node_id = this_broker.id
        self.this_broker = this_broker
        self.brokers: dict[int, Broker] = {}
        """Those that are running, as far as the store can tell. This one may be missing."""
        self.nodes: dict[int, Node] = {}
        self.observers: list[Callable[[Iterable[str]], None]] = []
        """Each is called with the keys that changed, in the same step as the view changes."""
        self.random = random
        self.revision = 0
        self.topics: dict[str, Topic] = {}
        self.topics_by_id: dict[Uuid, Topic] = {}
        self.queues: dict[str, Queue] = {}
        self.quotas: dict[model.Entity, model.Quota] = {}
        self.users: dict[str, model.User] = {}
        self.acls: dict[str, acls.Entry] = {}
        """By key."""
        self.deleted_topics: dict[Uuid, DeletedTopic] = {}
        self.store = store
        self._values: dict[str, tuple[Value, int]] = {}
        self._changed = trio.Event()
        self._changing = trio.Lock()

    @property
    def id(self) -> str | None:
        identity = self.get(model.CLUSTER_KEY, model.ClusterIdentity)
        return identity.id if identity else None

    @property
    def secret(self) -> bytes:
        identity = self.get(model.CLUSTER_KEY, model.ClusterIdentity)
        assert identity is not None
        return identity.secret

    def get(self, key: str, kind: type[ValueT]) -> ValueT | None:
        value, _ = self._values.get(key, (None, 0))
        return value if isinstance(value, kind) else None

    def revision_of(self, key: str) -> int:
        return self._values.get(key, (None, 0))[1]

    def newest_revision(self, prefixes: tuple[str, ...]) -> int:
        return max((revision for key, (_, revision) in self._values.items() if key.startswith(prefixes)), default=0)

    def entries(self) -> dict[str, Value]:
        return {key: value for key, (value, _) in self._values.items()}

    def topic(self, name: str) -> Topic:
        if (topic := self.topics.get(name)) is None:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"topic {name[:MAX_TOPIC_CHARS]!r} does not exist")
        return topic

    def topic_by_id(self, topic_id: Uuid) -> Topic:
        if (topic := self.topics_by_id.get(topic_id)) is None:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_ID, f"no topic has the id {topic_id.hex()}")
        return topic

    def queue(self, name: str) -> Queue:
        if (queue := self.queues.get(name)) is None:
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, f"queue {name[:300]!r} does not exist")
        return queue

    def partition(self, topic_id: Uuid, index: int) -> PartitionState:
        if (state := self.get(model.partition_key(topic_id, index), PartitionState)) is None:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"the topic has no partition {index}")
        return state

    def known_brokers(self) -> dict[int, Broker]:
        """Those to tell clients of, which is this one even if its entry has lapsed."""
        return self.brokers if self.node_id in self.brokers else self.brokers | {self.node_id: self.this_broker}

    def has_its_folder(self, broker: Broker) -> bool:
        """Whether that process has the data that the in-sync sets ascribe to its node id."""
        node = self.nodes.get(broker.id)
        return node is None or node.storage_id == broker.storage_id

    def is_current(self, broker: Broker) -> bool:
        """False for a process that another with the same node id has replaced."""
        return self.has_its_folder(broker) and self.brokers.get(broker.id, broker).incarnation == broker.incarnation

    def leader_of(self, state: PartitionState) -> Broker | None:
        broker = self.this_broker if state.leader == self.node_id else self.brokers.get(state.leader)
        return broker if state.is_led_by(broker) else None

    def broker_settings(self, node_id: int | None) -> Mapping[str, str]:
        """What was set for one broker, or with None for all."""
        stored = self.get(model.settings_key(node_id), BrokerSettings)
        return stored.settings if stored else {}

    async def load(self) -> None:
        """Raises StoreError and CannotServe."""
        self._apply(await self.store.load())

    async def run(self) -> None:
        """Follows the store until cancelled. Raises CannotServe."""
        while True:
            self._apply(await self.store.next_changes())

    async def changed(self) -> None:
        await self._changed.wait()

    async def reach(self, revision: int) -> None:
        while self.revision < revision:
            await self.changed()

    async def change(self, plan: Callable[[], Edit]) -> None:
        """Stores the edit that `plan` makes from the current view, and returns once the view shows it.

        If another broker changed one of its keys first, `plan` is asked again. An edit too large for one swap takes
        several, each of which also fails if the edit's last key has changed: that key must be what makes it count.
        Raises KafkaError.
        """
        cause = "it did not answer in time"
        with trio.move_on_after(CHANGE_TIMEOUT_S):
            async with self._changing:
                try:
                    while edit := plan():
                        planned_at = self.revision
                        if revision := await self._store_edit(edit):
                            return await self.reach(revision)
                        await self.reach(planned_at + 1)
                    return None
                except StoreError as error:
                    cause = str(error)
        raise _uncertain(cause)

    async def change_each(self, plans: Mapping[str, Callable[[], Value | None]]) -> list[str]:
        """As `change`, for keys that stand alone. A plan gives None to leave its key. Returns the keys stored."""
        waiting, stored = dict(plans), []
        cause = "it did not answer in time"
        with trio.move_on_after(CHANGE_TIMEOUT_S):
            try:
                while edit := {key: value for key, plan in waiting.items() if (value := plan()) is not None}:
                    planned_at = self.revision
                    for key in await self.propose(edit):
                        del waiting[key]
                        stored.append(key)
                    await self.reach(planned_at + 1)
                return stored
            except StoreError as error:
                cause = str(error)
        raise _uncertain(cause)

    async def propose(self, edit: Edit) -> list[str]:
        """Tries each key's change once, on its own, and returns the keys that were stored. Raises StoreError.

        Each must have been worked out from the view as it is at the call. On return the view shows those stored.
        """
        revisions = await self.store.swap_each([self._swap({key: value}) for key, value in edit.items()])
        with trio.move_on_after(VIEW_TIMEOUT_S):
            await self.reach(max((revision for revision in revisions if revision), default=0))
            return [key for key, revision in zip(edit, revisions, strict=True) if revision]
        raise StoreError("its changes are not arriving")

    async def _store_edit(self, edit: Edit) -> int | None:
        keys = list(edit)
        parts = [keys[start : start + MAX_SWAP_KEYS] for start in range(0, len(keys), MAX_SWAP_KEYS)]
        *earlier, last = [self._swap({key: edit[key] for key in part}, guard=keys[-1]) for part in parts]
        if earlier and not all(await self.store.swap_each(earlier)):
            return None
        return (await self.store.swap_each([last]))[0]

    def _swap(self, edit: Edit, guard: str | None = None) -> Swap:
        expected = {key: self.revision_of(key) for key in ([*edit, guard] if guard else edit)}
        return Swap(expected, {key: None if value is None else encode(value) for key, value in edit.items()})

    def _apply(self, changes: Changes) -> None:
        values = {key: None if data is None else _decode(key, data) for key, (data, _) in changes.entries.items()}
        identity = self.get(model.CLUSTER_KEY, model.ClusterIdentity)
        if identity and values.get(model.CLUSTER_KEY, identity) != identity:
            raise CannotServe(f"the metadata store no longer holds cluster {identity.id}", RESTORE_STORE)
        for key, value in values.items():
            self._forget(key)
            if value is not None:
                self._put(key, value, changes.entries[key].revision)
        self.revision = changes.revision
        for observer in self.observers:
            observer(values)
        self._changed.set()
        self._changed = trio.Event()

    def _forget(self, key: str) -> None:
        match self._values.pop(key, (None, 0))[0]:
            case Topic() as old:
                del self.topics[old.name], self.topics_by_id[old.id]
            case Queue() as old:
                del self.queues[old.name]
            case model.Quota() as old:
                del self.quotas[old.entity]
            case model.User() as old:
                del self.users[old.name]
            case acls.Entry():
                del self.acls[key]
            case DeletedTopic() as old:
                del self.deleted_topics[old.id]
            case Broker() as old:
                del self.brokers[old.id]
            case Node() as old:
                del self.nodes[old.id]

    def _put(self, key: str, value: Value, revision: int) -> None:
        self._values[key] = value, revision
        match value:
            case Topic():
                self.topics[value.name] = self.topics_by_id[value.id] = value
            case Queue():
                self.queues[value.name] = value
            case model.Quota():
                self.quotas[value.entity] = value
            case model.User():
                self.users[value.name] = value
            case acls.Entry():
                self.acls[key] = value
            case DeletedTopic():
                self.deleted_topics[value.id] = value
            case Broker():
                self.brokers[value.id] = value
            case Node():
                self.nodes[value.id] = value


def _uncertain(cause: str) -> KafkaError:
    return KafkaError(ErrorCode.REQUEST_TIMED_OUT, f"the metadata store may not have made the change: {cause}")


def encode(value: Value) -> bytes:
    return cbor.pack(value, model.MODEL_VERSION)


def _decode(key: str, data: bytes) -> Value:
    try:
        value: Value = cbor.unpack(data, model.KINDS[key.partition("/")[0]], model.MODEL_VERSION)
    except (KeyError, ValueError, cbor.NewerFormat) as error:
        advice = "Upgrade logbroker if a newer release wrote it, and keep other programs' keys out of its prefix."
        raise CannotServe(f"the metadata under {key!r} cannot be read: {error}", advice) from None
    return value
