"""Kafka's requests, from their bytes through the handlers of a simulated broker to their replies; and SASL's tokens."""

from contextlib import suppress
from functools import cache

from logbroker.wire import scram
from logbroker.wire.layout import Nested
from logbroker.wire.messages.logins import SaslAuthenticateRequest, SaslHandshakeRequest
from logbroker.wire.messages.share_fetch import ShareAcknowledgeRequest, ShareFetchRequest
from logbroker.wire.messages.share_groups import ShareGroupHeartbeatRequest
from logbroker.wire.own import OwnRequest
from tests.fuzz import scripts
from tests.fuzz.stage import STRANGER, USER, Stage, join, split

_TOKENS = b"SASL"
"""Begins a script of a SCRAM exchange's four tokens. A broker's fresh nonce would stop them at the second."""
_SALTED = bytes(32)
_KEYS = scram.SHA_256.keys(_SALTED, b"salt", 4096)
_stage = Stage(brokers=1)
finish = _stage.finish


@cache
def seeds():
    _stage.rehearse()
    heard = [pair for pair in scripts.last_of_each_kind(_stage.heard) if not isinstance(pair[0], OwnRequest)]
    chunks = [scripts.frame(*pair) for pair in heard]
    for kind in [kind for kind in scripts.REQUEST_TYPES.values() if kind is not OwnRequest]:
        for version, caller in ((kind.api.oldest, "admin"), (kind.api.newest, "admin"), (kind.api.newest, USER)):
            request = scripts.message(Nested(kind, False), version, _stage.ids, kind.__name__)
            chunks.append(scripts.frame(request, version, caller))
            if "Share" not in kind.__name__:
                chunks.append(scripts.frame(scripts.as_heard(request, heard), version, caller))
    joining = ShareGroupHeartbeatRequest("q", "m", 0, subscribed_topic_names=["q"])
    sharing = [scripts.frame(joining, 1)]
    for epoch, kind in enumerate([ShareFetchRequest, ShareFetchRequest, ShareAcknowledgeRequest]):
        request = scripts.message(Nested(kind, False), 2, _stage.ids, kind.__name__)
        request.share_session_epoch = epoch
        request.topics[0].partitions[0].acknowledgement_batches *= bool(epoch)
        if kind is ShareFetchRequest:
            request.max_wait_ms, request.forgotten_topics_data = 100, []
        sharing.append(scripts.frame(request, 2))
    first, _, final, _ = tokens = _exchange()
    bare, framed = (scripts.frame(SaslHandshakeRequest(scram.SHA_256.name), version, STRANGER) for version in (0, 1))
    logins = [[bare, first, final], [framed, *(scripts.frame(SaslAuthenticateRequest(t), 2) for t in (first, final))]]
    return [
        *(join([chunk]) for chunk in dict.fromkeys(chunks)),
        *map(join, [sharing, *logins, [_TOKENS, *tokens], [_TOKENS, b"\0user\0pw"]]),
    ]


def _exchange():
    prover = scram.Prover(scram.SHA_256, USER, b"client")
    verifier = scram.Verifier(scram.SHA_256, prover.first)
    prover.read_challenge(challenge := verifier.challenge(_KEYS, b"broker"))
    return prover.first, challenge, (final := prover.prove(_SALTED)), verifier.verdict(final)


_GENUINE = _exchange()


def run(data):
    if (chunks := split(data))[:1] != [_TOKENS]:
        _stage.play(data)
        return
    first, challenge, final, signature, *_ = [*chunks[1:], b"", b"", b"", b""]
    with suppress(scram.BadToken):
        scram.read_plain(first)
    with suppress(scram.BadToken):
        (verifier := scram.Verifier(scram.SHA_256, first)).challenge(_KEYS, b"broker")
        assert not verifier.verdict(final) or verifier.user == USER, "a forged proof was taken"
    with suppress(scram.BadToken):
        (prover := scram.Prover(scram.SHA_256, USER, b"client")).read_challenge(challenge)
        prover.prove(_SALTED)
        prover.check(signature)
        assert challenge == _GENUINE[1], "a forged signature was taken"


def mutate(data, random, mutate_bytes):
    return scripts.mutate(data, random, mutate_bytes, _stage.ids, seeds())
