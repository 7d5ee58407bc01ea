"""Health checks."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from logbroker.tools.http.gateway import client_of
from logbroker.tools.http.replies import json_reply


async def alive(request: Request) -> Response:
    return json_reply({"status": "alive"})


async def ready(request: Request) -> Response:
    await client_of(request).list_topics()
    return json_reply({"status": "ready"})


ROUTES = [Route("/healthz", alive), Route("/readyz", ready)]
