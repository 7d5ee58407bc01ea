"""Health checks. They need no login, so they say no more than yes or no."""

from contextlib import suppress
from functools import partial

import trio
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from logbroker.client.connection import Connection
from logbroker.client.errors import LogbrokerError
from logbroker.tools.http import limits
from logbroker.tools.http.backend import CLIENT_ID
from logbroker.tools.http.errors import HttpError
from logbroker.tools.http.gateway import gateway_of
from logbroker.tools.http.replies import json_reply


async def alive(request: Request) -> Response:
    return json_reply({"status": "alive"})


async def ready(request: Request) -> Response:
    """It asks nothing of etcd, or an outage there would take every broker out of service, though they can serve."""
    commons = gateway_of(request).commons()
    with trio.move_on_after(limits.BROKER_S), suppress(LogbrokerError):
        async with commons.probing:
            await (await Connection.open(partial(commons.dial, None), commons.address, CLIENT_ID)).close()
        return json_reply({"status": "ready"})
    raise HttpError(503, "unavailable", "this broker is not taking connections", retry_after_s=1)


ROUTES = [Route("/healthz", alive), Route("/readyz", ready)]
