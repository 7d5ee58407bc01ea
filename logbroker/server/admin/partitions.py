"""Changing many partitions' states, each with an outcome of its own."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import PartitionState, partition_key
from logbroker.wire.errors import KafkaError
from logbroker.wire.schema import Uuid

Name: TypeAlias = tuple[str, int]
"""A topic and an index."""
Rule: TypeAlias = Callable[[PartitionState], PartitionState]
"""It raises KafkaError to refuse."""
Errors: TypeAlias = dict[Name, KafkaError]


def state_of(cluster: Cluster, name: Name) -> PartitionState:
    return cluster.partition(cluster.topic(name[0]).id, name[1])


def all_names(cluster: Cluster) -> list[Name]:
    return [(name, index) for name, topic in sorted(cluster.topics.items()) for index in range(topic.partitions)]


async def change(cluster: Cluster, rules: Mapping[Name, Rule]) -> Errors:
    errors: Errors = {}  # Without their tracebacks, since there may be one for each element of a request.

    def plan(name: Name, topic_id: Uuid) -> PartitionState | None:
        try:
            state = cluster.partition(cluster.topic_by_id(topic_id).id, name[1])
            if name not in errors and (changed := rules[name](state)) != state:
                return changed
        except KafkaError as error:
            errors[name] = error.with_traceback(None)
        return None

    plans = {}
    for name in rules:
        try:
            topic = cluster.topic(name[0])
            plans[partition_key(topic.id, name[1])] = partial(plan, name, topic.id)
        except KafkaError as error:
            errors[name] = error.with_traceback(None)
    try:
        await cluster.change_each(plans)
    except KafkaError as error:
        return dict.fromkeys(rules, error) | errors
    return errors
