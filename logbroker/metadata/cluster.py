"""This broker's live view of the metadata store, and the one way to change it."""

from collections.abc import Callable, Mapping
from random import Random
from typing import TypeAlias, TypeVar

import trio

from logbroker.metadata import model
from logbroker.metadata.model import Broker, BrokerSettings, DeletedTopic, PartitionState, Topic, Value
from logbroker.metadata.store import Changes, Store, StoreError
from logbroker.wire import cbor
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.schema import Uuid

ValueT = TypeVar("ValueT", bound=Value)
Edit: TypeAlias = Mapping[str, Value | None]

CHANGE_TIMEOUT_S = 30


class Cluster:
    def __init__(self, store: Store, this_broker: Broker, random: Random) -> None:
        self.node_id = this_broker.id
        self.brokers: Mapping[int, Broker] = {this_broker.id: this_broker}
        self.random = random
        self.revision = 0
        self.topics: dict[str, Topic] = {}
        self.topics_by_id: dict[Uuid, Topic] = {}
        self.deleted_topics: dict[Uuid, DeletedTopic] = {}
        self._store = store
        self._values: dict[str, tuple[Value, int]] = {}
        self._changed = trio.Event()
        self._changing = trio.Lock()

    @property
    def id(self) -> str | None:
        identity = self.get(model.CLUSTER_KEY, model.ClusterIdentity)
        return identity.id if identity else None

    def get(self, key: str, kind: type[ValueT]) -> ValueT | None:
        value, _ = self._values.get(key, (None, 0))
        return value if isinstance(value, kind) else None

    def topic(self, name: str) -> Topic:
        if (topic := self.topics.get(name)) is None:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"topic {name!r} does not exist")
        return topic

    def topic_by_id(self, topic_id: Uuid) -> Topic:
        if (topic := self.topics_by_id.get(topic_id)) is None:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_ID, f"no topic has the id {topic_id.hex()}")
        return topic

    def partition(self, topic_id: Uuid, index: int) -> PartitionState:
        if (state := self.get(model.partition_key(topic_id, index), PartitionState)) is None:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"the topic has no partition {index}")
        return state

    def broker_settings(self, node_id: int | None) -> Mapping[str, str]:
        """What was set for one broker, or with None for all."""
        stored = self.get(model.settings_key(node_id), BrokerSettings)
        return stored.settings if stored else {}

    async def load(self) -> None:
        """Raises StoreError."""
        self._apply(await self._store.load())

    async def run(self) -> None:
        """Follows the store until cancelled."""
        while True:
            self._apply(await self._store.next_changes())

    async def changed(self) -> None:
        await self._changed.wait()

    async def reach(self, revision: int) -> None:
        while self.revision < revision:
            await self.changed()

    async def change(self, plan: Callable[[], Edit]) -> None:
        """Stores the edit that `plan` makes from the current view, and returns once the view shows it.

        If another broker changed one of its keys first, `plan` is asked again. Raises KafkaError.
        """
        with trio.move_on_after(CHANGE_TIMEOUT_S):
            async with self._changing:
                while edit := plan():
                    planned_at = self.revision
                    if revision := await self._swap(edit):
                        return await self.reach(revision)
                    await self.reach(planned_at + 1)
                return None
        raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, "the metadata store did not answer in time")

    async def _swap(self, edit: Edit) -> int | None:
        expected = {key: self._values.get(key, (None, 0))[1] for key in edit}
        values = {key: None if value is None else cbor.pack(value, model.MODEL_VERSION) for key, value in edit.items()}
        try:
            return await self._store.swap(expected, values)
        except StoreError as error:
            raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, f"the metadata store failed: {error}") from error

    def _apply(self, changes: Changes) -> None:
        for key, (data, revision) in changes.entries.items():
            match self._values.pop(key, (None, 0))[0]:
                case Topic() as old:
                    del self.topics[old.name], self.topics_by_id[old.id]
                case DeletedTopic() as old:
                    del self.deleted_topics[old.id]
            if data is not None:
                self._put(key, _decode(key, data), revision)
        self.revision = changes.revision
        self._changed.set()
        self._changed = trio.Event()

    def _put(self, key: str, value: Value, revision: int) -> None:
        self._values[key] = value, revision
        if isinstance(value, Topic):
            self.topics[value.name] = self.topics_by_id[value.id] = value
        elif isinstance(value, DeletedTopic):
            self.deleted_topics[value.id] = value


def _decode(key: str, data: bytes) -> Value:
    try:
        value: Value = cbor.unpack(data, model.KINDS[key.partition("/")[0]], model.MODEL_VERSION)
    except (KeyError, ValueError, cbor.NewerFormat) as error:
        raise StoreError(f"the metadata under {key!r} cannot be read: {error}") from None
    return value
