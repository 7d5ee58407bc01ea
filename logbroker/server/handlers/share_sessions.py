"""A share session is a worker at a queue's desk, with the partitions that it reads and its next epoch."""

from collections.abc import Iterable, Set

import trio

from logbroker.coordinators.groups.share import check_member_id
from logbroker.coordinators.queues.desk import Desk
from logbroker.coordinators.queues.workers import Partition, Worker
from logbroker.server.call import Call
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.share_fetch import CLOSE_EPOCH, OPEN_EPOCH

MAX_SESSION_PARTITIONS = 10_000
_HEAR_OF_QUEUE_S = 1
_LAST_EPOCH = 2**31 - 1


async def find_desk(call: Call, group_id: str | None, member_id: str | None, epoch: int) -> tuple[Desk, str]:
    """With the worker's id. It waits briefly for a new queue, of which the coordinator may have heard first."""
    if group_id is None:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "the request has no group id")
    member_id = check_member_id(member_id)
    if epoch == OPEN_EPOCH and group_id not in call.cluster.queues:
        with trio.move_on_after(_HEAR_OF_QUEUE_S):
            while group_id not in call.cluster.queues:
                await call.cluster.changed()
    try:
        return call.queues.desk(group_id), member_id
    except KafkaError as error:  # On this code, clients start a new session.
        raise KafkaError(ErrorCode.SHARE_SESSION_NOT_FOUND, error.message) from None


def open_session(call: Call, desk: Desk, member_id: str, reads: Set[Partition]) -> Worker:
    """The member keeps the jobs that it held in an earlier one."""
    _check_size(reads)
    worker = desk.attend(member_id, call.presence)
    worker.reads, worker.session_epoch = reads, OPEN_EPOCH + 1
    return worker


def continue_session(
    call: Call,
    desk: Desk,
    member_id: str,
    epoch: int,
    named: Iterable[Partition] = (),
    forgotten: Iterable[Partition] = (),
) -> tuple[Worker, Set[Partition]]:
    """With the partitions that are new to it. After KafkaError nothing has changed. The caller closes a session."""
    worker = desk.workers.get(member_id)
    if worker is None or worker.reads is None:
        raise KafkaError(ErrorCode.SHARE_SESSION_NOT_FOUND)
    if epoch == CLOSE_EPOCH:
        return worker, set()
    if epoch != worker.session_epoch:
        message = f"the session's epoch is {worker.session_epoch}, not {epoch}"
        raise KafkaError(ErrorCode.INVALID_SHARE_SESSION_EPOCH, message)
    _check_size(reads := {*worker.reads, *named}.difference(forgotten))
    desk.attend(member_id, call.presence)
    added = reads.difference(worker.reads)
    worker.reads, worker.session_epoch = reads, epoch % _LAST_EPOCH + 1
    return worker, added


def _check_size(reads: Set[Partition]) -> None:
    if len(reads) > MAX_SESSION_PARTITIONS:
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"a share session has at most {MAX_SESSION_PARTITIONS} partitions")
