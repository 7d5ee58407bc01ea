"""The tests of tests/database again, on a real PostgreSQL, and what only it can show."""
# ruff: noqa: F811

from contextlib import closing, suppress
from uuid import uuid4

import psycopg
import pytest

from logbroker import UnavailableError
from tests.client.conftest import lb, name, protocol, quick_heartbeats  # noqa: F401
from tests.client.queue_steps import put_all, working
from tests.client.steps import fill
from tests.database import test_consumers as consumers
from tests.database import test_transfers as transfers
from tests.database import test_workers as workers
from tests.database.steps import Db, note, note_all
from tests.database.test_consumers import join  # noqa: F401
from tests.database.test_workers import queue  # noqa: F401
from tests.support.local import eventually
from tests.support.postgres import postgres
from tests.support.process import BrokerProcess

for module in (consumers, workers, transfers):
    globals().update({title: test for title, test in vars(module).items() if title.startswith("test_")})


@pytest.fixture(scope="module")
def bootstrap(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("postgres") / "data") as broker:
        yield broker.bootstrap


@pytest.fixture(scope="module")
def server():
    with postgres() as address:
        yield address


@pytest.fixture
def db(server):
    Db(server).run(f"CREATE SCHEMA {(schema := f's{uuid4().hex}')}")
    return Db(f"{server} application_name={schema} options=-csearch_path={schema}").with_table()


async def test_connections_that_the_server_ends_are_opened_again(lb, name, db, join):
    await fill(lb, name, [0])
    async with join(follow=True) as consumer, working(consumer, note_all):
        await eventually(db.seen)
        ours = "application_name = current_setting('application_name') AND pid <> pg_backend_pid()"
        assert any(db.column(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {ours}"))
        await fill(lb, name, [1])
        await eventually(lambda: db.seen() == [0, 1])


async def test_an_error_that_the_handler_hides_fails_its_job(db, queue):
    def hide(job, connection):
        note(job, connection)
        with suppress(psycopg.Error):  # COMMIT would now roll back, and say nothing.
            connection.execute("SELECT 1 / 0")

    await queue.put(7)
    await workers.drain(queue, db, hide)
    assert ["savepoint" in letter.error async for letter in queue.dead()] == [True]


async def test_serializable_conflicts_cost_no_attempt(db, queue):
    def connect():
        connection = db.connect()
        connection.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
        return connection

    def count_up(job, connection):
        assert connection.execute("SHOW transaction_isolation").fetchone() == ("serializable",)
        assert job.attempt == 1
        connection.execute("INSERT INTO seen SELECT count(*) FROM seen")

    await put_all(queue, range(30))
    await workers.drain(queue, db, count_up, database=connect, workers=4)
    assert db.seen() == list(range(30))


async def test_a_row_that_stays_locked_holds_up_only_its_partition(lb, name, db, join):
    await fill(lb, name, [], partitions=2)
    await consumers.drain(join)
    await fill(lb, name, [0, 1], partitions=2)
    async with join() as consumer:
        with closing(db.connect()) as zombie:
            zombie.execute("UPDATE logbroker_offsets SET stamp = stamp WHERE partition_index = 0")
            consumer._member.take_anew(set(consumer._member.held))

            def note_and_lose_patience(batch, connection):
                note_all(batch, connection)
                consumer._member._claims.database.timeout_s = 0

            with pytest.raises(UnavailableError, match="locked"):
                await consumer.work(note_and_lose_patience)
    assert db.seen() == [1]
