"""The routes that the console needs beside those for devices."""

import trio
from starlette.requests import Request
from starlette.responses import Response

from logbroker.client.client import cluster_of
from logbroker.client.cluster import checked_name
from logbroker.tools.http.console import hot_keys, letters
from logbroker.tools.http.gateway import client_of, visitor_of
from logbroker.tools.http.query import Query
from logbroker.tools.http.replies import json_reply

_searches = trio.CapacityLimiter(2)
"""Each holds several MiB of records while it runs."""


async def user(request: Request) -> Response:
    visitor = visitor_of(request)
    return json_reply({"user": visitor.user if visitor else None})


async def cluster(request: Request) -> Response:
    return json_reply(await client_of(request).cluster_status())


async def keys(request: Request) -> Response:
    async with _searches:
        sample = await hot_keys.sample_keys(cluster_of(client_of(request)), request.path_params["topic"])
    return json_reply(sample.as_json())


async def dead_letters(request: Request) -> Response:
    queue = checked_name(request.path_params["queue"], "queue")
    cursor = Query(request, "cursor").text("cursor")
    async with _searches:
        records, next_cursor = await letters.read_page(cluster_of(client_of(request)), queue, cursor or "0-0")
    return json_reply({"records": records, "cursor": next_cursor})
