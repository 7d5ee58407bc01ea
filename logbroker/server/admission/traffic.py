"""This broker's load: what all connections share, and the task that watches it."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import trio

from logbroker.metadata import settings
from logbroker.metadata.cluster import Cluster
from logbroker.partition.storage import Storage
from logbroker.replication.switchboard import Switchboard
from logbroker.server.admission import pressure
from logbroker.server.admission.listings import Listings
from logbroker.server.admission.memory import RequestMemory, UnreadReplies
from logbroker.server.admission.pending import PENDING_BUDGET_BYTES, PendingRequests
from logbroker.server.admission.pressure import Gauge, Level, LoopDelay, Pressure
from logbroker.server.admission.reclaiming import Reclaimer
from logbroker.server.admission.sharing import Sharing
from logbroker.server.admission.turns import Turns
from logbroker.server.admission.weights import Scale

logger = logging.getLogger(__name__)

_BUSY_TICK_S = 0.1
_IDLE_TICK_S = 1.0
_BUSY_FOR_S = 2.0
_LOG_EVERY_S = 30


class Figures(NamedTuple):
    pressure: int
    """0 is calm, 1 slows the heaviest producers, and 2 sheds them."""
    loop_delay_s: float
    request_bytes: int
    request_budget_bytes: int
    unread_reply_bytes: int
    unsynced_bytes: int
    memory_budget_bytes: int
    throttled_s: float
    """Since the start and over all connections, by quotas and by pressure."""
    shed_batches: int


class Traffic:
    def __init__(
        self, cluster: Cluster, storage: Storage, switchboard: Switchboard, resident_bytes: Callable[[], int]
    ) -> None:
        self.cluster = cluster
        self.syncer = storage.syncer
        self.requests = RequestMemory()
        self.pending = PendingRequests()
        self.listings = Listings()
        self.replies = UnreadReplies()
        self.scale = Scale()
        self.turns = Turns(storage.syncer)
        self.sharing = Sharing(cluster, switchboard)
        self.throttled_s = 0.0
        self.shed_batches = 0
        self._storage = storage
        self._reclaimer = Reclaimer()
        self._resident_bytes = resident_bytes
        storage.headroom.used_share = self._memory_share
        self._loop_delay, self._loop_delay_s = LoopDelay(), 0.0
        self._alone, self._replicated = Gauge(), Gauge()
        self._logged_at = dict.fromkeys(Level, -math.inf)

    def figures(self) -> Figures:
        return Figures(
            int(self._alone.pressure.level),
            self._loop_delay_s,
            sum(budget.used for budget in self.requests.budgets),
            sum(budget.total for budget in self.requests.budgets),
            self.replies.bytes,
            self.syncer.unsynced_bytes,
            self._memory_budget_bytes(),
            self.throttled_s,
            self.shed_batches,
        )

    def pressure_on(self, in_sync: Sequence[int], now: float) -> tuple[int, Pressure] | None:
        """Of the brokers that a write to a partition waits for, the one that is worst off, unless all are calm."""
        if not self._alone.pressure.level and not self.sharing.has_heard_of_pressure:
            return None
        pressures = {node: self.sharing.pressure_of(node, now) for node in in_sync}
        pressures[self.cluster.node_id] = (self._replicated if len(in_sync) > 1 else self._alone).pressure
        worst = max(pressures.items(), key=lambda item: item[1].level)
        return worst if worst[1].level else None

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.sharing.run)
            busy_until, done = -math.inf, (0, 0)
            while True:
                due = trio.current_time() + (_BUSY_TICK_S if trio.current_time() < busy_until else _IDLE_TICK_S)
                await trio.sleep_until(due)
                now = trio.current_time()
                if done != (done := (self.syncer.written_bytes, self.shed_batches)):
                    busy_until = now + _BUSY_FOR_S
                self._look(now - due, now)
                self.replies.close_overdue()
                self.pending.budget.resize(max(PENDING_BUDGET_BYTES, self._memory_budget_bytes() // 8))
                self.pending.close_overdue()
                self.turns.are_needed(now)  # So that it forgets even if no heavy producer asks.
                if now < busy_until:
                    self.sharing.tell(self._replicated.pressure)

    def _look(self, late_s: float, now: float) -> None:
        self._loop_delay_s = self._loop_delay.observe(late_s)
        readings = {
            pressure.LOOP_DELAY_S: self._loop_delay_s,
            pressure.MEMORY_SHARE: self._memory_share(),
            pressure.REQUESTS_SHARE: self.requests.demand,
            pressure.UNSYNCED_BYTES: self.syncer.awaited_bytes,
            (disk := pressure.RESERVE_PER_FREE_BYTE): 0,
        }
        with suppress(OSError):  # The next write reports it.
            readings[disk] = self._storage.space.reserve_per_free_byte()
        levels = {signal: signal.level(reading) for signal, reading in readings.items()}
        if levels[pressure.MEMORY_SHARE]:
            self._reclaimer.reclaim(self._storage.removed_logs, now)
        before = self._alone.pressure.level
        self._alone.observe(levels, now)
        # A replica whose disk fills up leaves the in-sync set, and the others go on. Shedding would put that off.
        self._replicated.observe(levels | {disk: min(levels[disk], Level.SLOW)}, now)
        level, cause = self._alone.pressure.level, self._alone.pressure.cause
        if level > before and now - self._logged_at[level] > _LOG_EVERY_S:
            self._logged_at[level] = now
            action = "slowing" if level == Level.SLOW else "shedding"
            logger.warning("this broker is %s its heaviest producers: %s", action, cause)

    def _memory_share(self) -> float:
        return self._resident_bytes() / self._memory_budget_bytes()

    def _memory_budget_bytes(self) -> int:
        return int(settings.layers(self.cluster).value(settings.MEMORY_BUDGET))
