"""These tests run on SQLite here, and again on PostgreSQL from tests/interop/test_postgres.py."""

import pytest

from tests.client.conftest import bootstrap, lb, name, protocol, quick_heartbeats  # noqa: F401
from tests.database.steps import Db


@pytest.fixture
def db(tmp_path):
    return Db(str(tmp_path / "user.db")).with_table()
