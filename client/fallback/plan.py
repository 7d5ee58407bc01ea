"""Where a producer's records may go when the first cluster does not take them, as its caller gave that."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from logbroker.client.cluster import Cluster
from logbroker.client.connection import Address, parse_addresses
from logbroker.client.times import Duration, to_seconds
from logbroker.wire.topic_names import name_fault

MIN_SPOOL_BYTES = 64 * 2**10


@dataclass(frozen=True)
class Plan:
    standby: list[Address]
    spool: Path | None
    spool_bytes: int
    backfill: str | Mapping[str, str]
    patience_s: float
    timeout_s: float

    def destination(self, topic: str) -> str:
        """Where this topic's spooled records go."""
        return self.backfill if isinstance(self.backfill, str) else self.backfill.get(topic, topic)


def make_plan(
    cluster: Cluster,
    standby: str | None,
    spool: str | os.PathLike[str] | None,
    spool_bytes: int,
    backfill: str | Mapping[str, str] | None,
    fall_back_after: Duration,
) -> Plan | None:
    """None if there is nowhere else. Raises TypeError or ValueError."""
    if backfill is not None and spool is None:
        raise ValueError("`backfill` is where spooled records go, so it needs a `spool`")
    if standby is None and spool is None:
        return None
    if not isinstance(standby, str | None):
        raise TypeError(f"`standby` is text such as 'host:9092,other:9092', not {type(standby).__name__}")
    addresses = [] if standby is None else parse_addresses(standby)
    if shared := set(addresses) & {*cluster.bootstrap, *cluster.brokers}:
        raise ValueError(f"the standby must be another cluster, but {min(shared)} is in this one")
    if spool is not None and (not os.fspath(spool) or "\0" in os.fspath(spool)):
        raise ValueError(f"{os.fspath(spool)!r} cannot be the path of a spool")
    if not isinstance(spool_bytes, int) or spool_bytes < MIN_SPOOL_BYTES:
        raise ValueError(f"`spool_bytes` is a whole number from {MIN_SPOOL_BYTES:,} up, not {spool_bytes!r}")
    if not (patience_s := to_seconds(fall_back_after, "fall_back_after")):
        raise ValueError("`fall_back_after` must be above 0, to leave the cluster time to answer")
    if isinstance(backfill, Mapping):
        backfill = {checked_topic(topic): checked_topic(other) for topic, other in backfill.items()}
    else:
        backfill = {} if backfill is None else checked_topic(backfill)
    folder = None if spool is None else Path(spool).absolute()  # The program may change its working folder.
    return Plan(addresses, folder, spool_bytes, backfill, patience_s, cluster.timeout_s)


def checked_topic(name: str) -> str:
    """The broker's rule, as it may be days before a broker sees the name."""
    if not isinstance(name, str):
        raise TypeError(f"a topic's name is a str, not {type(name).__name__}")
    if fault := name_fault(name):
        raise ValueError(fault)
    return name
