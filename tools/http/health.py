"""Health checks."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from logbroker.tools.http.gateway import backend_of
from logbroker.tools.http.replies import json_reply
from logbroker.wire.messages.cluster import MetadataRequest


async def alive(request: Request) -> Response:
    return json_reply({"status": "alive"})


async def ready(request: Request) -> Response:
    """It asks nothing of etcd, or an outage there would take every broker out of service, though they can serve."""
    backend = backend_of(request)
    await backend.cluster.call(backend.address, MetadataRequest([]))
    return json_reply({"status": "ready"})


ROUTES = [Route("/healthz", alive), Route("/readyz", ready)]
