"""Looking into the metadata that a backup carries. Kinds that nobody asks for here are passed on unread."""

from collections.abc import Mapping
from typing import TypeVar

from logbroker.backup.layout import USE_ANOTHER, BackupError, Manifest
from logbroker.metadata import model
from logbroker.metadata.model import PartitionState, Topic, Value
from logbroker.partition.folder import PartitionId
from logbroker.wire import cbor
from logbroker.wire.schema import Uuid

ValueT = TypeVar("ValueT", bound=Value)


def value_at(entries: Mapping[str, bytes], key: str, kind: type[ValueT]) -> ValueT:
    try:
        return cbor.unpack(entries[key], kind, model.MODEL_VERSION)
    except (KeyError, ValueError, cbor.NewerFormat) as error:
        advice = "Upgrade logbroker if a newer release wrote it."
        raise BackupError(f"the metadata under {key!r} cannot be read: {error}", advice) from None


def values_of(entries: Mapping[str, bytes], kind: type[ValueT]) -> list[ValueT]:
    return [value_at(entries, key, kind) for key in entries if model.KINDS.get(key.partition("/")[0]) is kind]


def topics_in(entries: Mapping[str, bytes]) -> dict[Uuid, Topic]:
    return {topic.id: topic for topic in values_of(entries, Topic)}


def partitions_in(entries: Mapping[str, bytes]) -> dict[PartitionId, PartitionState]:
    ids = (PartitionId(topic.id, index) for topic in values_of(entries, Topic) for index in range(topic.partitions))
    return {partition: value_at(entries, model.partition_key(*partition), PartitionState) for partition in ids}


def check_covered(manifest: Manifest) -> None:
    if sorted(copy.partition for copy in manifest.partitions) != sorted(partitions_in(manifest.metadata)):
        raise BackupError("the backup's manifest does not list the partitions that its topics have", USE_ANOTHER)
