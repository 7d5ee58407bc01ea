import pytest
import trio.testing

from logbroker.server.link import Link
from logbroker.server.login import slowing
from tests.support.local import local_broker
from tests.support.logins import add_user, logged_in


@pytest.fixture
def unslowed(monkeypatch):
    monkeypatch.setattr(slowing, "FIRST_DELAY_S", 0.0)


@pytest.fixture
def clock():
    """It runs as usual, and can `jump`."""
    return trio.testing.MockClock(rate=1)


@pytest.fixture
def as_if_encrypted(monkeypatch):
    monkeypatch.setattr(Link, "is_encrypted", True)


@pytest.fixture
async def broker(tmp_path, unslowed):
    """With logins, and the user ann."""
    async with local_broker(tmp_path / "data", auth=True) as running:
        async with logged_in(running) as admin:
            await add_user(admin, "ann", "anns-password")
        yield running


@pytest.fixture
async def admin(broker):
    async with logged_in(broker) as wire:
        yield wire
