"""Describing topics."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from logbroker.tools.http.gateway import client_of
from logbroker.tools.http.replies import json_reply


async def list_topics(request: Request) -> Response:
    return json_reply(await client_of(request).list_topics())


async def describe_topic(request: Request) -> Response:
    return json_reply(await client_of(request).describe_topic(request.path_params["topic"]))


async def list_queues(request: Request) -> Response:
    return json_reply(await client_of(request).list_queues())


ROUTES = [
    Route("/v1/topics", list_topics),
    Route("/v1/topics/{topic}", describe_topic),
    Route("/v1/queues", list_queues),
]
