"""Creating and changing queues. What has become of their jobs is not here, but with the coordinators."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from msgspec.structs import replace

from logbroker.metadata import topics
from logbroker.metadata.cluster import Cluster, Edit
from logbroker.metadata.ids import new_uuid
from logbroker.metadata.model import Queue, Topic, queue_key
from logbroker.metadata.queue_settings import DEAD_LETTER, QUEUE_SETTINGS, START
from logbroker.metadata.setting import look_up
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.schema import Uuid
from logbroker.wire.topic_names import INTERNAL_TOPICS

MAX_QUEUES = 10_000
MAX_TOPICS = 100
MAX_NAME_CHARS = 240
"""It leaves room for a suffix in a topic's name."""
_DEAD_LETTER_SETTINGS = {"retention.ms": "-1", "lb.sync": "always"}

Check: TypeAlias = Callable[[Queue | None, Queue], None]
"""Is shown the queue before and after a change, in the step that plans it, and may refuse it with KafkaError."""


def settings_of(queue: Queue) -> dict[str, str]:
    """Every one, with the defaults filled in."""
    values = {name: setting.default for name, setting in QUEUE_SETTINGS.items()} | queue.settings
    # A share consumer's group may have any name at all.
    return values | {
        DEAD_LETTER.name: values[DEAD_LETTER.name] or re.sub(r"[^A-Za-z0-9._-]", "_", queue.name) + ".dead"
    }


async def create(
    cluster: Cluster, name: str, lanes: Sequence[str], settings: Mapping[str, str], exist_ok: bool, check: Check
) -> Queue:
    """A queue that starts from the earliest record, and whatever topics it lacks."""

    def plan(queue: Queue | None) -> Queue:
        if queue and queue.topics:
            if exist_ok:
                return queue
            raise KafkaError(ErrorCode.TOPIC_ALREADY_EXISTS, f"queue {name!r} already exists")
        topics.check_name(name)
        return _altered(queue or _new(cluster, name), lanes or [name], {START.name: "earliest", **settings})

    return await _change_with_topics(cluster, name, plan, check)


async def alter(
    cluster: Cluster, name: str, lanes: Sequence[str] | None, settings: Mapping[str, str | None], check: Check
) -> Queue:
    return await _change_with_topics(cluster, name, lambda _: _altered(cluster.queue(name), lanes, settings), check)


async def configure(
    cluster: Cluster, name: str, settings: Mapping[str, str | None], check: Check, dry_run: bool = False
) -> None:
    """As Kafka does, it takes settings for a group that is yet to be: that is then a queue with no topics."""

    def plan(queue: Queue | None) -> Queue:
        check(queue, new := _altered(queue or _new(cluster, name), None, settings))
        return new

    plan(cluster.queues.get(name))
    if not dry_run:
        await _change(cluster, name, plan)


async def subscribe(cluster: Cluster, name: str, wanted: Iterable[str], check: Check) -> Queue:
    """Makes the queue cover the topics that a share consumer asks for, which need not exist yet."""
    wanted = sorted(set(wanted))

    def plan(old: Queue | None) -> Queue:
        queue = old or _new(cluster, name)
        added = tuple(topic for topic in wanted if topic not in queue.topics)
        check(old, new := _checked(replace(queue, subscribed=queue.subscribed + added)))
        return new

    return await _change(cluster, name, plan)


async def drop_topic(cluster: Cluster, name: str, topic: str) -> None:
    def plan(_: Queue | None) -> Queue:
        queue = cluster.queue(name)
        lanes, subscribed = (
            tuple(each for each in names if each != topic) for names in (queue.lanes, queue.subscribed)
        )
        return replace(queue, lanes=lanes, subscribed=subscribed)

    await _change(cluster, name, plan)


