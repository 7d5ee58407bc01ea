"""Taking over partitions in the database, beside the member's heartbeats and never in their way."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import trio

from logbroker.client.cluster import TopicPartition
from logbroker.client.database.offset_rows import TABLES, Key, Row, read_tokens, take_over
from logbroker.client.database.threads import Connect, Database, open_database
from logbroker.client.errors import UnavailableError
from logbroker.client.membership.contract import Share
from logbroker.client.offsets import Offsets
from logbroker.client.retry import Backoff


class Claims:
    def __init__(self, database: Database, group: str) -> None:
        self.database = database
        self.held: dict[TopicPartition, Row] = {}
        self._group = group
        self._wishes: dict[Key, int] = {}
        self._won: dict[Key, Row] = {}
        self._has_wishes = trio.Event()

    def offsets(self) -> Offsets:
        return {each: row.offset for each, row in self.held.items()}

    def take(self, new: Share, starts: Offsets) -> Offsets:
        """The offsets of those that are claimed by now. `starts` is for partitions that have no row yet."""
        keys = [Key(self._group, topic_id, each) for each, topic_id in new.items() if each in starts]
        taken = {key.partition: self._won[key] for key in keys if key in self._won}
        self._wishes = {key: starts[key.partition] for key in keys if key not in self._won}
        self._won = {}
        self.held |= taken
        if self._wishes:
            self._has_wishes.set()
        return {each: row.offset for each, row in taken.items()}

    async def run(self, heartbeat: Callable[[], Awaitable[Share]]) -> None:
        """`heartbeat` asks the group what is ours, and calls `take`."""
        while True:
            await self._has_wishes.wait()
            backoff = None
            while self._wishes:
                tokens = await self.database.run(partial(read_tokens, self._wishes))
                # The group vouches for us between the reading of a token and its bump. A member that is dropped after
                # that, and claims late, finds the token bumped already, or has its own claim overwritten.
                share = await heartbeat()
                tokens = {key: token for key, token in tokens.items() if share.get(key.partition) == key.topic_id}
                if won := await self.database.run(partial(take_over, tokens)):
                    self._won = {row.key: row for row in won}
                    await heartbeat()
                    backoff = None
                    continue
                backoff = backoff if backoff and tokens else Backoff()
                if tokens and backoff.elapsed_s >= (timeout_s := self.database.timeout_s):
                    raise UnavailableError(
                        f"another transaction has kept the row of {min(tokens).partition} in logbroker_offsets locked"
                        f" for {timeout_s:g} s"
                    )
                await trio.sleep(backoff.next_pause_s())
            self._has_wishes = trio.Event()


@asynccontextmanager
async def open_claims(connect: Connect, group: str, timeout_s: float) -> AsyncIterator[Claims]:
    async with open_database(connect, TABLES, timeout_s) as database:
        yield Claims(database, group)
