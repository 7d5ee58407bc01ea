"""A backup's metadata, made that of a new cluster of one node."""

from collections.abc import Iterator
from contextlib import aclosing
from pathlib import Path
from random import Random

import trio
from msgspec.structs import replace

from logbroker.backup.entries import partitions_in, topics_in, value_at, values_of
from logbroker.backup.layout import Manifest
from logbroker.metadata import model, settings
from logbroker.metadata.cluster import encode
from logbroker.metadata.ids import first_unused_producer_id, new_cluster_identity
from logbroker.metadata.model import BrokerSettings, Node, PartitionState, ProducerIds, Topic
from logbroker.metadata.setting import Layers
from logbroker.metadata.sqlite import SqliteStore
from logbroker.metadata.store import MAX_SWAP_KEYS, Swap

NODE_ID = 1
EPOCH_LEAP = 1000
"""Clients ignore a leader whose epoch is below one that they have seen, and they may have outlived the backup."""
_ID_LEAP = 2**40
"""Producer ids follow the clock, and this is 35 years of them, in case this machine's clock is behind."""
_OF_THE_OLD_BROKERS = ("cluster", "brokers", "nodes", "deleted", "partitions", "settings")


class NewMetadata:
    def __init__(self, manifest: Manifest, now_ms: int, random: Random) -> None:
        old = manifest.metadata
        # A new id, so that neither the old cluster's brokers nor its backups can be mixed up with this one's.
        self.identity = new_cluster_identity(random)
        self.topics = topics_in(old)
        self.leader_epochs = {each: state.leader_epoch + EPOCH_LEAP for each, state in partitions_in(old).items()}
        self._entries = {key: data for key, data in old.items() if key.partition("/")[0] not in _OF_THE_OLD_BROKERS}
        nodes = [node.id for node in values_of(old, Node)]
        self._shared_settings = _settings_at(old, None)
        self._own_settings = _settings_at(old, nodes[0]) if len(nodes) == 1 else {}
        reserved = max((ids.next for ids in values_of(old, ProducerIds)), default=0)
        # The random part keeps apart two restores of one backup, whatever their clocks say.
        self._next_id = first_unused_producer_id(reserved, now_ms) + _ID_LEAP + random.randrange(16 * _ID_LEAP)

    def layers(self, topic: Topic) -> Layers:
        return Layers(topic.settings, self._own_settings, self._shared_settings)

    def take_producer_id(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    def keep_for_ever(self, topic: Topic) -> None:
        self.topics[topic.id] = replace(topic, settings=topic.settings | {settings.RETENTION_MS.name: "-1"})

    async def store(self, path: Path) -> None:
        """Raises StoreError."""
        entries = [*(self._entries | {key: encode(value) for key, value in self._changed()}).items()]
        swaps = [Swap({}, dict(entries[at : at + MAX_SWAP_KEYS])) for at in range(0, len(entries), MAX_SWAP_KEYS)]
        await trio.Path(path).touch(0o600)  # It has the users' credentials.
        async with aclosing(SqliteStore(path)) as store:
            await store.load()
            await store.swap_each(swaps)

    def _changed(self) -> Iterator[tuple[str, model.Value]]:
        yield model.CLUSTER_KEY, self.identity
        yield model.PRODUCER_IDS_KEY, ProducerIds(self._next_id)
        for node, values in ((None, self._shared_settings), (NODE_ID, self._own_settings)):
            if values:
                yield model.settings_key(node), BrokerSettings(values)
        for topic in self.topics.values():
            yield model.topic_key(topic.name), topic
        for partition, leader_epoch in self.leader_epochs.items():
            yield model.partition_key(*partition), PartitionState((NODE_ID,), (NODE_ID,), NODE_ID, leader_epoch)


def _settings_at(entries: dict[str, bytes], node: int | None) -> dict[str, str]:
    key = model.settings_key(node)
    return value_at(entries, key, BrokerSettings).settings if key in entries else {}