async def note_redriven(cluster: Cluster, name: str, topic_id: Uuid, index: int, offset: int) -> None:
    def plan(_: Queue | None) -> Queue:
        queue = cluster.queue(name)
        cluster.partition(cluster.topic_by_id(topic_id).id, index)
        marks = {(each, number): at for each, number, at in queue.redriven if each in cluster.topics_by_id}
        marks[topic_id, index] = max(offset, marks.get((topic_id, index), 0))
        return replace(queue, redriven=tuple((*partition, at) for partition, at in marks.items()))

    await _change(cluster, name, plan)


async def delete(cluster: Cluster, name: str) -> None:
    await cluster.change(lambda: {queue_key(cluster.queue(name).name): None})


async def dead_letter_topic(cluster: Cluster, queue: Queue) -> Topic:
    """If it has to be created, it keeps its records for ever: each may be the only copy."""
    name = settings_of(queue)[DEAD_LETTER.name]
    return cluster.topics.get(name) or await topics.ensure(
        cluster, topics.new_topic(cluster, name, _DEAD_LETTER_SETTINGS), 1
    )


async def _change(cluster: Cluster, name: str, plan: Callable[[Queue | None], Queue]) -> Queue:
    def edit() -> Edit:
        old = cluster.queues.get(name)
        return {} if (new := plan(old)) == old else {queue_key(name): new}

    if edit():  # Most heartbeats and puts change nothing, and should not wait behind changes that do.
        await cluster.change(edit)
    return cluster.queue(name)


async def _change_with_topics(
    cluster: Cluster, name: str, plan: Callable[[Queue | None], Queue], check: Check
) -> Queue:
    def checked_plan(old: Queue | None) -> Queue:
        check(old, new := plan(old))
        return new

    planned = checked_plan(cluster.queues.get(name))
    for lane in planned.lanes:
        if lane not in cluster.topics:
            await topics.auto_create(cluster, lane)
    await dead_letter_topic(cluster, planned)
    return await _change(cluster, name, checked_plan)


def _new(cluster: Cluster, name: str) -> Queue:
    if not 0 < len(name) <= MAX_NAME_CHARS:
        raise KafkaError(ErrorCode.INVALID_GROUP_ID, f"a queue's name has 1 to {MAX_NAME_CHARS} characters")
    if len(cluster.queues) >= MAX_QUEUES:
        raise KafkaError(ErrorCode.POLICY_VIOLATION, f"the cluster is limited to {MAX_QUEUES} queues")
    return Queue(name, new_uuid(cluster.random))


def _altered(queue: Queue, lanes: Sequence[str] | None, settings: Mapping[str, str | None]) -> Queue:
    values = dict(queue.settings)
    for name, value in settings.items():
        setting = look_up(QUEUE_SETTINGS, name)
        if value is None:
            values.pop(name, None)
        else:
            values[name] = setting.check(value)
    if lanes is not None:
        if not lanes or len(set(lanes)) < len(lanes):
            raise KafkaError(ErrorCode.INVALID_CONFIG, "a queue's lanes are one or more topics, each named once")
        subscribed = tuple(topic for topic in queue.subscribed if topic not in lanes)
        queue = replace(queue, lanes=tuple(lanes), subscribed=subscribed)
    return _checked(replace(queue, settings=values))


def _checked(queue: Queue) -> Queue:
    if len(queue.topics) > MAX_TOPICS:
        raise KafkaError(ErrorCode.POLICY_VIOLATION, f"a queue has at most {MAX_TOPICS} topics")
    dead = settings_of(queue)[DEAD_LETTER.name]
    for name in (*queue.topics, dead):
        topics.check_name(name)
        if name in INTERNAL_TOPICS:
            raise KafkaError(ErrorCode.INVALID_TOPIC_EXCEPTION, f"{name} is the broker's own, and cannot serve a queue")
    if dead in queue.topics:
        raise KafkaError(
            ErrorCode.INVALID_CONFIG, f"{dead} cannot both feed queue {queue.name!r} and take its dead letters"
        )
    return queue
