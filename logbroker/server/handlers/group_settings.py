"""A queue's settings, as the configuration of a Kafka group."""

from collections.abc import Mapping
from functools import partial

from logbroker.coordinators.groups.names import IsConsumerGroup
from logbroker.metadata import queues
from logbroker.metadata.model import Queue
from logbroker.metadata.queue_settings import DEAD_LETTER
from logbroker.metadata.setting import Layers
from logbroker.server.access import rules
from logbroker.server.access.queues import check_change
from logbroker.server.call import Call, Later, OwnRoute, responding
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.own import OwnResponse
from logbroker.wire.schema import NO_UUID
from logbroker.wire.topic_names import GROUPS_TOPIC


def layers_of(call: Call, name: str) -> Layers:
    """As in Kafka, any name has the defaults."""
    if not name:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "a group's settings need its name")
    queue, blank = call.cluster.queues.get(name), Queue(name, NO_UUID)
    defaults = {DEAD_LETTER.name: queues.settings_of(blank)[DEAD_LETTER.name]}
    return Layers(queue.settings if queue else {}, {}, {}, defaults)


async def change(call: Call, name: str, new: Mapping[str, str], dry_run: bool) -> None:
    """Makes `new` the queue's own settings. Setting any for a name that is not in use makes a queue."""
    old = layers_of(call, name).topic
    if not (changes := {key: new.get(key) for key in {*old, *new} if old.get(key) != new.get(key)}):
        return
    if name not in call.cluster.queues and await names_consumer_group(call, name):
        raise KafkaError(ErrorCode.INVALID_CONFIG, f"{name!r} is a consumer group, and only queues have settings")
    await queues.configure(call.cluster, name, changes, partial(check_change, call), dry_run)


async def names_consumer_group(call: Call, name: str) -> bool:
    if GROUPS_TOPIC not in call.cluster.topics:
        return False
    (coordinator,) = await call.groups.runtime.locate([name])
    if coordinator is None:
        raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, "no broker can say whether a consumer group has the name")
    if coordinator.id != call.cluster.node_id:
        return await call.switchboard.ask(coordinator.id, IsConsumerGroup(name))
    return await _look(call, name)


async def _look(call: Call, name: str) -> bool:
    return await call.groups.runtime.submit(name, lambda group, _: group.is_consumer_group).result()


async def is_consumer_group(call: Call, body: IsConsumerGroup) -> Later[OwnResponse]:
    return responding(partial(_look, call, body.group))


OWN_ROUTES = [OwnRoute(IsConsumerGroup, is_consumer_group, rules.PEERS)]
