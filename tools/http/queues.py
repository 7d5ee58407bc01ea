"""Putting, taking and acknowledging jobs."""

from typing import Literal

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from logbroker.client.cluster import checked_name
from logbroker.client.queues.job import id_of
from logbroker.client.queues.putting import check_headers, check_key, choose_lane, with_delay
from logbroker.client.times import now_ms
from logbroker.tools.http import limits
from logbroker.tools.http.errors import HttpError, bad_request
from logbroker.tools.http.gateway import backend_of, client_of, gateway_of
from logbroker.tools.http.pacing import Pacer
from logbroker.tools.http.posted import read_posted
from logbroker.tools.http.produce import report
from logbroker.tools.http.query import Query
from logbroker.tools.http.replies import json_reply
from logbroker.tools.http.taking import Taker, settle
from logbroker.tools.http.tokens import Receipt, read_token
from logbroker.wire.jobs import MAX_ERROR_CHARS, Verdict

_VERDICTS = {"done": Verdict.ACCEPT, "retry": Verdict.RELEASE, "reject": Verdict.REJECT, "extend": Verdict.RENEW}
_LONGEST_DELAY_S = 10 * 365 * 86_400


class _Ack(msgspec.Struct, forbid_unknown_fields=True):
    receipt: str
    outcome: Literal["done", "retry", "reject", "extend"] = "done"
    error: str = ""


def _name(request: Request) -> str:
    return checked_name(request.path_params["queue"], "queue")


async def list_queues(request: Request) -> Response:
    lb, name = client_of(request), request.query_params.get("queue")
    return json_reply(await lb.list_queues() if name is None else [await lb.describe_queue(name)])


async def describe_queue(request: Request) -> Response:
    return json_reply(await client_of(request).describe_queue(_name(request)))


async def put(request: Request) -> Response:
    backend, query, pacer = backend_of(request), Query(request, "key", "lane", "delay"), Pacer()
    delay_s = query.seconds("delay", _LONGEST_DELAY_S)
    records, is_list = await read_posted(request, query.raw("key"), None)
    spec = await backend.directory.get(_name(request))
    lane = choose_lane(spec, query.text("lane") or None)
    for posted in records:
        timestamp_ms, key, value, headers = posted.record
        check_key(spec, key)
        check_headers(headers)
        posted.record = timestamp_ms, key, value, with_delay(headers, delay_s, now_ms())
        await pacer.breathe()
    with backend.caller(query.client_id) as caller:
        return report(await backend.storer.store(caller, lane, records), is_list, with_tickets=True)


async def position(request: Request) -> Response:
    ticket = client_of(request).queue(_name(request)).ticket(request.path_params["ticket"])
    return json_reply(await ticket.position())


async def take(request: Request) -> Response:
    backend, query = backend_of(request), Query(request, "limit", "wait")
    if await request.body() not in (b"", b"{}"):
        raise bad_request("taking has no body; `limit` and `wait` go in the address")
    limit, wait_s = query.number("limit", 1, limits.JOBS_PER_REQUEST) or 1, query.seconds("wait", limits.WAIT_S)
    taken, pacer = [], Pacer()
    with gateway_of(request).waiting(request):
        taken = await Taker(backend, query.client_id, _name(request), limit).take(wait_s)
    jobs = [
        await pacer.render(
            held.job,
            ticket=id_of(held.job),
            attempt=held.job.attempt,
            max_attempts=held.job.max_attempts,
            lock_s=held.lock_s,
            receipt=str(held.receipt),
        )
        for held in taken
    ]
    return json_reply({"jobs": jobs})


async def acknowledge(request: Request) -> Response:
    backend, query = backend_of(request), Query(request)
    try:
        ack = msgspec.json.decode(await request.body(), type=_Ack)
    except (msgspec.DecodeError, UnicodeError) as error:
        form = '{"receipt": ..., "outcome": "done", "retry", "reject" or "extend"}'
        raise bad_request(f"{error}; the body is {form}") from None
    receipt, verdict = read_token(Receipt, ack.receipt), _VERDICTS[ack.outcome]
    with backend.caller(query.client_id) as caller:
        if not await settle(caller.cluster, _name(request), [receipt], verdict, ack.error[:MAX_ERROR_CHARS]):
            message = "that receipt holds no job of this queue: its lock has lapsed, or it was acknowledged already"
            raise HttpError(409, "lock_lost", message)
    return json_reply({"outcome": ack.outcome})


ROUTES = [
    Route("/v1/queues", list_queues),
    Route("/v1/queues/{queue}", describe_queue),
    Route("/v1/queues/{queue}/jobs", put, methods=["POST"]),
    Route("/v1/queues/{queue}/jobs/{ticket}", position),
    Route("/v1/queues/{queue}/take", take, methods=["POST"]),
    Route("/v1/queues/{queue}/ack", acknowledge, methods=["POST"]),
]
