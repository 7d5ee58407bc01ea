"""A user's database, and ways to hold up or break what is done in it."""

import sqlite3
import threading
from contextlib import asynccontextmanager, closing
from functools import partial

import trio

from logbroker.client.background import plain_nursery
from logbroker.client.database import job_rows, pruning
from logbroker.client.database.threads import open_database


class Db:
    def __init__(self, address):
        self.address = address
        self.is_postgres = address.startswith("host=")

    def connect(self, **options):
        if not self.is_postgres:
            return sqlite3.connect(self.address, **options)
        import psycopg

        return psycopg.connect(self.address, **options)

    def with_table(self):
        self.run("CREATE TABLE seen (n INTEGER)")
        return self

    def run(self, statement):
        with closing(self.connect()) as connection:
            cursor = connection.execute(statement)
            rows = cursor.fetchall() if cursor.description else None
            connection.commit()
        return rows

    def column(self, statement):
        return [row[0] for row in self.run(statement)]

    def seen(self):
        return self.column("SELECT n FROM seen ORDER BY n")

    def offsets(self):
        return self.column("SELECT next_offset FROM logbroker_offsets ORDER BY partition_index")

    def job_ids(self):
        return self.column("SELECT job_offset FROM logbroker_jobs ORDER BY job_offset")

    def losing_a_commit(self, is_armed, goes_through):
        """Opens connections, one of which breaks during the first commit for which `is_armed()`."""
        lost = []

        def commit(connection, really):
            if lost or not is_armed():
                return really()
            lost.append(True)
            if goes_through:
                really()
            connection.close()
            if self.is_postgres:
                raise psycopg.OperationalError("the connection is lost")
            error = sqlite3.OperationalError("database is locked")
            error.sqlite_errorname = "SQLITE_BUSY"
            raise error

        if self.is_postgres:
            import psycopg

            class Postgres(psycopg.Connection):
                def commit(self):
                    commit(self, super().commit)

            return partial(Postgres.connect, self.address), lost

        class Cursor(sqlite3.Cursor):
            def execute(self, statement, values):
                really = partial(super().execute, statement, values)
                return commit(self.connection, really) if statement == "COMMIT" else really()

            def close(self):
                if not lost:
                    super().close()

        class Sqlite(sqlite3.Connection):
            def cursor(self):
                return super().cursor(Cursor)

        return partial(self.connect, factory=Sqlite), lost


def note(record, connection):
    connection.execute(f"INSERT INTO seen VALUES ({record.value:d})")


def note_all(batch, connection):
    for record in batch:
        note(record, connection)


class Gate:
    """Holds up the first thread that comes to it."""

    def __init__(self):
        self.is_reached = False
        self._open = threading.Event()

    def before(self, function):
        def held_up(*args):
            if not self.is_reached:
                self.is_reached = True
                assert self._open.wait(60)
            return function(*args)

        return held_up

    def open(self):
        self._open.set()


@asynccontextmanager
async def meanwhile(function, *args, **options):
    """Leaving the block waits for it to end."""
    with trio.fail_after(60):
        async with plain_nursery() as nursery:
            nursery.start_soon(partial(function, *args, **options))
            yield


async def prune(lb, queue, db, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pruning, "KEEP_S", 0)
        patch.setattr(pruning, "PAGE_ROWS", 2)
        async with open_database(db.connect, job_rows.TABLES, 30) as database:
            await pruning.prune(lb._cluster, database, queue.name)
