"""What brokers say to each other."""

import hmac

import cbor2
import msgspec

from logbroker.metadata.model import Broker, LogEnd
from logbroker.partition.cleaning import Edition, Repair
from logbroker.partition.rewinding import Prefix
from logbroker.wire.own import OwnCall
from logbroker.wire.schema import Uuid

HEARTBEAT_S = 0.5
"""The longest that a `Replicate` call is kept waiting."""
NONCE_BYTES = 16


class Challenge(msgspec.Struct):
    nonce: bytes
    proof: bytes


class Hello(OwnCall[Challenge]):
    name = "peer.hello"
    caller: Broker
    nonce: bytes


class Guest(msgspec.Struct):
    """A user who has logged in to the calling broker's HTTP routes."""

    user: str
    host: str
    salts: list[bytes]
    """They tell which password that was."""


class Prove(OwnCall[None]):
    name = "peer.prove"
    proof: bytes
    follows: bool = True
    """Whether this connection is to carry the caller's replication, in place of any earlier one."""
    guest: Guest | None = None
    """With this, the connection becomes that user's, and has none of a broker's rights."""


def proof(secret: bytes, role: bytes, hello: Hello, answerer: int, answerer_nonce: bytes) -> bytes:
    """Shows knowledge of the secret, for this connection alone, without giving it away."""
    facts = (
        role,
        hello.caller.id,
        hello.caller.incarnation,
        hello.caller.storage_id,
        hello.nonce,
        answerer,
        answerer_nonce,
    )
    return hmac.digest(secret, cbor2.dumps(facts), "sha256")


class Position(msgspec.Struct, array_like=True, gc=False):
    """How far a follower has got. It stands until an answer brings batches or a correction, or the follower leaves."""

    topic_id: Uuid
    index: int
    leader_epoch: int
    end: LogEnd
    log_start_offset: int
    source: Edition | None = None
    """From the last `skip` that it took."""
    repair: Repair | None = None


class Left(msgspec.Struct, array_like=True, gc=False):
    """The follower no longer follows this partition here, and knows of this leader and epoch."""

    topic_id: Uuid
    index: int
    leader: int
    leader_epoch: int


class Answer(msgspec.Struct, omit_defaults=True, gc=False):
    topic_id: Uuid
    index: int
    leader_epoch: int
    offset: int
    """Of the position that this answers."""
    high_watermark: int
    log_start_offset: int
    first_offset: int
    """Where the leader's first segment begins."""
    diverges: LogEnd | None = None
    """The follower has records that the leader lacks. This is the leader's end of the last epoch that they share."""
    skip: Prefix | None = None
    """The leader has removed or compacted the records that the follower needs next, or its `repair` differs."""
    arrivals: list[tuple[int, int]] | None = None
    """Present if the response has batches for this answer: the arrival time from each of some offsets on."""
    starts_segment: bool = False
    dropped_records: int = 0


class Replicate(OwnCall[list[Answer]]):
    """Carries only what has changed since the last call on this connection, so idle partitions cost nothing."""

    name = "peer.replicate"
    positions: list[Position]
    left: list[Left]


class Nudge(OwnCall[None]):
    """Ends the wait of the `Replicate` call before it. It gets no reply."""

    name = "peer.nudge"
