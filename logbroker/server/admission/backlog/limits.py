"""The limits that the settings of topics and queues make, and how a refusal words them."""

from typing import Literal, NamedTuple

import msgspec

from logbroker.metadata import queue_settings, settings
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import Queue, Topic
from logbroker.metadata.setting import Setting, list_items
from logbroker.server.admission.backlog.figures import WHOLE_LOG, Amount, Shortage
from logbroker.wire.schema import Uuid

UNLIMITED = 2**62
_TITLE_CHARS = 300


class Owner(NamedTuple):
    kind: Literal["topic", "queue"]
    name: str


class Limit(msgspec.Struct, frozen=True):
    owner: Owner
    topic_ids: tuple[Uuid, ...]
    most: Amount
    groups: tuple[str, ...] = ()
    """The groups and queues that count. With none named, all do."""
    drops: bool = False

    def passed(self, shortage: Shortage, size: Amount) -> str:
        count = _counted(shortage.backlog, shortage.unit)
        if self.owner.kind == "queue":
            state = f"queue {self.owner.name!r} has {_counted(shortage.backlog, 'jobs')} waiting"
        elif shortage.reader == WHOLE_LOG:
            state = f"topic {self.owner.name!r} holds {count} and no group has committed an offset"
        else:
            state = f"{shortage.reader[:_TITLE_CHARS]} is {count} behind in topic {self.owner.name!r}"
        return f"{state}; {getattr(size, shortage.unit):,} more would pass {self._setting(shortage.unit)}"

    def outgrown(self, size: Amount) -> str:
        unit = "records" if size.records > self.most.records else "bytes"
        batch = f"a batch of {_counted(getattr(size, unit), unit)}"
        return f"{batch} can never fit {self._setting(unit)} of {self.title}; send smaller batches"

    @property
    def title(self) -> str:
        return f"{self.owner.kind} {self.owner.name!r}"

    def _setting(self, unit: str) -> str:
        of_topic = settings.BACKLOG_MAX_RECORDS if unit == "records" else settings.BACKLOG_MAX_BYTES
        return f"{'max-waiting' if self.owner.kind == 'queue' else of_topic.name}={getattr(self.most, unit)}"


def _counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def value_of(topic: Topic, setting: Setting) -> str:
    return topic.settings.get(setting.name, setting.default)


def max_waiting(queue: Queue) -> int:
    """0 is no limit."""
    return int(queue.settings.get(queue_settings.MAX_WAITING.name, 0))


def limit_of(cluster: Cluster, owner: Owner) -> Limit | None:
    if owner.kind == "queue":
        if (queue := cluster.queues.get(owner.name)) is None or not max_waiting(queue):
            return None
        topic_ids = tuple(topic.id for name in queue.topics if (topic := cluster.topics.get(name)))
        return Limit(owner, topic_ids, Amount(min(max_waiting(queue), UNLIMITED), UNLIMITED), (queue.name,))
    if (topic := cluster.topics.get(owner.name)) is None:
        return None
    given = [int(value_of(topic, each)) for each in (settings.BACKLOG_MAX_RECORDS, settings.BACKLOG_MAX_BYTES)]
    if max(given) < 0:
        return None
    most = Amount(*(UNLIMITED if each < 0 else min(each, UNLIMITED) for each in given))
    groups = tuple(list_items(value_of(topic, settings.BACKLOG_GROUPS)))
    return Limit(owner, (topic.id,), most, groups, value_of(topic, settings.BACKLOG_POLICY) == "drop-oldest")
