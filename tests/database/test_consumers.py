"""A consumer whose offsets are kept in the user's database."""

import threading
from functools import partial
from itertools import count

import pytest
import trio

from logbroker import OffsetOutOfRangeError, blocking
from logbroker.client.database import claims, offset_rows
from tests.client.queue_steps import working
from tests.client.steps import committed, fill, until_async
from tests.database.steps import Gate, meanwhile, note_all
from tests.support.local import eventually


@pytest.fixture
def join(lb, name, db, quick_heartbeats):
    return partial(lb.consumer, name, group=name, database=db.connect, follow=False)


async def drain(join, handler=note_all, **options):
    with trio.fail_after(60):
        async with join(**options) as consumer:
            await consumer.work(handler, max_records=2)


async def drop_from_group(consumer):
    """As if it were frozen and its session had run out. It stays so until `_talking` is released."""
    await consumer._member._talking.acquire()
    await consumer._member._membership.leave()


async def test_each_record_is_written_once_and_the_group_follows(lb, name, db, join, protocol):
    await fill(lb, name, range(6), partitions=2)
    await drain(join, protocol=protocol)
    await fill(lb, name, range(6, 10), partitions=2)
    await drain(join, protocol=protocol)
    assert db.seen() == list(range(10))
    assert db.offsets() == await committed(lb, name) == [5, 5]


async def test_a_failed_batch_is_rolled_back_and_comes_again(lb, name, db, join):
    def fail_at_3(batch, connection):
        note_all(batch, connection)
        if batch[-1].value == 3:
            raise KeyError("no such account")

    await fill(lb, name, range(6))
    async with join() as consumer:
        with pytest.raises(KeyError):
            await consumer.work(fail_at_3, max_records=2)
        assert (db.seen(), db.offsets()) == ([0, 1], [2])
        await until_async(partial(committed, lb, name), lambda offsets: offsets == [2])
        await consumer.work(note_all)
    assert db.seen() == list(range(6))


@pytest.mark.parametrize("goes_through", [True, False])
async def test_a_commit_with_no_answer_is_looked_up(lb, name, db, join, goes_through):
    calls = []
    connect, lost = db.losing_a_commit(lambda: calls, goes_through)
    await fill(lb, name, range(4))
    await drain(join, lambda *given: (calls.append(given[0][0].value), note_all(*given)), database=connect)
    assert lost
    assert (db.seen(), calls) == ([0, 1, 2, 3], [0, 2] if goes_through else [0, 0, 2])


@pytest.mark.parametrize("trouble", ["none", "unique key", "no fence"])
async def test_a_member_that_lost_its_partition_cannot_commit(lb, name, db, join, monkeypatch, trouble):
    gate = Gate()
    if trouble == "no fence":
        monkeypatch.setattr(offset_rows, "_FENCE", "TRUE")
    elif trouble == "unique key":
        db.run("CREATE UNIQUE INDEX once ON seen (n)")
    if not db.is_postgres:  # SQLite has one writer, so nobody takes over in the middle of a transaction.
        monkeypatch.setattr(offset_rows.Advance, "attempt", gate.before(offset_rows.Advance.attempt))
    await fill(lb, name, range(3))
    async with join() as zombie, meanwhile(zombie.work, gate.before(note_all)):
        await eventually(lambda: gate.is_reached)
        await drop_from_group(zombie)
        await drain(join)
        gate.open()
        zombie._member._talking.release()
    assert db.seen() == ([0, 0, 1, 1, 2, 2] if trouble == "no fence" else [0, 1, 2])


@pytest.mark.parametrize("late_at", ["read_tokens", "take_over"])
async def test_a_late_claim_does_not_take_the_row_from_its_owner(lb, name, db, join, monkeypatch, late_at):
    await fill(lb, name, [0])
    async with join(follow=True) as zombie:
        gate, outcomes, take_over = Gate(), [], claims.take_over
        monkeypatch.setattr(claims, "take_over", lambda *given: outcomes.append(won := take_over(*given)) or won)
        monkeypatch.setattr(claims, late_at, gate.before(getattr(claims, late_at)))
        zombie._member.take_anew(set(zombie._member.held))
        await eventually(lambda: gate.is_reached)
        await drop_from_group(zombie)
        async with join() as owner:
            zombie._member._talking.release()
            await eventually(lambda: owner.assignment)
            gate.open()
            await eventually(lambda: len(outcomes) > 1)
            assert [len(won) for won in outcomes[:2]] == [1, 0]
            await owner.work(note_all)
    assert db.seen() == [0]


async def test_members_share_the_partitions_and_heartbeats_outlast_a_slow_handler(lb, name, db, join, protocol):
    gate = Gate()
    await fill(lb, name, range(8), partitions=4)
    async with join(follow=True, protocol=protocol) as first, working(first, note_all):
        await eventually(lambda: len(db.seen()) == 8)
        async with join(follow=True, protocol=protocol) as second, working(second, gate.before(note_all)):
            await eventually(lambda: len(first.assignment) == len(second.assignment) == 2)
            await fill(lb, name, range(8, 16), partitions=4)
            await eventually(lambda: gate.is_reached)
            beats, heartbeat = [], second._member._membership.heartbeat
            second._member._membership.heartbeat = lambda held: beats.append(held) or heartbeat(held)
            await eventually(lambda: len(beats) > 2)
            gate.open()
            await eventually(lambda: len(db.seen()) >= 16)
    assert db.seen() == list(range(16))


