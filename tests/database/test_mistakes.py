"""What is refused, and what a database that stays locked leads to."""

import sqlite3
from contextlib import closing
from functools import partial

import pytest
import trio

import logbroker
from logbroker.client.database.threads import open_database
from tests.client.steps import fill
from tests.database.steps import Gate, note_all
from tests.support.local import eventually


async def test_what_is_no_source_of_connections_is_refused(lb, name, db, tmp_path):
    await fill(lb, name, [0])
    with closing(db.connect()) as connection:
        for database, kind, words in [
            (connection, TypeError, "is a function that opens a connection"),
            (db.address, TypeError, "is a function that opens a connection"),
            (lambda: None, TypeError, "must return a sqlite3.Connection"),
            (partial(sqlite3.connect, ":memory:"), ValueError, "use a file"),
            (partial(sqlite3.connect, tmp_path / "missing/db"), sqlite3.OperationalError, "unable to open"),
        ]:
            with pytest.raises(kind, match=words):
                async with lb.consumer(name, group=name, database=database):
                    pass
            with pytest.raises(kind, match=words):
                await lb.queue(f"{name}-queue").work(note_all, database=database)


async def test_offsets_are_committed_in_one_way_only(lb, name, db):
    async def on_the_loop(batch, connection):
        pass

    await fill(lb, name, [0])
    with pytest.raises(ValueError, match="needs a `group`"):
        lb.consumer(assign=[(name, 0)], database=db.connect)
    async with lb.consumer(assign=[(name, 0)]) as plain:
        with pytest.raises(ValueError, match="with a `database`"):
            await plain.work(note_all)
    async with lb.consumer(assign=[(name, 0)], group=name, database=db.connect) as consumer, lb.producer() as producer:
        for handler in (on_the_loop, lambda *given: on_the_loop(*given)):
            with pytest.raises(TypeError, match="with a database, a handler"):
                await consumer.work(handler)
        with pytest.raises(RuntimeError, match="only by `consumer"):
            await consumer.commit()
        with pytest.raises(RuntimeError, match="is read by"):
            await consumer.next_batch()
        with pytest.raises(ValueError, match="a producer cannot commit"):
            async with producer.transaction(consumer):
                pass
    assert db.offsets() == [0]


async def test_a_lock_that_stays_ends_the_work_and_loses_nothing(lb, name, db):
    await fill(lb, name, [0])
    async with lb.consumer(name, group=name, database=partial(db.connect, timeout=0), follow=False) as consumer:
        consumer._member._claims.database.timeout_s = 0.05
        with closing(db.connect()) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(logbroker.UnavailableError, match="database is locked"):
                await consumer.work(note_all)
        await consumer.work(note_all)
    assert db.seen() == [0]


async def test_one_connection_is_not_shared_between_transactions(db):
    gate, connection = Gate(), db.connect(check_same_thread=False)
    async with open_database(lambda: connection, {}, 30) as database, trio.open_nursery() as nursery:
        nursery.start_soon(database.run, gate.before(id))
        await eventually(lambda: gate.is_reached)
        with pytest.raises(ValueError, match="a new connection each time"):
            await database.run(id)
        gate.open()
