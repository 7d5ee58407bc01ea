"""One DB-API connection, and all that differs between drivers. Every call here blocks."""

import inspect
import re
import sqlite3
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeAlias

Tables: TypeAlias = Mapping[str, str]
"""Each name with its columns. Both are our own text."""

_CREATION_LOCK = int.from_bytes(b"logbrokr")


class Session(ABC):
    """Statements name their parameters as `:name`, whatever the driver's style."""

    unless_locked = ""
    """For the end of a SELECT: it locks its rows, and leaves out those that another transaction has locked."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.is_broken = False

    @abstractmethod
    def prepare(self, tables: Tables) -> None:
        """Takes charge of the connection's transactions, and creates the tables that are missing."""

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self._begin()
            yield
            self._commit()
        except BaseException:
            self.is_broken = True
            with suppress(Exception):
                self._roll_back()
                self.is_broken = False
            raise

    def change(self, statement: str, **values: object) -> int:
        """Returns how many rows it changed."""
        with closing(self._cursor()) as cursor:
            return int(cursor.execute(self._spell(statement), values).rowcount)

    def change_each(self, statement: str, values: list[dict[str, object]]) -> None:
        with closing(self._cursor()) as cursor:
            cursor.executemany(self._spell(statement), values)

    def rows(self, statement: str, **values: object) -> list[tuple[Any, ...]]:
        with closing(self._cursor()) as cursor:
            rows = cursor.execute(self._spell(statement), values).fetchall()
        return [tuple(cell.decode() if isinstance(cell, bytes) else cell for cell in row) for row in rows]

    def lend(self, handler: Callable[[Any, Any], object], work: object) -> object:
        """Calls the user's handler, and makes sure that it has left the transaction open and sound."""
        self.change("SAVEPOINT logbroker")
        result = handler(work, self.connection)
        if inspect.iscoroutine(result) or inspect.isgenerator(result):
            result.close()
            raise TypeError("with a database, a handler does its work before it returns, and is not async")
        try:
            self.change("RELEASE SAVEPOINT logbroker")
        except Exception as error:
            if is_passing(error):
                raise
            raise RuntimeError(
                "the handler ended or broke its transaction: it must not commit, roll back or close the connection,"
                " nor catch a database error outside a savepoint"
            ) from error
        return result

    @abstractmethod
    def _cursor(self) -> Any: ...

    def _spell(self, statement: str) -> str:
        return statement

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _commit(self) -> None: ...

    @abstractmethod
    def _roll_back(self) -> None: ...


class _Sqlite(Session):
    def prepare(self, tables: Tables) -> None:
        if not self.rows("PRAGMA database_list")[0][2]:
            raise ValueError("an SQLite database in memory is not shared between connections: use a file")
        self.connection.commit()
        if isinstance(getattr(self.connection, "autocommit", None), bool):  # From Python 3.12, if the user chose it.
            self.connection.autocommit = True
        self.connection.isolation_level = None
        for name, columns in tables.items():
            self.change(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")

    def _cursor(self) -> Any:
        cursor = self.connection.cursor()
        cursor.row_factory = None
        return cursor

    def _begin(self) -> None:
        self.change("BEGIN IMMEDIATE")  # One that reads first would be refused the write lock instead of waiting.

    def _commit(self) -> None:
        self.change("COMMIT")

    def _roll_back(self) -> None:
        if self.connection.in_transaction:
            self.change("ROLLBACK")


class _Postgres(Session):
    unless_locked = " FOR UPDATE SKIP LOCKED"

    def prepare(self, tables: Tables) -> None:
        self.connection.commit()
        self.connection.autocommit = False
        with self.transaction():
            for name, columns in tables.items():
                # Looking first takes no right to create. IF NOT EXISTS alone fails when two do it at once.
                if self.rows("SELECT to_regclass(:name)", name=name) == [(None,)]:
                    self.rows("SELECT pg_advisory_xact_lock(:key)", key=_CREATION_LOCK)
                    self.change(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")

    def _cursor(self) -> Any:
        driver = sys.modules["psycopg"]
        return driver.Cursor(self.connection, row_factory=driver.rows.tuple_row)

    def _spell(self, statement: str) -> str:
        return re.sub(r":(\w+)", r"%(\1)s", statement)

    def _begin(self) -> None:
        """The driver does it, at the isolation level that the user has set."""

    def _commit(self) -> None:
        self.connection.commit()

    def _roll_back(self) -> None:
        self.connection.rollback()


def session_on(connection: object) -> Session:
    if isinstance(connection, sqlite3.Connection):
        return _Sqlite(connection)
    if (driver := sys.modules.get("psycopg")) and isinstance(connection, driver.Connection):
        return _Postgres(connection)
    if inspect.iscoroutine(connection):
        connection.close()
    kind = f"{type(connection).__module__}.{type(connection).__name__}"
    raise TypeError(f"`database` must return a sqlite3.Connection or a psycopg.Connection, not a {kind}")


def is_passing(error: BaseException) -> bool:
    """Whether another try may work: a lock was busy, the transaction lost a conflict, or the connection broke."""
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
    if not (driver := sys.modules.get("psycopg")) or not isinstance(error, driver.Error):
        return False
    if error.sqlstate is None:
        return isinstance(error, driver.OperationalError)
    return bool(error.sqlstate.startswith(("08", "40", "57P", "53300", "55P03", "25P03", "25P04")))


def check_handler(handler: object, takes: str) -> None:
    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if not callable(handler) or any(is_kind(handler) for is_kind in kinds):
        raise TypeError(f"with a database, a handler is a plain function of {takes} and a connection, not {handler!r}")