async def test_the_database_overrules_a_reset_until_its_rows_are_deleted(lb, name, db, join):
    await fill(lb, name, range(3))
    await drain(join)
    await lb.reset_group(name, 1)
    await drain(join)
    assert (db.seen(), await committed(lb, name)) == ([0, 1, 2], [3])
    await lb.reset_group(name, 1)
    db.run("DELETE FROM logbroker_offsets")
    await drain(join)
    assert db.seen() == [0, 1, 1, 2, 2]


async def test_a_seek_reaches_the_database_and_the_group(lb, name, db, join):
    await fill(lb, name, range(4))
    async with join() as consumer:
        await consumer.seek(3)
    assert db.offsets() == await committed(lb, name) == [3]
    async with join() as consumer:
        await consumer.seek(1)
        with pytest.raises(ZeroDivisionError):
            await consumer.work(lambda *_: 1 / 0)
        await consumer.work(note_all)
    assert db.seen() == [1, 2, 3]


async def test_a_restored_database_is_brought_up_to_date(lb, name, db, join):
    await fill(lb, name, range(2))
    async with join(follow=True) as consumer, working(consumer, note_all):
        await eventually(lambda: len(db.seen()) == 2)
        db.run("DELETE FROM seen")
        db.run("UPDATE logbroker_offsets SET next_offset = 0, stamp = 'older'")
        await fill(lb, name, [2])
        await eventually(lambda: db.offsets() == [3])
    assert db.seen() == [0, 1, 2]


async def test_records_that_were_trimmed_are_reported(lb, name, db, join):
    await fill(lb, name, range(4))
    async with join():
        pass
    await lb.trim_topic(name, before=2)
    with pytest.raises(OffsetOutOfRangeError):
        await drain(join)
    async with join() as consumer:
        with pytest.raises(OffsetOutOfRangeError):
            await consumer.work(note_all)
        await consumer.work(note_all)
    assert db.seen() == [2, 3]


async def test_a_topic_made_again_inherits_nothing_and_a_name_stays_text(lb, name, db, join):
    group = f"{name}'); DROP TABLE seen; -- :group %s ?"
    for values in ([0, 1], [2, 3, 4]):
        await fill(lb, name, values)
        await drain(join, group=group)
        await lb.delete_topic(name)
    assert db.seen() == [0, 1, 2, 3, 4]
    assert db.column("SELECT group_name FROM logbroker_offsets") == [group, group]


async def test_many_may_create_the_tables_at_once(lb, name, db, join):
    together, opened = threading.Barrier(4, timeout=60), count()

    def connect():
        connection = db.connect()
        if next(opened) < 4:
            together.wait()
        return connection

    await fill(lb, name, [0])
    async with trio.open_nursery() as nursery:
        for number in range(4):
            nursery.start_soon(partial(drain, join, group=f"{name}-{number}", database=connect))
    assert db.seen() == [0] * 4


async def test_a_connection_in_autocommit_with_other_rows_works_the_same(lb, name, db, join):
    def connect():
        if db.is_postgres:
            from psycopg.rows import dict_row

            return db.connect(autocommit=True, row_factory=dict_row)
        connection = db.connect(isolation_level=None)
        connection.row_factory, connection.text_factory = lambda *_: {}, bytes
        return connection

    await fill(lb, name, range(3))
    with pytest.raises(ZeroDivisionError):
        await drain(join, lambda *given: (note_all(*given), 1 / 0), database=connect)
    await drain(join, database=connect)
    assert db.seen() == [0, 1, 2]


async def test_a_handler_that_ends_its_transaction_moves_no_offset(lb, name, db, join):
    await fill(lb, name, [0])
    with pytest.raises(RuntimeError, match="must not commit, roll back"):
        await drain(join, lambda batch, connection: (note_all(batch, connection), connection.rollback()))
    assert (db.seen(), db.offsets()) == ([], [0])


async def test_a_cancellation_lets_the_batch_in_hand_commit(lb, name, db, join):
    gate = Gate()
    await fill(lb, name, range(4))
    async with join() as consumer, trio.open_nursery() as nursery:
        nursery.start_soon(partial(consumer.work, gate.before(note_all), max_records=2))
        await eventually(lambda: gate.is_reached)
        nursery.cancel_scope.cancel()
        gate.open()
    assert (db.seen(), await committed(lb, name)) == ([0, 1], [2])


def test_a_blocking_handler_may_steer_its_consumer(bootstrap, name, db):
    def skip_to_3(batch, connection):
        note_all(batch, connection)
        if batch[0].value == 0:
            consumer.seek(3)

    with blocking.connect(bootstrap) as lb:
        with lb.producer() as producer:
            lb.create_topic(name, partitions=1)
            for value in range(5):
                producer.send(name, value)
        with lb.consumer(name, group=name, database=db.connect, follow=False) as consumer:
            consumer.work(skip_to_3, max_records=1)
            with pytest.raises(RuntimeError, match=r"is read by `consumer\.work"):
                next(consumer)
    assert db.seen() == [0, 3, 4]
