"""One topic's new records: each goes to the first cluster, or else the standby, or else the spool."""

from collections import deque
from functools import partial

import trio

from logbroker.client.background import log
from logbroker.client.errors import (
    DeliveryError,
    LogbrokerError,
    SpoolError,
    TurnedAwayError,
    UnavailableError,
    is_transient,
)
from logbroker.client.fallback.drain import Drain
from logbroker.client.fallback.parcel import Parcel
from logbroker.client.fallback.parts import Entry
from logbroker.client.fallback.plan import Plan
from logbroker.client.fallback.spool import Spool, SpoolFullError
from logbroker.client.fallback.way import Way
from logbroker.client.outbox import Stored
from logbroker.client.retry import Backoff, gave_up
from logbroker.client.tally import Tally, not_stored


class Course:
    """One parcel is on its way at a time, which keeps the order. What is sent meanwhile forms the next."""

    def __init__(
        self, topic: str, plan: Plan, ways: list[Way], spooling: tuple[Spool, Drain] | None, tally: Tally
    ) -> None:
        self.parcels: deque[Parcel] = deque()
        self.open: Parcel | None = None
        """The parcel that still takes records."""
        self.first = ways[0]
        self._topic = topic
        self._plan = plan
        self._ways = ways
        self._spooling = spooling
        self._tally = tally
        self._has_backfill = plan.destination(topic) != topic
        self._woken = trio.Event()
        self._is_diverted = False

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        try:
            while True:
                await self._woken.wait()
                self._woken = trio.Event()
                while self.parcels:
                    self._conclude(await self._deliver(self._take()))
        finally:
            with trio.CancelScope(shield=True):  # Leaving in a hurry loses nothing that the spool can take.
                closed = UnavailableError("the producer was closed first")
                while self.parcels:
                    parcel = self._take()
                    self._conclude(await self._spool(parcel, may_wait=False) if self._spooling else closed)

    def on_spool_empty(self) -> None:
        if not (self._has_backfill and isinstance(self.first.trouble, TurnedAwayError)):
            self.first.reopen()

    def _take(self) -> Parcel:
        if self.parcels[0] is self.open:
            self.open = None
        return self.parcels[0]

    async def _deliver(self, parcel: Parcel) -> LogbrokerError | None:
        """Returns why some records could go nowhere."""
        backoff = Backoff()
        while True:
            troubles = []
            for way in self._ways:
                if way is self.first and await self._is_behind_the_spool():
                    continue
                if (trouble := way.trouble) is None:
                    if (trouble := await way.offer(parcel, partial(self._settle, parcel))) is None:
                        self._is_diverted &= way is not self.first
                        return None
                    if way is self.first and way.courier.is_final(trouble):
                        return trouble
                    await trio.lowlevel.checkpoint_if_cancelled()  # No rest can begin once the block has ended.
                    self._divert(way, trouble)
                troubles.append(trouble)
            if self._spooling:
                return await self._spool(parcel, may_wait=True)
            if not any(map(is_transient, troubles)):
                return troubles[0]
            if backoff.elapsed_s >= (timeout_s := self._plan.timeout_s):
                return troubles[0] if isinstance(troubles[0], TurnedAwayError) else gave_up(troubles[0], timeout_s)
            await trio.sleep(backoff.next_pause_s())

    def _divert(self, way: Way, trouble: LogbrokerError) -> None:
        way.rest(trouble)
        if not self._is_diverted:
            elsewhere = "the standby" if len(self._ways) > 1 and way is self.first else "the spool"
            log.warning("records for topic %s go to %s for now: %s", self._topic, elsewhere, trouble)
            self._is_diverted = True

    async def _is_behind_the_spool(self) -> bool:
        """Waits a little for a spool that is nearly drained. Else a steady flow would never find it empty."""
        if not self._spooling or self._has_backfill:
            return False
        spool, drain = self._spooling
        if spool.waiting[self._topic] and drain.is_finishing(wait_s := self._plan.patience_s / 4):
            with trio.move_on_after(wait_s):
                while spool.waiting[self._topic] and not drain.trouble:
                    await spool.changed.park()
            if not spool.waiting[self._topic]:
                self.first.reopen()
        return spool.waiting[self._topic] > 0

    async def _spool(self, parcel: Parcel, may_wait: bool) -> SpoolError | None:
        assert self._spooling
        spool, drain = self._spooling
        if parcel.is_done:
            return None
        parts = parcel.parts_for(self.first.courier)
        while True:
            try:
                await spool.append(self._topic, parts)
            except SpoolFullError as error:
                if may_wait and await self._makes_room(spool, drain):
                    continue
                return error
            except SpoolError as error:
                return error
            parcel.settle(parcel.entries, Stored(self._topic, -1, -1, "spool"))
            return None

    async def _makes_room(self, spool: Spool, drain: Drain) -> bool:
        """A sender who only outruns the drain is slowed down, not refused."""
        waiting = spool.waiting[self._topic]
        with trio.move_on_after(self._plan.timeout_s):
            while waiting and spool.waiting[self._topic] == waiting and not drain.trouble:
                await spool.changed.park()
        return spool.waiting[self._topic] < waiting

    def _settle(self, parcel: Parcel, entries: list[Entry], outcome: Stored | DeliveryError) -> None:
        count = parcel.settle(entries, outcome)
        if isinstance(outcome, Stored):
            self._tally.stored += count
        elif count:
            self._tally.note_failure(outcome, count, parcel.watched)

    def _conclude(self, trouble: LogbrokerError | None) -> None:
        """Ends the oldest parcel. Trouble fails those behind it too, or they could be stored after a gap."""
        may_be_spooled = isinstance(trouble, SpoolError) and not isinstance(trouble, SpoolFullError)
        for _ in range(len(self.parcels) if trouble else 1):
            parcel = self._take()
            if trouble:
                sure, unsure = parcel.split_by_doubt(parcel.unsettled(parcel.entries))
                self._settle(parcel, unsure, not_stored(trouble, True))
                self._settle(parcel, sure, not_stored(trouble, may_be_spooled))
                may_be_spooled = False
            self.parcels.popleft()
            self._tally.free(parcel.size_bytes)
            parcel.finish()
