"""Which replicas the steward should look at, so that those at rest cost nothing."""

import trio

from logbroker.replication.replica import Replica


class Attention:
    def __init__(self) -> None:
        self.urgent: dict[Replica, None] = {}
        self.watched: dict[Replica, None] = {}
        """Looked at on each tick, until there is nothing more to wait for."""
        self.woken = trio.Event()

    def wake(self) -> None:
        self.woken.set()

    def now(self, replica: Replica) -> None:
        self.urgent[replica] = None
        self.woken.set()

    def soon(self, replica: Replica) -> None:
        self.watched[replica] = None

    def forget(self, replica: Replica) -> None:
        self.urgent.pop(replica, None)
        self.watched.pop(replica, None)
