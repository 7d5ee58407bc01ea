"""`consumer.work`: each batch is one transaction of the user's database, which also moves the partition's offset."""

from collections.abc import Callable
from typing import Any, TypeAlias

import trio

from logbroker.client.background import despite_cancellation, log
from logbroker.client.cluster import TopicPartition
from logbroker.client.database.claims import Claims
from logbroker.client.database.offset_rows import Advance, Row
from logbroker.client.database.session import Session, check_handler
from logbroker.client.inbox import Reader
from logbroker.client.member import Member
from logbroker.client.record import Record

BatchHandler: TypeAlias = Callable[[list[Record], Any], object]

STORE_MOVES_EVERY_S = 1.0


class Feeding:
    def __init__(self, member: Member, claims: Claims) -> None:
        self._member = member
        self._inbox = member.inbox
        self._claims = claims
        self._is_working = False

    @trio.lowlevel.enable_ki_protection
    async def work(self, handler: BatchHandler, max_records: int) -> None:
        check_handler(handler, "a list of records")
        if self._is_working:
            raise RuntimeError("this consumer is at work already")
        self._is_working = True
        try:
            while await self._work_a_while(handler, max_records):
                await self._store_moves()
        finally:
            self._is_working = False

    async def store_moves(self) -> None:
        """For the end of the consumer's block."""
        if not self._is_working:
            await self._store_moves()

    async def _work_a_while(self, handler: BatchHandler, max_records: int) -> bool:
        """False is the end."""
        reader, until = Reader(self._inbox), trio.current_time() + STORE_MOVES_EVERY_S
        while True:
            with trio.move_on_at(until) as waiting:
                batch = await reader.next_batch(max_records)
            if waiting.cancelled_caught:
                return True
            if not batch:
                return False
            await self._handle(handler, batch)

    async def _handle(self, handler: BatchHandler, batch: list[Record]) -> None:
        partition, start = TopicPartition(batch[0].topic, batch[0].partition), batch[0].offset
        row, end = self._claims.held[partition], self._inbox.next_to_hand_out(partition)
        try:
            await self._advance(row, end, lambda session: session.lend(handler, batch))
        except BaseException:
            # Unless the partition has gone, or the caller has moved it meanwhile.
            if self._holds(row) and self._inbox.next_to_hand_out(partition) == end:
                self._inbox.seek(partition, start)
            raise
        finally:
            self._inbox.mark_processed()

    async def _store_moves(self) -> None:
        """Those that no batch carries: by `seek`, and past markers and aborted records."""
        for partition, row in list(self._claims.held.items()):
            if self._holds(row) and (offset := self._inbox.progress()[partition]) != row.offset:
                await self._advance(row, offset, None)

    async def _advance(self, row: Row, offset: int, write: Callable[[Session], object] | None) -> None:
        """If it is not known to be either committed or rolled back, the partition is claimed and read anew."""
        advance, is_known = Advance(row, offset, write), False

        async def commit() -> None:
            nonlocal is_known
            try:
                is_known = await self._claims.database.run(advance.attempt)
            except Exception:
                is_known = not advance.is_in_doubt
                raise
            if is_known:
                row.offset, row.stamp = offset, advance.stamp
            else:
                log.warning(
                    "another member has claimed %s in the database, so this one did not commit", row.key.partition
                )

        try:
            await despite_cancellation(commit)
        finally:
            if not is_known and self._holds(row):
                self._member.take_anew({row.key.partition})

    def _holds(self, row: Row) -> bool:
        return self._claims.held.get(row.key.partition) is row
