"""The HTTP routes of a broker that has logins, in the test's own event loop."""

import json
import ssl
from contextlib import asynccontextmanager

import httpx
import trio

from logbroker.broker import Config
from logbroker.server.network import Address, TcpNetwork
from logbroker.tools.http.door import Door, HttpConfig
from logbroker.tools.serving.running import local_broker

_NO_AUTHORITIES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Never used, and quicker to make than the default.


class Web:
    def __init__(self, port):
        self.port = port
        self.clients = []

    def client(self, login=None, source="127.0.0.1"):
        """`login` is a user and a password. Linux has all of 127.0.0.0/8 on loopback."""
        transport = httpx.AsyncHTTPTransport(local_address=source, verify=_NO_AUTHORITIES)
        options = {"auth": login, "transport": transport, "timeout": 30, "trust_env": False}
        self.clients.append(client := httpx.AsyncClient(base_url=f"http://127.0.0.1:{self.port}", **options))
        return client


@asynccontextmanager
async def open_web(broker, connections=64):
    """With no broker, it is as while one starts."""
    bound = await TcpNetwork().listen(Address("127.0.0.1", 0))
    config = HttpConfig("127.0.0.1", bound.port, False, frozenset(["https://app.example.org"]), frozenset(), True)
    door = Door(config, bound.listeners, connections)
    if broker:
        door.admit(local_broker(Config(None, broker.listening), broker))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(door.run)
        web = Web(bound.port)
        try:
            yield web
        finally:
            for client in web.clients:
                await trio.aclose_forcefully(client)
        nursery.cancel_scope.cancel()


async def events(reply):
    """The data of each server-sent event."""
    async for line in reply.aiter_lines():
        if line.startswith("data: "):
            yield json.loads(line.removeprefix("data: "))
