"""What brokers ask each other about backlogs."""

from typing import Any

import msgspec

from logbroker.server.admission.backlog.figures import Amount, Share
from logbroker.server.admission.backlog.limits import Owner
from logbroker.wire.own import OwnCall
from logbroker.wire.schema import Uuid

PEER_TIMEOUT_S = 1.0


class Positions(msgspec.Struct):
    spoken_for: list[int]
    """The partitions of the groups' own topic whose every group is here."""
    by_group: dict[str, dict[int, int]]


class FindPositions(OwnCall[Positions]):
    """For a coordinator."""

    name = "peer.backlog.positions"
    topic_id: Uuid


class Compare(OwnCall[Share]):
    """For a leader. The caller's own share comes along, to count if it falls silent."""

    name = "peer.backlog.compare"
    owner: Owner
    node: int
    share: Share
    tight: bool
    """The leader is to measure afresh, and to give up what it has claimed and not used."""


class NoteWritten(OwnCall[None]):
    """For the broker that decides on a topic's drops."""

    name = "peer.backlog.written"
    owner: Owner


class Drop(OwnCall[bool]):
    """For a leader, which is to cut one reader's backlog. Says whether it has got as far as it ever will."""

    name = "peer.backlog.drop"
    owner: Owner
    reader: str
    keep: Amount


class CountDroppedHere(OwnCall[dict[int, int]]):
    """By partition, for those that the broker leads."""

    name = "peer.backlog.dropped"
    topic_id: Uuid


PEER_CALLS: tuple[type[OwnCall[Any]], ...] = (FindPositions, Compare, NoteWritten, Drop, CountDroppedHere)
