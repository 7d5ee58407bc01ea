"""Posting records to a topic."""

from collections.abc import Sequence

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from logbroker.tools.http.errors import HttpError
from logbroker.tools.http.gateway import backend_of
from logbroker.tools.http.posted import read_posted
from logbroker.tools.http.query import Query
from logbroker.tools.http.replies import json_reply
from logbroker.tools.http.storing import Part


async def post_records(request: Request) -> Response:
    backend, query = backend_of(request), Query(request, "key", "partition")
    records, is_list = await read_posted(request, query.raw("key"), query.number("partition", 0, 2**31 - 1))
    with backend.caller(query.client_id) as caller:
        return report(await backend.storer.store(caller, request.path_params["topic"], records), is_list)


def report(parts: Sequence[Part], is_list: bool, with_tickets: bool = False) -> Response:
    """It is a success only if every record is stored, so that a caller who looks at the status alone loses none."""
    entries: dict[int, dict[str, object]] = {}
    for part in parts:
        topic, partition = part.partition
        for place, index in enumerate(part.indexes):
            if isinstance(part.outcome, HttpError):
                entries[index] = {"error": part.outcome.code}
                continue
            assert part.outcome is not None
            entries[index] = {"partition": partition, "offset": (offset := part.outcome + place)}
            if with_tickets:
                entries[index]["ticket"] = f"{topic}:{partition}:{offset}"
    listed = [entry for _, entry in sorted(entries.items())]
    if not (errors := [part.outcome for part in parts if isinstance(part.outcome, HttpError)]):
        return json_reply({"records": listed} if is_list else listed[0])
    worst = max(errors, key=lambda error: (error.status, error.retry_after_s or 0))
    if is_list:
        worst.more = {"stored": sum("offset" in entry for entry in listed), "records": listed}
    return worst.reply()


ROUTES = [Route("/v1/topics/{topic}/records", post_records, methods=["POST"])]
