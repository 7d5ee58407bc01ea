"""What clients know of backlogs. Any broker takes the call."""

from logbroker.wire.own import OwnCall

CLOSED = "lb.closed"
"""A topic's setting."""


class CountDropped(OwnCall[int]):
    """The unprocessed records that `drop-oldest` has removed from a topic, in the partitions that have a leader."""

    name = "backlog.dropped"
    topic: str
