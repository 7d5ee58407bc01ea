"""Removing the ids of jobs that can never be handed out again."""

import time
from functools import partial

import trio

from logbroker.client.background import log
from logbroker.client.cluster import Cluster
from logbroker.client.database.job_rows import JobId, read_page, remove
from logbroker.client.database.threads import Database
from logbroker.client.errors import MISSING_TOPIC
from logbroker.client.queues import dead
from logbroker.client.queues.directory import ask, find
from logbroker.wire.jobs import DEAD_TOPIC_ID
from logbroker.wire.queue_calls import MeasureQueue

PRUNE_EVERY_S = 60
KEEP_S = 600
"""For a leader that has been replaced, and has not heard so, to stop calling a job settled that has been redriven."""
PAGE_ROWS = 10_000


async def keep_pruning(cluster: Cluster, database: Database, queue: str) -> None:
    while True:
        try:
            await prune(cluster, database, queue)
        except Exception as error:  # The jobs go on, whatever the driver or the broker has against this.
            log.warning("queue %r: the ids of finished jobs were not pruned this time: %r", queue, error)
        await trio.sleep(PRUNE_EVERY_S)


async def prune(cluster: Cluster, database: Database, queue: str) -> None:
    after = JobId((await find(cluster, queue)).id.hex(), "", 0, 0)
    before_ms = int((time.time() - KEEP_S) * 1000)
    while page := await database.run(partial(read_page, after, before_ms, PAGE_ROWS)):
        if gone := await _find_gone(cluster, queue, page):
            await database.run(partial(remove, gone))
        after = next(reversed(page))


async def _find_gone(cluster: Cluster, queue: str, finished: dict[JobId, str]) -> list[JobId]:
    """Those that are settled, with no dead letter to bring them back: a job may die after its commit.

    The order matters. The rows were read before the broker is asked, so each is settled after it was finished. A dead
    one had its letter by then, and the letters are read from where redrives stood before.
    """
    spec = await find(cluster, queue)
    load = await ask(cluster, MeasureQueue(queue, stored=True))
    topics = await cluster.retry(partial(cluster.refresh, sorted(set(finished.values()))))
    ids = {topic.name: topic.topic_id.hex() for topic in topics if not topic.error_code}
    missing = {topic.name for topic in topics if topic.error_code in MISSING_TOPIC}
    starts = {(each.topic, each.partition): each.start_offset for each in load.partitions}
    gone = {
        job: None
        for job, topic in finished.items()
        if job.queue_id == spec.id.hex()
        and (
            topic in missing
            or ids.get(topic, job.topic_id) != job.topic_id
            or job.offset < starts.get((topic, job.partition), 0)
        )
    }
    if gone:
        for span in await dead.find_spans(cluster, spec, list(await dead.dead_partitions(cluster, spec)), whole=False):
            async for letters, _ in dead.pages(cluster, queue, span):
                for letter in letters:
                    topic_id = (dict(letter.headers).get(DEAD_TOPIC_ID) or b"").decode(errors="replace")
                    gone.pop(JobId(spec.id.hex(), topic_id, letter.origin.partition, letter.origin.offset), None)
    return list(gone)
