"""A broker with logins and ACLs, and the steps that the access stories share."""

from contextlib import asynccontextmanager
from itertools import count

import logbroker
from tests.support.local import ADMIN_PASSWORD, local_broker
from tests.support.logins import add_user, logged_in

PASSWORD = "a-password"


class World:
    """A broker with `--auth` in the test's own event loop. `admin` is a client, and `wire` the admin's raw one."""

    def __init__(self, broker, admin, wire):
        self.broker = broker
        self.admin = admin
        self.wire = wire
        self._numbers = count(1)

    async def user(self, *rights, **names):
        """A new user's name."""
        await add_user(self.wire, name := f"user{next(self._numbers)}", PASSWORD)
        if rights:
            await self.admin.grant(name, *rights, **names)
        return name

    def client(self, user):
        return logbroker.connect(str(self.broker.listening), user=user, password=PASSWORD, timeout=20)

    def raw(self, user):
        return logged_in(self.broker, user, PASSWORD)


@asynccontextmanager
async def open_world(folder):
    async with (
        local_broker(folder, auth=True) as broker,
        logbroker.connect(str(broker.listening), user="admin", password=ADMIN_PASSWORD) as admin,
        logged_in(broker) as wire,
    ):
        yield World(broker, admin, wire)


async def put(lb, topic, *values):
    async with lb.producer() as producer:
        for value in values:
            await producer.send(topic, value)


async def read(reader):
    async with reader as records:
        return [record.value async for record in records]
