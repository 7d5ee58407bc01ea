"""A queue reads its lanes, writes its dead letters and can hold back writers. Nobody gains a right by way of one."""

from collections.abc import Callable, Iterable
from functools import partial

from logbroker.coordinators.queues.desk import Desk
from logbroker.coordinators.queues.workers import Delivery, Take, Worker
from logbroker.metadata import queues
from logbroker.metadata.model import Queue
from logbroker.metadata.queue_settings import DEAD_LETTER
from logbroker.server.access.topics import may_describe, require_creation
from logbroker.server.admission.backlog.limits import max_waiting
from logbroker.server.call import Call
from logbroker.wire.acls import Operation, Resource
from logbroker.wire.errors import KafkaError


def check_change(call: Call, old: Queue | None, new: Queue, makes_topics: bool = False) -> None:
    """Raises KafkaError unless the caller could itself do whatever the change lets the queue do."""
    dead = _dead_letter(new)
    is_redirected = dead != _dead_letter(old or Queue(new.name, new.id))
    added = [topic for topic in new.topics if old is None or topic not in old.topics]
    for topic in new.topics if is_redirected else added:
        call.require(Operation.READ, Resource.TOPIC, topic)
    if (added or is_redirected) and (denial := call.denial(Operation.WRITE, Resource.TOPIC, dead)):
        raise KafkaError(denial.code, f"{denial.message}, where queue {new.name[:255]!r} is to put its failed jobs")
    if limit := max_waiting(new):  # It turns away the topics' writers, as a backlog limit of their own would.
        for topic in added if old and max_waiting(old) == limit else new.topics:
            call.require(Operation.ALTER_CONFIGS, Resource.TOPIC, topic)
    for topic in (*new.lanes, dead) if makes_topics else [dead] * bool(added or is_redirected):
        if topic not in call.cluster.topics:
            require_creation(call, topic)


def may_survey(call: Call, queue: Queue) -> bool:
    """Its figures are those of all its topics."""
    topics = *queue.topics, _dead_letter(queue)
    return call.may(Operation.DESCRIBE, Resource.GROUP, queue.name) and all(map(partial(may_describe, call), topics))


def require_topics(call: Call, operation: Operation, topics: Iterable[str]) -> None:
    for topic in topics:
        call.require(operation, Resource.TOPIC, topic)


def begin_take(call: Call, desk: Desk, worker: Worker, max_jobs: int, max_bytes: int, wait_s: float) -> Take:
    """The desk asks again before it hands out each job, so rights and lanes may change during the wait."""
    if call.authorizer.enforces:
        worker.may_read = partial(_may_take, call, desk.queue.name)
    return desk.take(worker, max_jobs, max_bytes, wait_s)


async def end_take(call: Call, take: Take, is_allowed: Callable[[], bool]) -> list[Delivery]:
    """As `Take.result`, but it stops waiting when a change of the ACLs makes `is_allowed` false."""
    with call.authorizer.watching(is_allowed, take.ended.set):
        return await take.result()


def may_take_all(call: Call, queue: str, topics: Iterable[str]) -> bool:
    return all(_may_take(call, queue, topic) for topic in topics)


def _may_take(call: Call, queue: str, topic: str) -> bool:
    return call.may(Operation.READ, Resource.GROUP, queue) and call.may(Operation.READ, Resource.TOPIC, topic)


def _dead_letter(queue: Queue) -> str:
    return queues.settings_of(queue)[DEAD_LETTER.name]
