"""Calls from other brokers."""

from logbroker.coordinators.groups.peer_calls import FindBookmarks
from logbroker.coordinators.transactions.peer_calls import PEER_CALLS
from logbroker.replication.peer_calls import Hello, Nudge, Prove, Replicate
from logbroker.server.access import rules
from logbroker.server.call import Call, Later, OwnRoute, switchboard_routes
from logbroker.wire.errors import KafkaError
from logbroker.wire.own import OwnResponse, respond


async def hello(call: Call, body: Hello) -> OwnResponse:
    return respond(call.peer.hello(body))


async def prove(call: Call, body: Prove) -> OwnResponse:
    try:
        call.peer.prove(body)
    except KafkaError as error:
        if call.login.is_stranger:
            call.logins.note_failure(call.client_host, f"it claims to be a broker, but {error}")
        raise
    if body.guest:
        call.login.admit(body.guest)
    return respond(None)


async def replicate(call: Call, body: Replicate) -> Later[OwnResponse]:
    feed = call.peer.feed
    feed.take(body)

    async def answer() -> OwnResponse:
        answers, slices = await feed.answers()
        response = respond(answers)
        response.batches += slices
        return response

    return answer


async def nudge(call: Call, body: Nudge) -> None:
    call.peer.feed.nudge()


OWN_ROUTES = [
    OwnRoute(Hello, hello, rules.BEFORE_LOGIN),
    OwnRoute(Prove, prove, rules.BEFORE_LOGIN),
    OwnRoute(Replicate, replicate, rules.PEERS, max_body_bytes=2**20),
    OwnRoute(Nudge, nudge, rules.PEERS),
    *switchboard_routes(FindBookmarks, *PEER_CALLS),
]
