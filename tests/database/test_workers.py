"""A queue's workers, which keep the ids of finished jobs in the user's database."""

import sqlite3
from threading import get_ident

import pytest
import trio

from logbroker import Reject
from logbroker.client.database import jobs, pruning
from logbroker.client.queues.locks import Locks
from logbroker.wire.jobs import Verdict
from tests.client.queue_steps import counts, letters, put_all, working
from tests.client.steps import until_async
from tests.database.steps import Gate, meanwhile, note, prune
from tests.support.local import eventually


@pytest.fixture
async def queue(lb, name):
    await lb.create_queue(name, attempts=2, retry_after=0.001)
    return lb.queue(name)


async def drain(queue, db, handler=note, **options):
    with trio.fail_after(60):
        await queue.work(handler, until_empty=True, **{"database": db.connect} | options)


def lose_acknowledgements(patch):
    settle = Locks.settle
    patch.setattr(Locks, "settle", lambda self, lock, *_: settle(self, lock, Verdict.RELEASE))


async def test_a_failed_attempt_leaves_nothing(queue, db):
    def fail_once(job, connection):
        note(job, connection)
        if job.attempt == 1 and job.value % 2:
            raise KeyError("not yet")

    await put_all(queue, range(6))
    await drain(queue, db, fail_once, workers=3)
    assert db.seen() == db.job_ids() == list(range(6))


@pytest.mark.parametrize("goes_through", [True, False])
async def test_a_job_whose_commit_has_no_answer_takes_effect_once(queue, db, goes_through):
    attempts = []
    connect, lost = db.losing_a_commit(lambda: attempts and thread == [get_ident()], goes_through)
    thread = []

    def handler(job, connection):
        thread[:] = [get_ident()]
        attempts.append(job.attempt)
        note(job, connection)

    await queue.put(7)
    await drain(queue, db, handler, database=connect)
    assert lost
    assert (db.seen(), attempts) == ([7], [1] if goes_through else [1, 1])


async def test_a_job_that_died_after_its_commit_keeps_its_id_until_redriven(lb, queue, db, monkeypatch):
    await queue.put(7)
    with monkeypatch.context() as patch:
        lose_acknowledgements(patch)
        await drain(queue, db)
    assert (db.seen(), len(await letters(queue))) == ([7], 1)
    await prune(lb, queue, db, monkeypatch)
    assert await queue.redrive() == 1
    await prune(lb, queue, db, monkeypatch)
    await drain(queue, db)
    assert (db.seen(), db.job_ids()) == ([7], [0])
    await prune(lb, queue, db, monkeypatch)
    assert db.job_ids() == []


async def test_a_redriven_job_runs_though_its_neighbours_are_pruned(lb, queue, db, monkeypatch):
    def reject_1(job, connection):
        note(job, connection)
        if job.value == 1:
            raise Reject("no such account")

    await put_all(queue, range(5))
    await drain(queue, db, reject_1)
    await prune(lb, queue, db, monkeypatch)
    assert (db.seen(), db.job_ids()) == ([0, 2, 3, 4], [])
    await queue.redrive()
    await drain(queue, db)
    assert db.seen() == [0, 1, 2, 3, 4]


async def test_workers_prune_by_themselves_but_not_past_an_unsettled_job(queue, db, monkeypatch):
    monkeypatch.setattr(pruning, "KEEP_S", 0)
    monkeypatch.setattr(pruning, "PRUNE_EVERY_S", 0.01)
    await put_all(queue, [0, 1])
    await queue.put(2, delay="1h")
    await queue.put(3)
    async with working(queue, note, database=db.connect):
        await eventually(lambda: db.seen() == [0, 1, 3] and db.job_ids() == [3])


async def test_two_workers_with_one_job_leave_one_effect(queue, db, monkeypatch):
    gate, entered, run_once = Gate(), [], jobs.run_once
    monkeypatch.setattr(jobs, "run_once", lambda *given: entered.append(given) or run_once(*given))
    crews, add = [], Locks.add
    monkeypatch.setattr(Locks, "add", lambda self, lock, at: crews.append((self, lock)) or add(self, lock, at))
    await queue.put(7)
    async with meanwhile(drain, queue, db, gate.before(note), workers=2):
        await eventually(lambda: gate.is_reached)
        crews[0][0].settle(crews[0][1], Verdict.RELEASE)
        await eventually(lambda: len(entered) > 1)
        gate.open()
    assert (db.seen(), await letters(queue)) == ([7], [])


async def test_a_worker_that_wakes_after_the_id_is_pruned_does_not_run_the_job(lb, name, queue, db, monkeypatch):
    gate = Gate()
    monkeypatch.setattr(jobs, "run_once", gate.before(jobs.run_once))
    await lb.configure_queue(name, visibility=0.3, attempts=100)
    monkeypatch.setattr(Locks, "_renew_and_expire", lambda _: float("inf"))  # It does not notice its lock lapse.
    await queue.put(7)
    async with meanwhile(drain, queue, db):
        await eventually(lambda: gate.is_reached)
        await drain(queue, db)
        await prune(lb, queue, db, monkeypatch)
        assert db.job_ids() == []
        gate.open()
    assert db.seen() == [7]


async def test_a_queue_or_topic_made_again_inherits_nothing(lb, name, queue, db, monkeypatch):
    await queue.put(1)
    await drain(queue, db)
    await until_async(lambda: lb.describe_queue(name), lambda info: not info.workers)
    await lb.delete_queue(name)
    await drain(queue, db)
    await lb.delete_topic(name)
    await lb.create_topic(name, partitions=1)
    await queue.put(2)
    await drain(queue, db)
    assert db.seen() == [1, 1, 2]
    await prune(lb, queue, db, monkeypatch)
    assert db.job_ids() == [0]  # The deleted queue's.


async def test_a_call_gets_its_result_after_the_commit(queue, db):
    async with working(queue, lambda *given: note(*given) or "done", database=db.connect):
        assert await queue.call(7, timeout=30) == "done"
        assert db.seen() == [7]


async def test_a_broken_database_stops_the_work_and_costs_no_attempt(lb, name, queue, db):
    def break_it(job, connection):
        connection.execute("DROP TABLE logbroker_jobs")

    await put_all(queue, range(3))
    with pytest.raises(Exception, match="logbroker_jobs") as caught:
        await drain(queue, db, break_it)
    assert type(caught.value).__module__.startswith("psycopg" if db.is_postgres else sqlite3.__name__)
    assert await counts(lb, name) == (2, 0, 0, 0)
    attempts = []
    await drain(queue, db, lambda job, _: attempts.append(job.attempt))
    assert attempts == [1, 1]
