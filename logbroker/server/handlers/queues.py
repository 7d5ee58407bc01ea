"""Our own calls about queues."""

from collections import defaultdict
from functools import partial

import trio

from logbroker.coordinators.queues.peer_calls import PEER_CALLS
from logbroker.coordinators.queues.workers import Partition
from logbroker.metadata import queues
from logbroker.metadata.model import Queue
from logbroker.server.access import rules
from logbroker.server.access.queues import begin_take, check_change, end_take, may_survey, may_take_all, require_topics
from logbroker.server.access.topics import topic_named, topic_with_id
from logbroker.server.call import Call, Later, OwnRoute, responding, switchboard_routes
from logbroker.server.handlers.group_settings import names_consumer_group
from logbroker.wire import queue_calls as calls
from logbroker.wire.acls import Operation, Resource
from logbroker.wire.batch import MAX_BATCH_BYTES
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.own import OwnResponse, respond

_THROTTLED_TAKE_S = 0.25


def _spec(queue: Queue) -> calls.QueueSpec:
    settings = queues.settings_of(queue)
    return calls.QueueSpec(queue.name, queue.id, [*queue.lanes], [*queue.subscribed], settings, [*queue.redriven])


async def create(call: Call, body: calls.CreateQueue) -> OwnResponse:
    if body.queue not in call.cluster.queues and await names_consumer_group(call, body.queue):
        raise KafkaError(ErrorCode.INVALID_GROUP_ID, f"{body.queue!r} is a consumer group; a queue needs another name")
    old, check = call.cluster.queues.get(body.queue), partial(check_change, call, makes_topics=True)
    queue = await queues.create(call.cluster, body.queue, body.lanes, body.settings, body.exist_ok, check)
    if queue != old:
        call.audit(f"created queue {queue.name!r} with the lanes {[*queue.lanes]!r} and the settings {body.settings!r}")
    await call.replicas.settled()
    return respond(_spec(queue))


async def alter(call: Call, body: calls.AlterQueue) -> OwnResponse:
    check = partial(check_change, call, makes_topics=True)
    queue = await queues.alter(call.cluster, body.queue, body.lanes, body.settings, check)
    call.audit(f"changed queue {queue.name!r} to the lanes {[*queue.lanes]!r} and the settings {body.settings!r}")
    return respond(_spec(queue))


async def delete(call: Call, body: calls.DeleteQueue) -> OwnResponse:
    await call.queues.delete(body.queue)
    call.audit(f"deleted queue {body.queue!r}")
    return respond(None)


async def find(call: Call, body: calls.FindQueues) -> OwnResponse:
    if body.queue is None:
        return respond([_spec(queue) for _, queue in sorted(call.cluster.queues.items()) if may_survey(call, queue)])
    call.require(Operation.DESCRIBE, Resource.GROUP, body.queue)
    return respond([_spec(call.cluster.queue(body.queue))])


async def measure(call: Call, body: calls.MeasureQueue) -> Later[OwnResponse]:
    queue = call.cluster.queue(body.queue)
    require_topics(call, Operation.DESCRIBE, queue.topics)
    return responding(partial(call.queues.survey.measure, queue, body.stored))


async def place(call: Call, body: calls.FindPlace) -> Later[OwnResponse]:
    queue = call.cluster.queue(body.queue)
    if body.topic not in queue.topics:
        raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE, f"topic {body.topic!r} does not feed queue {queue.name!r}")
    topic = topic_named(call, Operation.DESCRIBE, body.topic)
    return responding(partial(call.queues.survey.place, queue, topic, body.partition, body.offset))


async def take(call: Call, body: calls.TakeJobs) -> Later[OwnResponse]:
    require_topics(call, Operation.READ, call.cluster.queue(body.queue).topics)
    max_bytes = await _allowance(call, body) if body.max_jobs > 0 else None
    desk = call.queues.desk(body.queue)
    worker = desk.attend(body.worker, call.presence)
    request = begin_take(
        call, desk, worker, 0 if max_bytes is None else body.max_jobs, max_bytes or 0, body.wait_ms / 1000
    )

    async def answer() -> OwnResponse:
        deliveries = await end_take(call, request, lambda: may_take_all(call, body.queue, desk.queue.topics))
        if max_bytes is not None:
            call.flow.note_read(sum(each.size for each in deliveries))
            call.flow.throttle()
        if body.detached:
            desk.detach(worker, call.presence)
        if not deliveries:
            call.require(Operation.READ, Resource.GROUP, body.queue)
            require_topics(call, Operation.READ, desk.queue.topics)
        handouts = [calls.Handout(each.source.topic.name, *each.source.partition, each.attempts) for each in deliveries]
        response = respond(calls.Taken(handouts, desk.policy.lock_ms, desk.policy.attempts))
        response.batches += [each.records for each in deliveries]
        return response

    return answer


