"""Sends one topic's spooled records to the first cluster, oldest first.

A batch's stamp is on disk before the batch is sent, and its records leave the disk only once they are acknowledged. So
after a crash the very same batch is sent again, and the broker knows it.
"""

from collections.abc import Callable
from contextlib import suppress

import trio

from logbroker.client.background import log
from logbroker.client.errors import DeliveryError, DeniedError, LogbrokerError, SpoolError, TurnedAwayError
from logbroker.client.fallback.courier import Courier
from logbroker.client.fallback.parts import Entry, Part
from logbroker.client.fallback.spool import Spool
from logbroker.client.outbox import Stored
from logbroker.client.retry import Backoff
from logbroker.client.tally import Tally

DENIED_REST_S = 5.0
MAX_REST_S = 30.0
"""A retry-after is an estimate, and room may come long before it."""


class Drain:
    def __init__(
        self, spool: Spool, topic: str, destination: str, make_courier: Callable[[str], Courier], tally: Tally
    ) -> None:
        self.trouble: LogbrokerError | None = None
        """Why the last attempt failed, if it did."""
        self._spool = spool
        self._topic = topic
        self._destination = destination
        self._make_courier = make_courier
        self._tally = tally
        self._couriers: dict[str, Courier] = {}
        self._in_hand = 0
        self._taken_at = 0.0
        self._last_reason = ""
        self._stored = 0
        self._aside: list[tuple[Part, str]] = []

    def is_finishing(self, within_s: float) -> bool:
        """Whether about two rounds are left, and the one in hand has not stalled for `within_s`."""
        is_moving = not self.trouble and trio.current_time() - self._taken_at < within_s
        return is_moving and self._spool.waiting[self._topic] <= 2 * self._in_hand

    async def run(self, on_empty: Callable[[], None]) -> None:
        while True:
            while not self._spool.waiting[self._topic]:
                await self._spool.changed.park()
            await self._empty()
            self._last_reason = ""
            on_empty()
            with suppress(SpoolError):  # The room is used again all the same.
                await self._spool.shrink()

    async def _empty(self) -> None:
        backoff = Backoff()
        while self._spool.waiting[self._topic]:
            courier = None
            try:
                parts, damaged = await self._spool.front(self._topic)
                self._in_hand, self._taken_at = sum(len(part.entries) for part in parts), trio.current_time()
                if damaged:
                    await self._put_aside(damaged, "the spool's file is damaged here")
                elif parts:
                    await self._send(courier := self._courier(parts[0].destination or self._destination), parts)
            except LogbrokerError as error:
                if isinstance(error, SpoolError) and not isinstance(self.trouble, SpoolError):
                    log.warning("%s; trying again", error)
                if (is_denied := isinstance(error, DeniedError)) and str(error) != str(self.trouble):
                    log.warning("records wait in the spool in %s for a grant: %s", self._spool.folder, error)
                self.trouble = error
                self._spool.changed.unpark_all()
                said = error.refusal if isinstance(error, TurnedAwayError) else None
                pause_s = DENIED_REST_S if is_denied else backoff.next_pause_s()
                await trio.sleep(min((said and said.retry_after_s) or pause_s, MAX_REST_S))
                if courier and not said:
                    await courier.until_reachable()
            else:
                self.trouble, backoff = None, Backoff()

    async def _send(self, courier: Courier, parts: list[Part]) -> None:
        """One batch for each partition. The file alone says what is next, whatever fails here."""
        self._stored, self._aside = 0, []
        rows, before = _rows(parts), _progress(parts)
        try:
            parts = await courier.arrange(parts, self._settle)
            if _progress(parts) != before:
                await self._save(rows, parts)
                rows, before = _rows(parts), _progress(parts)
            try:
                await courier.send(parts, self._settle)
            finally:
                if _progress(parts) != before:
                    with trio.CancelScope(shield=True):
                        await self._save(rows, parts)
                    rows = _rows(parts)
        except LogbrokerError as error:
            # A denial is no fault of the records, and whoever sent them can no longer be told.
            if isinstance(error, DeniedError) or not courier.is_final(error):
                raise
            if any(part.in_doubt for part in parts):
                courier.retire_identity()
            await self._put_aside(rows, str(error))

    def _settle(self, entries: list[Entry], outcome: Stored | DeliveryError) -> None:
        if isinstance(outcome, Stored):
            self._stored += len(entries)
        else:
            self._aside.append((Part(entries), str(outcome.__cause__)))

    async def _save(self, rows: list[int], parts: list[Part]) -> None:
        await self._spool.replace(self._topic, rows, [part for part in parts if part.entries], self._aside)
        self._tally.stored += self._stored
        for _, reason in self._aside:
            self._warn(reason)
        self._stored, self._aside = 0, []

    async def _put_aside(self, rows: list[int], reason: str) -> None:
        await self._spool.put_aside(self._topic, rows, reason)
        self._warn(reason)

    def _warn(self, reason: str) -> None:
        if reason != self._last_reason:
            log.warning("records are set aside in the spool in %s: %s", self._spool.folder, reason)
            self._last_reason = reason

    def _courier(self, destination: str) -> Courier:
        """A batch in doubt goes where it went before, which need not be where the others go."""
        if destination not in self._couriers:
            self._couriers[destination] = self._make_courier(destination)
        return self._couriers[destination]


def _rows(parts: list[Part]) -> list[int]:
    return [part.row for part in parts if part.row is not None and part.entries]


def _progress(parts: list[Part]) -> list[tuple[object, ...]]:
    return [(part.row, len(part.entries), part.limit, part.stamp) for part in parts]
