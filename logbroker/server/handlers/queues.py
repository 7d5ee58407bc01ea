"""Our own calls about queues."""

from collections import defaultdict
from functools import partial

import trio

from logbroker.coordinators.queues.peer_calls import PEER_CALLS
from logbroker.coordinators.queues.workers import Partition
from logbroker.metadata import queues
from logbroker.metadata.model import Queue
from logbroker.server.access import rules
from logbroker.server.call import Call, Later, OwnRoute, responding, switchboard_routes
from logbroker.server.handlers.group_settings import names_consumer_group
from logbroker.wire import queue_calls as calls
from logbroker.wire.acls import Operation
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
    queue = await queues.create(call.cluster, body.queue, body.lanes, body.settings, body.exist_ok)
    await call.replicas.settled()
    return respond(_spec(queue))


async def alter(call: Call, body: calls.AlterQueue) -> OwnResponse:
    return respond(_spec(await queues.alter(call.cluster, body.queue, body.lanes, body.settings)))


async def delete(call: Call, body: calls.DeleteQueue) -> OwnResponse:
    await call.queues.delete(body.queue)
    return respond(None)


async def find(call: Call, body: calls.FindQueues) -> OwnResponse:
    names = sorted(call.cluster.queues) if body.queue is None else [body.queue]
    return respond([_spec(call.cluster.queue(name)) for name in names])


async def measure(call: Call, body: calls.MeasureQueue) -> Later[OwnResponse]:
    return responding(partial(call.queues.survey.measure, call.cluster.queue(body.queue), body.stored))


async def place(call: Call, body: calls.FindPlace) -> Later[OwnResponse]:
    queue = call.cluster.queue(body.queue)
    if body.topic not in queue.topics:
        raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE, f"topic {body.topic!r} does not feed queue {queue.name!r}")
    topic = call.cluster.topic(body.topic)
    return responding(partial(call.queues.survey.place, queue, topic, body.partition, body.offset))


async def take(call: Call, body: calls.TakeJobs) -> Later[OwnResponse]:
    max_bytes = await _allowance(call, body) if body.max_jobs > 0 else None
    desk = call.queues.desk(body.queue)
    worker = desk.attend(body.worker, call.presence)
    request = desk.take(worker, 0 if max_bytes is None else body.max_jobs, max_bytes or 0, body.wait_ms / 1000)

    async def answer() -> OwnResponse:
        deliveries = await request.result()
        if max_bytes is not None:
            call.flow.note_read(sum(each.size for each in deliveries))
            call.flow.throttle()
        if body.detached:
            desk.detach(worker, call.presence)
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
    await call.queues.revive(body.queue, (body.topic_id, body.partition), body.jobs)
    return respond(None)


async def note_redriven(call: Call, body: calls.NoteRedriven) -> OwnResponse:
    await queues.note_redriven(call.cluster, body.queue, body.topic_id, body.partition, body.offset)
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