async def _allowance(call: Call, body: calls.TakeJobs) -> int | None:
    """The reply has no throttle time. So a worker that is over its quota is held for a while, and given no jobs."""
    call.flow.identify(call.user, call.client_id)
    if not call.flow.is_muted and (max_bytes := call.flow.read_allowance(body.max_bytes)) is not None:
        return max_bytes
    call.flow.throttle()
    with trio.move_on_after(_THROTTLED_TAKE_S):
        await call.flow.unmuted()
        return call.flow.read_allowance(body.max_bytes)
    return None


async def settle(call: Call, body: calls.SettleJobs) -> Later[OwnResponse]:
    desk = call.queues.desk(body.queue)
    outcomes: list[Later[None] | KafkaError] = []
    for topic_id, index, acknowledgement in body.entries:
        try:
            topic_with_id(call, Operation.READ, topic_id)
            outcomes.append(desk.acknowledge(body.worker, desk.source((topic_id, index)), [acknowledgement]))
        except KafkaError as error:
            outcomes.append(error)

    async def codes() -> list[int]:
        failed: dict[Partition, int] = defaultdict(int)  # So that a partition's time-out is waited for only once.
        results = []
        for (topic_id, index, _), outcome in zip(body.entries, outcomes, strict=True):
            if not isinstance(outcome, KafkaError) and not failed[topic_id, index]:
                try:
                    await outcome()
                except KafkaError as error:
                    failed[topic_id, index] = error.code
            results.append(int(outcome.code if isinstance(outcome, KafkaError) else failed[topic_id, index]))
        return results

    return responding(codes)


async def revive(call: Call, body: calls.ReviveJobs) -> OwnResponse:
    topic = topic_with_id(call, Operation.WRITE, body.topic_id)  # The caller supplies the records.
    await call.queues.revive(body.queue, (topic.id, body.partition), body.jobs)
    if body.jobs:
        call.audit(f"redrove {len(body.jobs)} jobs of queue {body.queue!r} in topic {topic.name!r}")
    return respond(None)


async def note_redriven(call: Call, body: calls.NoteRedriven) -> OwnResponse:
    topic = topic_with_id(call, Operation.READ, body.topic_id)
    await queues.note_redriven(call.cluster, body.queue, topic.id, body.partition, body.offset)
    where = f"partition {body.partition} of topic {topic.name!r}"
    call.audit(f"marked the dead letters of queue {body.queue!r} as redriven up to offset {body.offset} in {where}")
    return respond(None)


OWN_ROUTES = [
    OwnRoute(calls.CreateQueue, create, rules.group(Operation.ALTER_CONFIGS, "queue"), calls.MAX_CALL_BYTES),
    OwnRoute(calls.AlterQueue, alter, rules.group(Operation.ALTER_CONFIGS, "queue"), calls.MAX_CALL_BYTES),
    OwnRoute(calls.DeleteQueue, delete, rules.group(Operation.DELETE, "queue")),
    OwnRoute(calls.FindQueues, find, rules.IN_HANDLER),
    OwnRoute(calls.MeasureQueue, measure, rules.group(Operation.DESCRIBE, "queue")),
    OwnRoute(calls.FindPlace, place, rules.group(Operation.DESCRIBE, "queue")),
    OwnRoute(calls.TakeJobs, take, rules.group(Operation.READ, "queue")),
    OwnRoute(calls.SettleJobs, settle, rules.group(Operation.READ, "queue"), calls.MAX_CALL_BYTES),
    OwnRoute(calls.ReviveJobs, revive, rules.group(Operation.READ, "queue"), MAX_BATCH_BYTES),
    OwnRoute(calls.NoteRedriven, note_redriven, rules.group(Operation.READ, "queue")),
    *switchboard_routes(*PEER_CALLS),
]
