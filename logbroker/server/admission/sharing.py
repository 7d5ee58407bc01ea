"""Telling the other brokers what has been used of each quota, and that this one is under pressure."""

import trio

from logbroker.metadata.cluster import Cluster
from logbroker.replication.switchboard import Switchboard
from logbroker.server.admission.debts import MAX_ACCOUNTS, Debts
from logbroker.server.admission.pressure import Pressure
from logbroker.wire.own import OwnCall

_TELL_EVERY_S = 0.1
_TELL_TIMEOUT_S = 0.5
_BELIEVE_FOR_S = 3


class TellLoad(OwnCall[None]):
    """It is never sent again. If it is lost, some clients get a little more than their quota."""

    name = "traffic.tell"
    node: int
    pressure: Pressure
    charges_s: dict[bytes, float]


class Sharing:
    """With nothing to tell, it sends nothing and sets no timer."""

    def __init__(self, cluster: Cluster, switchboard: Switchboard) -> None:
        self.debts = Debts()
        self._cluster = cluster
        self._switchboard = switchboard
        self._pressure = Pressure()
        self._untold_s: dict[bytes, float] = {}
        self._has_news = trio.Event()
        self._heard: dict[int, tuple[Pressure, float]] = {}
        switchboard.answers[TellLoad] = self._hear

    @property
    def has_heard_of_pressure(self) -> bool:
        return bool(self._heard)

    def pressure_of(self, node: int, now: float) -> Pressure:
        if node in self._heard and self._heard[node][1] < now:
            del self._heard[node]
        return self._heard[node][0] if node in self._heard else Pressure()

    def charge(self, account: bytes, cost_s: float, now: float) -> None:
        self.debts.charge(account, cost_s, now)
        if len(self._cluster.brokers) > 1 and (account in self._untold_s or len(self._untold_s) < MAX_ACCOUNTS):
            self._untold_s[account] = self._untold_s.get(account, 0) + cost_s
            self._has_news.set()

    def tell(self, pressure: Pressure) -> None:
        """The others believe it for a few seconds, so call this for as long as it lasts."""
        if pressure.level or self._pressure.level:
            self._pressure = pressure
            self._has_news.set()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                await self._has_news.wait()
                call = TellLoad(self._cluster.node_id, self._pressure, self._untold_s)
                self._has_news, self._untold_s = trio.Event(), {}
                if others := self._cluster.brokers.keys() - {call.node}:
                    # Not waited for, or one silent broker would delay what the rest hear.
                    nursery.start_soon(self._switchboard.ask_each, dict.fromkeys(others, call), _TELL_TIMEOUT_S)
                await trio.sleep(_TELL_EVERY_S)

    async def _hear(self, call: TellLoad) -> None:
        now = trio.current_time()
        for account, cost_s in call.charges_s.items():
            self.debts.charge(account, cost_s, now)
        if call.pressure.level:
            self._heard[call.node] = call.pressure, now + _BELIEVE_FOR_S
        else:
            self._heard.pop(call.node, None)
