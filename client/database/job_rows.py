"""The table of finished jobs, and the one that says how far it has been pruned. Every call here blocks."""

from collections.abc import Callable
from typing import Any, NamedTuple

from logbroker.client.database.session import Session

TABLES = {
    "logbroker_jobs": """
        queue_id TEXT NOT NULL, topic_id TEXT NOT NULL, partition_index INTEGER NOT NULL, job_offset BIGINT NOT NULL,
        queue TEXT NOT NULL, topic TEXT NOT NULL, started_ms BIGINT NOT NULL,
        PRIMARY KEY (queue_id, topic_id, partition_index, job_offset)""",
    "logbroker_prunings": """
        queue_id TEXT NOT NULL, topic_id TEXT NOT NULL, partition_index INTEGER NOT NULL,
        last_offset BIGINT NOT NULL, serial BIGINT NOT NULL,
        PRIMARY KEY (queue_id, topic_id, partition_index)""",
}
_PARTITION = "queue_id = :queue_id AND topic_id = :topic_id AND partition_index = :partition"
_JOB = f"{_PARTITION} AND job_offset = :offset"


class JobId(NamedTuple):
    """The same on every attempt, after a failover and after a redrive. The ids are in hexadecimal."""

    queue_id: str
    topic_id: str
    partition: int
    offset: int


class MayBePrunedError(Exception):
    """The job has no row, but lies where rows have been removed. Only the broker knows whether it is finished."""

    def __init__(self, serial: int) -> None:
        self.serial = serial


def run_once(
    job: JobId, facts: dict[str, Any], vouched_at: int | None, write: Callable[[Session], object], session: Session
) -> list[object]:
    """What `write` returned, or nothing if the job was finished already. It is safe to run again after any error.

    `vouched_at` is the serial of the pruning since which the broker has said that the job is not settled.
    """
    values = job._asdict()
    with session.transaction():
        # First, so that a second worker with this job waits here for our outcome. NOT EXISTS is for the stricter
        # isolation levels: their snapshot may show a row that is being pruned, and will then never show the pruning.
        if not session.change(
            "INSERT INTO logbroker_jobs (queue_id, topic_id, partition_index, job_offset, queue, topic, started_ms)"
            " SELECT :queue_id, :topic_id, :partition, :offset, :queue, :topic, :started_ms"
            f" WHERE NOT EXISTS (SELECT 1 FROM logbroker_jobs WHERE {_JOB}) ON CONFLICT DO NOTHING",
            **values, **facts,
        ):  # fmt: skip
            return []
        select = f"SELECT serial FROM logbroker_prunings WHERE {_PARTITION} AND last_offset >= :offset"
        for (serial,) in session.rows(select, **values):
            if serial != vouched_at:
                raise MayBePrunedError(serial)
        return [write(session)]


def read_page(after: JobId, before_ms: int, limit: int, session: Session) -> dict[JobId, str]:
    """The next of the queue's jobs that are old enough, in order, each with its topic's name."""
    with session.transaction():
        rows = session.rows(
            "SELECT topic, queue_id, topic_id, partition_index, job_offset FROM logbroker_jobs"
            " WHERE queue_id = :queue_id AND (topic_id, partition_index, job_offset) > (:topic_id, :partition, :offset)"
            " AND started_ms <= :before_ms ORDER BY topic_id, partition_index, job_offset LIMIT :limit",
            **after._asdict(), before_ms=before_ms, limit=limit,
        )  # fmt: skip
    return {JobId(*job): topic for topic, *job in rows}


def remove(jobs: list[JobId], session: Session) -> None:
    """They are in order, so that two who prune at once cannot deadlock."""
    with session.transaction():
        for last in {job[:3]: job for job in jobs}.values():
            session.change(
                "INSERT INTO logbroker_prunings AS earlier (queue_id, topic_id, partition_index, last_offset, serial)"
                " VALUES (:queue_id, :topic_id, :partition, :offset, 1)"
                " ON CONFLICT (queue_id, topic_id, partition_index) DO UPDATE SET serial = earlier.serial + 1,"
                " last_offset = CASE WHEN earlier.last_offset > :offset THEN earlier.last_offset ELSE :offset END",
                **last._asdict(),
            )
        session.change_each(f"DELETE FROM logbroker_jobs WHERE {_JOB}", [job._asdict() for job in jobs])
