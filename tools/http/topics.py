"""Describing topics, and how far behind their readers are."""

from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from logbroker.client.client import cluster_of
from logbroker.client.topics import own_settings
from logbroker.tools.http.gateway import client_of
from logbroker.tools.http.query import Query
from logbroker.tools.http.replies import json_reply

_MAX_SETTINGS = 16


async def list_topics(request: Request) -> Response:
    lb = client_of(request)
    topics = await lb.list_topics()
    if not (asked := request.query_params.get("settings")):
        return json_reply(topics)
    if len(keys := asked.split(",")) > _MAX_SETTINGS or len(asked) > _MAX_SETTINGS * 64:
        raise ValueError(f"`settings` takes the names of at most {_MAX_SETTINGS} settings, with commas between")
    settings = await own_settings(cluster_of(lb), [topic.name for topic in topics], keys)
    return json_reply([{**asdict(topic), "settings": settings[topic.name]} for topic in topics])


async def describe_topic(request: Request) -> Response:
    return json_reply(await client_of(request).describe_topic(request.path_params["topic"]))


async def lag(request: Request) -> Response:
    return json_reply(await client_of(request).lag(Query(request, "group").text("group")))


ROUTES = [
    Route("/v1/topics", list_topics),
    Route("/v1/topics/{topic}", describe_topic),
    Route("/v1/lag", lag),
]
