"""The client's own tests, with real Kafka in place of our broker."""

from pathlib import Path

import pytest

from tests.client.conftest import *  # noqa: F403


@pytest.fixture
def bootstrap(kafka):
    return kafka.bootstrap


def pytest_collection_modifyitems(items):
    """A borrowed test that uses no shared broker has had its run in `make test`."""
    here = Path(__file__).parent
    items[:] = [
        item
        for item in items
        if item.path.parent != here or item.function.__module__ == item.module.__name__ or "kafka" in item.fixturenames
    ]
